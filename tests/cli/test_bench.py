"""`shmloader bench` from end to end. Most tests hide torch, which takes seconds to import."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from PIL import Image

from shmloader._fetch.collate import Collator, default_collate
from shmloader.cli._measuring.limit import _CollateInPlace
from shmloader.cli._results import VARIANTS
from tests.cli.command import (
    QUICK,
    ROOT,
    bench_json,
    command_line,
    rows_of,
    shmloader,
    stored_results,
)

TARGETS = "tests.cli.targets"


def shape(value, path=""):
    """Every path through a JSON value that ends in data, with that data's kind."""
    if isinstance(value, dict):
        return {end for key, part in value.items() for end in shape(part, f"{path}.{key}")}
    if isinstance(value, list):
        return {end for part in value for end in shape(part, f"{path}[]")}
    return set() if value is None else {(path, "text" if isinstance(value, str) else "number")}


@pytest.fixture(scope="module")
def on_a_torch_loader():
    return bench_json(f"{TARGETS}:torch_loader", "--workers", "1,2", "--step-ms", "1", hide=())


def test_a_torch_loader_is_checked_and_swept_with_its_own_arguments(on_a_torch_loader):
    (workload,) = on_a_torch_loader["workloads"]
    assert workload["check"]["outcome"] == "same"
    assert workload["current_workers"] == 1
    assert workload["samples_per_batch"] == 6
    assert workload["bytes_per_batch"] == 6 * (1 << 15) * 2  # bfloat16, by its collate_fn
    fixed = [row for row in workload["rows"] if row["loader"] not in VARIANTS]
    assert [(row["loader"], row["workers"], row["error"]) for row in fixed] == [
        ("torch", 0, None),
        ("torch", 1, None),
        ("torch", 2, None),
        ("shmloader", 0, None),
        ("shmloader", 1, None),
        ("shmloader", 2, None),
        ("no transport", 2, None),
    ]
    assert [row["error"] for row in workload["rows"] if row["loader"] == '"auto"'] == [None]


def test_memory_counts_the_batches_in_flight(on_a_torch_loader):
    (workload,) = on_a_torch_loader["workloads"]
    rows = rows_of(workload)
    assert rows["torch", 0]["figures"]["shared_bytes"] < workload["bytes_per_batch"]
    for loader in ("torch", "shmloader"):
        figures = rows[loader, 2]["figures"]
        assert figures["pss_bytes"] > figures["shared_bytes"] >= workload["bytes_per_batch"]
        assert figures["descriptors"] > rows["torch", 0]["figures"]["descriptors"]


def test_json_still_has_all_that_version_1_had(on_a_torch_loader):
    stored = stored_results()
    assert on_a_torch_loader["version"] == stored["version"] == 1
    assert shape(stored) <= shape(on_a_torch_loader)


@pytest.mark.parametrize(
    "hide",
    [pytest.param((), marks=pytest.mark.long), ("torch",)],
    ids=["with torch", "without torch"],
)
def test_the_built_in_workloads_run(hide):
    results = bench_json("--batch-size", "2", hide=hide)
    workloads = {workload["name"]: workload for workload in results["workloads"]}
    assert list(workloads) == ["large", "small", "tokens", "images"]
    assert workloads["large"]["bytes_per_batch"] == 2 * (3 * 224 * 224 * 4 + 8)
    assert workloads["small"]["bytes_per_batch"] == 2 * (12 * 24 * 4 + 8)
    everywhere = {("shmloader", 0), ("shmloader", 2), ("no transport", 2)}
    everywhere |= set() if hide else {("torch", 0), ("torch", 2)}
    only_here = {"large": {("copy only", 2)}, "images": {("shmloader.vision", 2)}}
    for name, workload in workloads.items():
        fixed = {key for key in rows_of(workload) if key[0] not in VARIANTS}
        assert fixed == everywhere | only_here.get(name, set())
        assert [row["error"] for row in workload["rows"] if row["error"]] == []
        assert (("native=False", 2) in rows_of(workload)) == (name in ("small", "images"))
        random_without_torch = name == "images" and hide
        assert workload["check"]["outcome"] == ("unchecked" if random_without_torch else "same")


