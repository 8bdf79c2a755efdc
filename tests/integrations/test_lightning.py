"""Lightning's Trainer, with nothing changed but the loader's import."""

import random
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils import data

import shmloader
from shmloader.integrations._lightning_fits import Fit
from tests.integrations.common import assert_carried, indices, noisy, run_two_ranks, samples
from tests.support import (
    StatefulStream,
    Streamed,
    assert_same,
    seed_everything,
    wait_until,
    workers_of,
)

pytest.importorskip("lightning")
from tests.integrations.lightning_job import Recorder, fit, make_trainer

EACH_STEP, EACH_EPOCH = {"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}


class Replayed(Streamed):
    def __iter__(self):
        return map(noisy, self.share())


class Stateful(StatefulStream):
    def __iter__(self):
        return (noisy(index + 100 * passes) for index, _, passes in super().__iter__())


def shuffled(kind=shmloader.DataLoader, **options):
    return kind(samples(), **{"batch_size": 3, "shuffle": True, "num_workers": 2, **options})


LOADERS = {
    "shuffled": shuffled,
    "no workers": lambda: shuffled(num_workers=0),
    "persistent": lambda: shuffled(persistent_workers=True),
    "auto": lambda: shuffled(num_workers="auto"),
    "distributed": lambda: shuffled(shuffle=None, sampler=data.DistributedSampler(range(12), 1, 0)),
    "sharded": lambda: shuffled(shuffle=None, sampler=shmloader.ShardedSampler(12)),
    "iterable": lambda: shmloader.DataLoader(Replayed(8), 2, num_workers=1),
    "stateful iterable": lambda: shmloader.DataLoader(Stateful(8), 2, num_workers=1),
    "stateful iterable, no workers": lambda: shmloader.DataLoader(Stateful(8), 2),
}


def assert_resumes(make_loader, folder, save, steps, **options):
    whole, _ = fit(make_loader(), folder, save, **options)
    for step in steps:
        resumed, loader = fit(make_loader(), folder, resume=step, **options)
        assert_same(resumed.seen, whole.seen[step:], f"from step {step}")
        assert resumed.epochs == whole.epochs[step:]
        assert_same(resumed.state_dict(), whole.state_dict())
        if loader.num_workers not in (0, "auto"):
            assert_carried(loader.stats(), len(resumed.seen))


@pytest.mark.parametrize("persistent", [False, True])
def test_fit_gives_torchs_batches_and_leaves_no_workers(persistent):
    def run(kind):
        validation = shuffled(kind, shuffle=False, persistent_workers=persistent)
        return *fit(
            shuffled(kind, persistent_workers=persistent), validation=validation
        ), validation

    before = len(workers_of())
    model, loader, validation = run(shmloader.DataLoader)
    wait_until(lambda: len(workers_of()) <= before)
    expected, _, _ = run(data.DataLoader)
    assert_same([model.seen, model.validated], [expected.seen, expected.validated])
    assert_carried(loader.stats(), 12)
    assert_carried(validation.stats(), 12)


def test_auto_survives_the_rebuild_of_a_loader_from_a_hook():
    class Predictor(Recorder):
        def predict_dataloader(self):
            self.given = shuffled(shuffle=False, num_workers="auto", max_workers=3)
            return self.given

        def predict_step(self, batch):
            return batch

    model, trainer = Predictor(), make_trainer()
    assert indices(trainer.predict(model)) == torch.arange(12).view(4, 3).tolist()
    used = trainer.predict_dataloaders
    assert used is not model.given
    assert (used.num_workers, used.max_workers) == ("auto", 3)


def test_validate():
    model, loader = Recorder(), shuffled(shuffle=False)
    make_trainer().validate(model, loader, verbose=False)
    assert indices(model.validated) == torch.arange(12).view(4, 3).tolist()
    assert_carried(loader.stats(), 4)


@pytest.mark.filterwarnings("ignore:shmloader replays")
@pytest.mark.parametrize("loader", LOADERS)
def test_resume_within_an_epoch_and_after_its_last_batch(loader, tmp_path):
    assert_resumes(LOADERS[loader], tmp_path, EACH_STEP, [4, 7])


@pytest.mark.parametrize("loader", LOADERS)
def test_resume_between_epochs(loader, tmp_path):
    assert_resumes(LOADERS[loader], tmp_path, EACH_EPOCH, [8])


@pytest.mark.parametrize("after_validation", [False, True])
def test_resume_with_validation(after_validation, tmp_path):
    save = {"save_on_train_epoch_end": not after_validation}
    assert_resumes(shuffled, tmp_path, save, [4], validation=shuffled(shuffle=False))


@pytest.mark.filterwarnings("ignore:shmloader replays")
@pytest.mark.parametrize(
    ("save", "step"), [(EACH_EPOCH, 4), (EACH_STEP, 4), (EACH_STEP, 6), (EACH_STEP, 8)]
)
@pytest.mark.parametrize("kind", ["shuffled", "own generator", "iterable"])
def test_resume_with_a_new_loader_for_each_epoch(kind, save, step, tmp_path):
    class Reloading(Recorder):
        def train_dataloader(self):
            if kind == "iterable":
                return shmloader.DataLoader(Replayed(8), 2)
            generator = torch.Generator().manual_seed(self.current_epoch)
            return shuffled(num_workers=0, generator=generator if kind != "shuffled" else None)

    def run(seed, save=None, checkpoint=None, epochs=3):
        seed_everything(seed)
        model = Reloading()
        trainer = make_trainer(tmp_path, save, reload_dataloaders_every_n_epochs=1)
        trainer.fit_loop.max_epochs = epochs
        trainer.fit(model, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return model.seen

    whole = run(1, save)
    assert_same(run(2, checkpoint=tmp_path / f"{step}.ckpt"), whole[step:])
    if save is EACH_EPOCH:
        run(1, epochs=2)
        assert_same(run(2, checkpoint=tmp_path / "last.ckpt"), whole[8:])


@pytest.mark.filterwarnings("ignore:shmloader replays")
@pytest.mark.parametrize("workers", [0, 1])
def test_an_epoch_that_cannot_be_resumed_exactly_begins_again(workers, tmp_path):
    class SeedsItself(Streamed):
        def __iter__(self):
            return map(noisy, random.SystemRandom().sample(self.share(), self.length))

    def make():
        return shmloader.DataLoader(SeedsItself(40), 10, num_workers=workers)

    fit(make(), tmp_path, EACH_STEP)
    with pytest.warns(RuntimeWarning, match="afresh.*does not give again") as caught:
        model, _ = fit(make(), tmp_path, resume=6)
    assert not any("strict" in str(each.message) for each in caught)
    assert sorted(torch.cat(model.seen[:4])[:, 0].tolist()) == list(range(40))


@pytest.mark.parametrize("loader", ["shuffled", "persistent"])
def test_an_epoch_that_lightning_cut_short_is_not_taken_up_again(loader, tmp_path):
    assert_resumes(LOADERS[loader], tmp_path, EACH_EPOCH, [3], limit_train_batches=3)


@pytest.mark.filterwarnings("error:shmloader")
@pytest.mark.parametrize(
    ("loader", "step"), [("shuffled", 7), ("shuffled", 8), ("stateful iterable", 7)]
)
def test_a_checkpoint_of_release_0_1_resumes(loader, step, tmp_path):
    """Never write these files again. That of step 8 is from between two epochs."""
    stored = Path(__file__).with_name("lightning-0.1") / f"{loader.replace(' ', '-')}-{step}.ckpt"
    shutil.copy(stored, tmp_path / f"{step}.ckpt")
    whole, _ = fit(LOADERS[loader]())
    resumed, _ = fit(LOADERS[loader](), tmp_path, resume=step)
    assert_same(resumed.seen, whole.seen[step:])


def as_tensor(samples):
    return torch.stack(samples)


@pytest.mark.parametrize(("save", "step"), [(EACH_STEP, 7), (EACH_EPOCH, 8)])
def test_the_numpy_loader_resumes_too(save, step, tmp_path):
    def make():
        return shmloader.Loader(samples(), 3, True, num_workers=1, collate_fn=as_tensor, seed=1)

    assert_resumes(make, tmp_path, save, [step])


class Wrapper:
    def __init__(self, loader):
        self.loader = loader

    def __getattr__(self, name):
        return getattr(self.loader, name)

    def __iter__(self):
        yield from self.loader

    def state_dict(self):
        return {"inner": self.loader.state_dict()}

    def load_state_dict(self, state):
        self.loader.load_state_dict(state["inner"])


def test_a_loader_inside_a_wrapper_of_the_users_resumes(tmp_path):
    assert_resumes(lambda: Wrapper(LOADERS["stateful iterable"]()), tmp_path, EACH_STEP, [7])


def test_a_lightning_that_counts_batches_elsewhere_is_an_error(monkeypatch):
    trainer = make_trainer()
    monkeypatch.delattr(trainer.fit_loop.epoch_loop, "batch_progress")
    with pytest.raises(ImportError, match=r"epoch_loop\.batch_progress"):
        Fit(trainer).batches_of_epoch()


def test_a_lightning_that_stores_states_elsewhere_gets_a_warning(monkeypatch, tmp_path):
    monkeypatch.setattr(type(make_trainer().fit_loop), "on_save_checkpoint", lambda loop: {})
    with pytest.warns(RuntimeWarning, match="does not find its state in this checkpoint"):
        fit(shuffled(num_workers=0), tmp_path, EACH_EPOCH)


def test_an_installation_without_the_entry_point_gets_a_warning(monkeypatch):
    monkeypatch.setattr("importlib.metadata.entry_points", lambda **_: [])
    loader = shuffled()
    with pytest.warns(RuntimeWarning, match="cannot find shmloader's callback"):
        loader.load_state_dict(loader.state_dict())


def test_a_stock_loaders_checkpoint_resumes(tmp_path):
    fit(shuffled(data.DataLoader), tmp_path, EACH_STEP)
    for step in (4, 6):
        expected, _ = fit(shuffled(data.DataLoader), tmp_path, resume=step)
        model, loader = fit(shuffled(), tmp_path, resume=step)
        assert_same(model.seen, expected.seen)
        assert_carried(loader.stats(), 12 - step)


def test_torchdatas_checkpoint_resumes_with_a_warning(tmp_path):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    fit(shuffled(stateful.StatefulDataLoader, num_workers=0), tmp_path, EACH_STEP)
    with pytest.warns(RuntimeWarning, match="afresh.*torchdata's"):
        model, loader = fit(shuffled(), tmp_path, resume=6)
    assert model.epochs == [1, 1, 2, 2, 2, 2]
    assert_carried(loader.stats(), 6)


def test_torchdatas_loader_stays_on_torch_under_enable(tmp_path):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    shmloader.enable()
    try:
        with pytest.warns(RuntimeWarning, match="leaves this StatefulDataLoader to torch"):
            whole, _ = fit(
                shuffled(stateful.StatefulDataLoader, num_workers=1), tmp_path, EACH_STEP
            )
            resumed, _ = fit(
                shuffled(stateful.StatefulDataLoader, num_workers=1), tmp_path, resume=6
            )
    finally:
        shmloader.disable()
    assert indices(resumed.seen[:2]) == indices(whole.seen[6:8])


def test_a_changed_loader_resumes_with_a_warning(tmp_path):
    fit(shuffled(), tmp_path, EACH_EPOCH)
    with pytest.warns(RuntimeWarning, match="num_workers was 2 and is now 1"):
        model, loader = fit(shuffled(num_workers=1), tmp_path, resume=8)
    assert sorted(torch.cat(model.seen)[:, 0].tolist()) == list(range(12))
    assert_carried(loader.stats(), 4)


@pytest.mark.long
def test_two_processes_keep_the_options_and_resume_each_from_its_own_state(tmp_path):
    ranks = run_two_ranks("tests.integrations.lightning_job", tmp_path)
    first_epoch = torch.cat([batch for runs in ranks for batch in runs[None]["seen"][:3]])
    assert sorted(first_epoch[:, 0].tolist()) == list(range(12))
    for runs in ranks:
        for step, run in runs.items():
            assert run["options"] == {
                "on_error": "skip",
                "max_restarts": 7,
                "memory_limit": "64MiB",
            }
            assert_same(run["seen"], runs[None]["seen"][step:])
            assert_carried(run["stats"], 9 - (step or 0))
        assert_same(runs[None]["stream resumed"], runs[None]["stream"][4:])
