"""A replacement starts as the first workers did, whatever the trainer has done since."""

import numpy as np
import psutil
import pytest
import torch

import shmloader
from tests.support import DieOnce, Rows, assert_rows, is_template, run_script, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:shmloader worker")
SCALE = 1


class Settings:
    def __init__(self, hook):
        self.nested, self.hook = {"sizes": [8]}, hook

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.hook(index)
        return str((torch.ones(2, 2) @ torch.ones(2, 2)).dtype), self.nested["sizes"][0], SCALE


def test_it_sees_no_later_edit_and_no_autocast(tmp_path, monkeypatch):
    dataset = Settings(DieOnce(tmp_path, 5))
    loader = shmloader.DataLoader(dataset, None, num_workers=1)
    batches = iter(loader)
    dataset.nested["sizes"][0] = 16
    monkeypatch.setitem(globals(), "SCALE", 2)
    with torch.autocast("cpu"):
        assert {tuple(batch) for batch in batches} == {("torch.float32", 8, 1)}
    assert loader.stats()["restarts"] == 1


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_nor_does_a_spawned_one(tmp_path, method):
    source = f"""
        import multiprocessing, os, warnings, shmloader
        from multiprocessing.reduction import ForkingPickler
        class Handles:
            def __init__(self, context):
                self.plain, self.seen = [8], context.RawArray("i", 12)
                self.records = shmloader.SharedList(range(12))
            def __getstate__(self):  # pickles a part of itself
                return vars(self) | {{"records": bytes(ForkingPickler.dumps(self.records))}}
            def __setstate__(self, state):
                vars(self).update(state, records=ForkingPickler.loads(state["records"]))
            def __len__(self): return 12
            def __getitem__(self, index):
                if index == 5 and not os.path.exists("died"):
                    open("died", "w").close()
                    os.kill(os.getpid(), 9)
                self.seen[index] = 1
                return self.records[index], self.plain[0]
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            dataset = Handles(context)
            loader = shmloader.Loader(dataset, None, num_workers=2, multiprocessing_context=context)
            batches = iter(loader)
            dataset.plain[0] = 16
            assert list(batches) == [(n, 8) for n in range(12)]
            print(sum(dataset.seen), loader.stats()["restarts"])
    """
    assert run_script(tmp_path, source) == "12 1"


def test_spawned_workers_start_side_by_side_whatever_the_datasets_size(tmp_path):
    source = """
        import os, pathlib, time
        if __name__ == "__mp_main__":  # each waits for the other to have started
            pathlib.Path(f"{os.getpid()}.started").touch()
            deadline = time.monotonic() + 60
            while len(list(pathlib.Path().glob("*.started"))) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        import numpy as np, shmloader
        if __name__ == "__main__":
            dataset = np.ones((2, 20 << 20), "u1")
            loader = shmloader.Loader(dataset, num_workers=2, multiprocessing_context="spawn")
            print(len(list(loader)))
    """
    assert run_script(tmp_path, source) == "2"


def test_a_killed_template_is_an_error_once_a_worker_must_be_replaced(tmp_path):
    before = set(psutil.Process().children())
    loader = shmloader.DataLoader(Rows(20, hook=DieOnce(tmp_path, 9)), num_workers=1)
    batches = iter(loader)

    def templates():
        return list(filter(is_template, set(psutil.Process().children()) - before))

    wait_until(templates)
    templates()[0].kill()
    with pytest.raises(RuntimeError, match=r"template process .* was killed"):
        assert_rows(batches, 20, 1)
    assert_rows(loader, 20, 1)
    assert set(psutil.Process().children()) <= before


def test_sigterm_to_the_whole_job_leaves_time_for_a_checkpoint(tmp_path):
    source = """
        import os, signal, shmloader
        os.setpgid(0, 0)
        class Endless:
            def __iter__(self): return shmloader.shard(range(10**9))
        loader = shmloader.Loader(Endless(), num_workers=4, max_restarts=0)
        batches, stops = iter(loader), []
        signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
        os.killpg(0, signal.SIGTERM)
        print(len([next(batches) for _ in range(100)]), stops)
    """
    assert run_script(tmp_path, source) == "100 [1]"


def test_ignoring_sigchld_leaks_nothing(tmp_path):
    source = """
        import os, signal, warnings, psutil, shmloader
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        class DiesOnce:
            def __len__(self): return 8
            def __getitem__(self, index):
                if index == 3 and not os.path.exists("died"):
                    open("died", "w").close()
                    os.kill(os.getpid(), 9)
                return index
        counts = set()
        for _ in range(4):
            assert list(shmloader.Loader(DiesOnce(), None, num_workers=2)) == list(range(8))
            counts.add(psutil.Process().num_fds())
        print(len(counts))
    """
    assert run_script(tmp_path, source) == "1"


def test_idle_loaders_share_one_budget(monkeypatch):
    monkeypatch.setattr("shmloader._transport.memory.slot_pool.IDLE_BYTES", 7 << 20)
    loaders = [shmloader.Loader([np.ones(2 << 20, "u1")], None, num_workers=1) for _ in range(6)]
    for loader in loaders:
        assert sum(map(len, loader)) == 2 << 20
    assert [loader.stats()["pool_bytes"] >> 20 for loader in loaders] == [0, 0, 0, 2, 2, 2]
    assert sum(map(len, loaders[0])) == 2 << 20


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_trainer_that_multiprocessing_started_can_exit_mid_epoch(tmp_path, method):
    source = f"""
        import multiprocessing, signal, shmloader
        def train():
            global batches
            signal.signal(signal.SIGTERM, lambda *_: None)
            loader = shmloader.Loader(range(99), num_workers=2, multiprocessing_context="fork")
            batches = iter(loader)
        if __name__ == "__main__":
            trainer = multiprocessing.get_context("{method}").Process(target=train)
            trainer.start()
            trainer.join(60)
            print(trainer.exitcode)
            trainer.kill()
    """
    assert run_script(tmp_path, source) == "0"