def test_no_figure_beats_what_a_slow_dataset_allows():
    results = bench_json(f"{TARGETS}:slow", "--batch-size", "2", "--workers", "2", "--rounds", "2")
    (workload,) = results["workloads"]
    for (loader, workers), row in rows_of(workload).items():
        figures = row["figures"]
        workers = 64 if loader == '"auto"' else workers  # its count changes as it runs
        assert len(row["samples_per_second_by_round"]) == 2
        assert 0 < figures["samples_per_second"] <= max(1, workers) / 0.002
        assert figures["bytes_per_second"] == pytest.approx(400 * figures["samples_per_second"])
    figures = rows_of(workload)["shmloader", 2]["figures"]
    assert figures["first_batch_seconds"] >= 2 * 0.002
    assert figures["short_epoch_seconds"] >= 8 * 0.002
    assert sum(figures["worker_time"].values()) == pytest.approx(1)
    assert figures["worker_time"]["dataset"] > figures["worker_time"]["copying"]
    assert any(line.startswith("Slowest samples: dataset[") for line in workload["explanation"])


def test_a_step_caps_the_rate_and_reports_the_wait():
    results = bench_json(f"{TARGETS}:stream", "--step-ms=5", "--batch-size=2", "--workers=1")
    for (loader, _), row in rows_of(results["workloads"][0]).items():
        if loader != "no transport":
            assert row["figures"]["samples_per_second"] <= 2 / 0.005
            assert 0 < row["figures"]["waiting_share"] < 1


def test_the_sweep_includes_the_loaders_own_worker_count():
    (workload,) = bench_json(f"{TARGETS}:own_loader")["workloads"]
    assert workload["samples_per_batch"] == 5
    assert {("shmloader", 0), ("shmloader", 1), ("shmloader", 3)} <= set(rows_of(workload))


def test_a_loader_is_measured_with_its_own_on_error_and_memory_limit():
    (workload,) = bench_json(f"{TARGETS}:skips_and_is_limited", "--workers", "2")["workloads"]
    assert workload["check"]["outcome"] == "same"
    assert [row["error"] for row in workload["rows"] if row["error"]] == []
    assert rows_of(workload)["shmloader", 2]["figures"]["shared_bytes"] < 4 * 2**20


def test_random_draws_are_checked_exactly_under_sample_seeding():
    (workload,) = bench_json(f"{TARGETS}:awaited_and_auto", "--workers", "2")["workloads"]
    assert workload["description"].endswith('num_workers="auto"')
    assert workload["check"]["outcome"] == "same"
    assert [row["error"] for row in workload["rows"] if row["error"]] == []


def test_different_batches_are_named_and_fail_the_command():
    results = bench_json(f"{TARGETS}:other_in_workers", "--workers", "1", status=1)
    (workload,) = results["workloads"]
    assert workload["check"]["outcome"] == "different"
    assert "batches[0]['x'] has other values" in workload["check"]["detail"]
    assert workload["recommendation"] is None


def test_random_batches_are_not_called_different():
    (workload,) = bench_json(f"{TARGETS}:augmented", "--workers", "1")["workloads"]
    assert workload["check"]["outcome"] == "unchecked"


def test_a_loader_that_fails_costs_only_its_own_row():
    results = bench_json(f"{TARGETS}:only_in_workers_it_fails", "--workers", "1", status=1)
    rows = rows_of(results["workloads"][0])
    assert "ZeroDivisionError" in rows["shmloader", 1]["error"]
    assert rows["shmloader", 0]["figures"]["samples_per_second"] > 0


def test_the_limit_writes_the_same_bytes_as_collation():
    samples = [({"x": np.full(64, i, np.float32)}, np.full(3, -i)) for i in range(4)]
    collate = _CollateInPlace(Collator())
    for _ in range(2):  # the first call grows the buffer
        collate(samples)
    fields, labels = default_collate(samples)
    assert bytes(collate._buffer) == fields["x"].tobytes() + labels.tobytes()


def test_what_the_target_prints_stays_out_of_the_results():
    done = shmloader("bench", "tests/cli/targets.py:chatty", *QUICK, "--workers", "1", cwd=ROOT)
    assert done.returncode == 0
    assert done.stderr == "building\nas a C library would\n"
    assert "building" not in done.stdout
    assert "no transport" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize("folder", ["", "cats"], ids=["flat", "classes"])
