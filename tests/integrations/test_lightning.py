"""Lightning's Trainer, with nothing changed but the loader's import."""

import pytest
import torch
from torch.utils import data

import shmloader
from tests.integrations.common import assert_carried, indices, noisy, run_two_ranks, samples
from tests.support import StatefulStream, Streamed, assert_same, wait_until, workers_of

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
        if loader.num_workers:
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


def test_an_epoch_that_lightning_cut_short_is_not_taken_up_again(tmp_path):
    assert_resumes(shuffled, tmp_path, EACH_EPOCH, [3], limit_train_batches=3)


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


def test_a_changed_loader_resumes_with_a_warning(tmp_path):
    fit(shuffled(), tmp_path, EACH_EPOCH)
    with pytest.warns(RuntimeWarning, match="num_workers was 2 and is now 1"):
        model, loader = fit(shuffled(num_workers=1), tmp_path, resume=8)
    assert sorted(torch.cat(model.seen)[:, 0].tolist()) == list(range(12))
    assert_carried(loader.stats(), 4)


def test_two_processes_keep_the_options_and_resume_from_rank_0s_state(tmp_path):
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
            assert indices(run["seen"]) == indices(runs[None]["seen"][step:])
            assert_carried(run["stats"], 9 - (step or 0))
    for step in (4, 6):
        assert_same(ranks[0][step]["seen"], ranks[0][None]["seen"][step:])
