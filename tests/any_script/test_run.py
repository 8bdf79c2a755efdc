"""`shmloader run`, with the real command."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support import script_environment

COMMAND = [sys.executable, "-m", "shmloader", "run"]

DESCRIBE = """
    import json, sys
    heavy = sorted({"numpy", "torch", "shmloader"} & set(sys.modules))
    print(json.dumps([sys.argv, __name__, __file__, sys.path, heavy, sys.stdin.read()]))
    sys.exit(7)
"""

TRAIN = """
    import multiprocessing, os, sys
    from torch.utils.data import DataLoader, Dataset

    class Numbers(Dataset):
        def __len__(self): return 8
        def __getitem__(self, index): return index

    def train(name):
        loader = DataLoader(Numbers(), 2, num_workers=1, multiprocessing_context="fork")
        total = sum(int(batch.sum()) for batch in loader)
        os.write(1, f"{name} {total} {loader.stats()['batches']}\\n".encode())

    if __name__ == "__main__":
        for method in sys.argv[1:]:
            child = multiprocessing.get_context(method).Process(target=train, args=(method,))
            child.start()
            child.join()
        train(os.environ.get("RANK", "main"))
"""


@pytest.fixture
def start(tmp_path):
    def start(source, *words, command=COMMAND, **environment):
        (tmp_path / "train.py").write_text(textwrap.dedent(source))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = script_environment(**environment)
        return subprocess.Popen(
            [*command, *words], cwd=tmp_path, env=environment, text=True, **pipes
        )

    return start


@pytest.fixture
def run(start):
    def run(*words, **options):
        process = start(*words, **options)
        return *process.communicate("typed", timeout=170), process.returncode

    return run


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]])
def test_the_script_sees_what_python_would_show_it(program, run):
    words = [*program, "--trace", "x", "--", "-m", "--help", "--version", "two words", ""]
    expected = run(DESCRIBE, *words, command=[sys.executable])
    assert run(DESCRIBE, *words) == expected
    assert (json.loads(expected[0])[-2:], expected[2]) == ([[], "typed"], 7)


def test_a_traceback_holds_the_script_alone(run):
    assert run("1 / 0", "train.py") == run("1 / 0", "train.py", command=[sys.executable])


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, -signal.SIGINT), (signal.SIGUSR1, 5)],
)
def test_signals_reach_the_script(number, status, start):
    source = """
        import signal, sys, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(5))
        print(flush=True)
        time.sleep(100)
    """
    process = start(source, "train.py")
    process.stdout.readline()
    process.send_signal(number)
    process.communicate(timeout=60)
    assert process.returncode == status


def test_the_users_sitecustomize_still_runs(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = 3")
    path = os.pathsep.join([str(tmp_path / "site"), script_environment()["PYTHONPATH"]])
    source = "import sys; print(sys.modules['sitecustomize'].MINE)"
    assert run(source, "train.py", PYTHONPATH=path) == ("3\n", "", 0)


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ([], "name what to run"),
        (["missing.py"], "no script or command called missing.py"),
        (["--trace", "missing/trace.json", "train.py"], "cannot write the trace"),
        (["--trace", "train.py", "train.py"], "would overwrite train.py"),
    ],
)
def test_mistakes_get_one_line(words, text, run, tmp_path):
    output, errors, status = run("print(1)", *words)
    assert (output, errors.count("\n"), status) == ("", 1, 2)
    assert text in errors
    assert (tmp_path / "train.py").read_text() == "print(1)"


def test_it_reaches_the_children_of_multiprocessing_and_reports_on_each(run, tmp_path):
    output, errors, status = run(TRAIN, "--trace", "trace.json", "train.py", "fork", "spawn")
    assert (output.splitlines(), status) == (["fork 28 4", "spawn 28 4", "main 28 4"], 0), errors
    assert errors.count("Numbers") >= 3
    assert "Numbers" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


def test_it_reaches_the_ranks_of_torchrun(run):
    meet = ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    launcher = os.path.join(os.path.dirname(sys.executable), "torchrun")
    output, errors, status = run(TRAIN, launcher, "--nproc-per-node=2", *meet, "train.py")
    assert (sorted(output.splitlines()), status) == (["0 28 4", "1 28 4"], 0), errors
    assert "rank 0" in errors
    assert "rank 1" in errors


def test_a_script_that_imports_shmloader_first(run):
    source = """
        from shmloader import DataLoader, Loader
        import torch
        for kind in (DataLoader, torch.utils.data.DataLoader, Loader):
            loader = kind(range(4), 2)
            print(len(list(loader)), loader.stats()["batches"])
    """
    output, errors, status = run(source, "train.py")
    assert (output, status) == ("2 2\n" * 3, 0), errors