def test_an_image_folder_with_stray_files_and_an_awkward_name(tmp_path, folder):
    root = tmp_path / "[red]<b>é\x1b[2J"
    (root / folder).mkdir(parents=True)
    Image.new("L", (40, 30)).save(root / folder / "grey.JPG", "JPEG")
    Image.new("RGBA", (1, 1)).save(root / folder / "dot.png")
    (root / folder / "._grey.jpg").write_bytes(b"resource fork")
    report = tmp_path / "report.html"
    done = shmloader("bench", root, *QUICK, "--batch-size=2", "--workers=1", "--report", report)
    assert (done.returncode, done.stderr) == (0, "")
    assert "[red]<b>é\\x1b[2J: 2 of 2 images" in done.stdout
    assert "shmloader.vision" in done.stdout
    assert "[red]&lt;b&gt;é\\x1b[2J" in report.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no/such/folder"], "'no/such/folder' is neither a folder nor module:callable"),
        ([""], "'' is neither a folder"),
        (["broken/a/photo.jpg"], "is a file"),
        (["empty"], "no images in empty"),
        (["broken"], "broken/a/photo.jpg"),
        (["no_such_module:data"], "cannot import no_such_module"),
        (["no_such_file.py:data"], "there is no file no_such_file.py"),
        ([f"{TARGETS}:missing"], "has no missing"),
        ([f"{TARGETS}:not_callable"], "is not callable"),
        ([f"{TARGETS}:raises"], "raised ValueError: no such split"),
        ([f"{TARGETS}:exits"], "usage: train.py"),
        ([f"{TARGETS}:crashes"], "killed by SIGKILL"),
        ([f"{TARGETS}:nothing"], "returned NoneType, which is not a dataset"),
        ([f"{TARGETS}:empty"], "returned an empty dataset"),
        ([f"{TARGETS}:empty_stream"], "gave no batches"),
        ([f"{TARGETS}:bad_sample"], "KeyError"),
        (["--report", "no/report.html"], "there is no folder no"),
        (["--report", "empty"], "it is a folder"),
        (["--workloads", "huge"], "'huge' is not one of large, small, tokens, images"),
        (["--workloads", "small", "empty"], "not both"),
        (["--workers", "0"], "0 is always measured"),
        (["--workers", "2,x"], "not 'x'"),
        (["--rounds", "0"], "1 or more"),
        (["--step-ms", "nan"], "above 0"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_mistake_gives_one_line_and_status_2(tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken/a").mkdir(parents=True)
    (tmp_path / "broken/a/photo.jpg").write_text("not an image")
    done = shmloader("bench", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("shmloader bench: ")
    assert message in line


@pytest.mark.parametrize("arguments", [["doctor"], ["bench", "--workloads=tokens", *QUICK]])
def test_the_commands_run_without_the_calls_that_only_linux_has(arguments):
    program = (
        "import os, sys; sys.modules['torch'] = None\n"
        "for name in 'sched_getaffinity', 'memfd_create', 'posix_fallocate', 'pidfd_open':\n"
        "    vars(os).pop(name, None)\n"
        "from shmloader.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "2 workers" in done.stdout


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing(tmp_path):
    screen, terminal = pty.openpty()
    command = subprocess.Popen(
        command_line("bench", "--workloads", "images", "--rounds", "99", hide=["torch"]),
        cwd=ROOT,
        env={**os.environ, "TERM": "xterm", "TMPDIR": str(tmp_path)},
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown = b""
    try:
        while b"images: shmloader, 2 workers" not in shown:
            shown += os.read(screen, 4096)
        time.sleep(0.2)
        started = psutil.Process(command.pid).children(recursive=True)
    finally:
        os.killpg(command.pid, signal.SIGINT)
    with suppress(OSError), open(screen, "rb", buffering=0) as rest:  # EIO once all have gone
        while chunk := rest.read(4096):
            shown += chunk
    assert command.wait() == 130
    assert b"Traceback" not in shown
    psutil.wait_procs(started, timeout=1)
    assert not any(map(is_running, started))
    assert not list(tmp_path.glob("shmloader-*"))
