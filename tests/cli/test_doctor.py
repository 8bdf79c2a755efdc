import resource
import subprocess

import pytest

from shmloader.cli._commands import doctor, self_test
from shmloader.cli._measuring import machine
from tests.cli.command import shmloader


def line_of(output, name):
    (line,) = (line for line in output.splitlines() if f"  {name}  " in line)
    return line


def test_doctor_covers_the_machine_and_passes_its_self_test():
    done = shmloader("doctor")
    assert (done.returncode, done.stderr) == (0, "")
    for name in ("/dev/shm", "open files", "memory", "cores", "vectors", "JPEG", "GPUs"):
        assert line_of(done.stdout, name).startswith(("ok", "warning"))
    assert "24 batches from 2 workers arrived intact" in line_of(done.stdout, "self-test")


def test_few_descriptors_come_with_the_remedy():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    done = shmloader(
        "doctor", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, hard))
    )
    assert line_of(done.stdout, "open files").startswith("warning")
    assert "ulimit -n" in done.stdout


def test_a_small_dev_shm_comes_with_the_remedy_and_loading_still_works():
    script = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a private mount namespace")
    done = shmloader("doctor", prefix=private)
    assert done.returncode == 0
    assert line_of(done.stdout, "/dev/shm").startswith("warning")
    assert "--shm-size" in done.stdout
    assert "arrived intact" in line_of(done.stdout, "self-test")


def test_wrong_values_fail_the_self_test_and_the_command(monkeypatch, capsys):
    right = self_test._Counting.__getitem__
    monkeypatch.setattr(self_test._Counting, "__getitem__", lambda self, i: right(self, i % 100))
    assert doctor.doctor() == 1
    assert line_of(capsys.readouterr().out, "self-test").startswith("FAILED")


def test_a_gpu_that_torch_cannot_use_is_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert doctor.check_gpus(tmp_path) == ("none", "", "ok")
    (tmp_path / "nvidia0").touch()
    (tmp_path / "nvidiactl").touch()
    assert doctor.check_gpus(tmp_path).fact == "1 NVIDIA device, but torch can use none"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
        ("", {}, None),
    ],
)
def test_the_cpu_quota_is_the_tightest_of_either_cgroup_version(
    tmp_path, membership, files, expected
):
    mounted = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in {**mounted, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert machine.cpu_quota(tmp_path) == expected


def test_a_quota_below_the_visible_cores_is_a_warning(monkeypatch):
    monkeypatch.setattr(machine, "visible_cores", lambda: 64)
    monkeypatch.setattr(machine, "cpu_quota", lambda: 3.5)
    assert "num_workers=4 at most" in doctor.check_cores().remedy
