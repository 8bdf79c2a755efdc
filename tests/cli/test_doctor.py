import resource
import subprocess

import pytest

from shmloader import _nvml
from shmloader.cli._commands import doctor, self_test
from tests.cli.command import shmloader


def line_of(output, name):
    (line,) = (line for line in output.splitlines() if f"  {name}  " in line)
    return line


def test_doctor_covers_the_machine_and_passes_its_self_test():
    done = shmloader("doctor")
    assert (done.returncode, done.stderr) == (0, "")
    for name in ("/dev/shm", "open files", "memory", "cores", "vectors", "JPEG", "PNG", "GPUs"):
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


def test_a_gpu_that_torch_cannot_use_is_a_warning(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(_nvml, "gpus", list)
    assert doctor.check_gpus() == ("none", "", "ok")
    monkeypatch.setattr(_nvml, "gpus", lambda: [_nvml.Gpu("A100", "1-2", 1 << 30)])
    assert doctor.check_gpus().fact == "1 x A100, but torch can use none"


def test_a_quota_below_the_visible_cores_is_a_warning(monkeypatch):
    monkeypatch.setattr(doctor, "visible_cores", lambda: 64)
    monkeypatch.setattr(doctor, "usable_cores", lambda: 4)
    assert "num_workers=4 at most" in doctor.check_cores().remedy
