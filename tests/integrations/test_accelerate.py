"""Accelerate and the Hugging Face Trainer, after `enable()`."""

import itertools
import pickle

import pytest
import torch

import shmloader
from tests.integrations.common import assert_carried, indices, noisy, run_two_ranks
from tests.model import awkward_streams as awkward
from tests.support import Computed, assert_same, seed_everything

accelerate = pytest.importorskip("accelerate")
from shmloader.integrations import _accelerate  # noqa: E402
from shmloader.integrations.accelerate import enable  # noqa: E402
from tests.integrations.accelerate_job import make_loader, prepared, run  # noqa: E402


@pytest.fixture(autouse=True)
def stock_accelerate():
    """Undoes `enable()` after each test."""
    yield
    _accelerate.let_go(enable)
    shmloader.disable()
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("source", ["shuffled", "iterable"])
def test_prepare_and_skip_give_the_stock_batches(source):
    def batches():
        seed_everything(1)
        loader = accelerate.Accelerator(cpu=True).prepare(make_loader(source))
        rest = accelerate.skip_first_batches(loader, 2)
        return [*loader, *loader, *rest], loader, rest

    expected, stock, _ = batches()
    assert not isinstance(stock, shmloader.DataLoader)
    enable()
    enable()
    got, loader, rest = batches()
    assert_same(got, expected)
    assert_carried(loader.stats(), 12)
    assert_carried(rest.stats(), 4)


@pytest.mark.parametrize("source", ["shuffled", "iterable"])
def test_a_prepared_loader_can_be_pickled(source):
    enable()
    loader = pickle.loads(pickle.dumps(prepared(source, 1)[1]))
    assert sorted(torch.cat(list(loader))[:, 0].tolist()) == list(range(12))
    assert_carried(loader.stats(), 6)


@pytest.mark.filterwarnings("ignore:shmloader skip")
def test_the_general_enable_covers_accelerate_until_disable():
    def prepare(kind, **options):
        dataset = Computed(6, lambda index: noisy(index + 0 // (index - 3)))
        return accelerate.Accelerator(cpu=True).prepare(kind(dataset, 2, num_workers=1, **options))

    names = dict(vars(accelerate.data_loader)), dict(_accelerate._COPIED_ARGUMENTS)
    shmloader.enable(on_error="skip")
    loader = prepare(torch.utils.data.DataLoader)
    assert indices(loader) == [[0, 1], [2], [4, 5]]
    assert_carried(loader.stats(), 3)
    assert prepare(shmloader.DataLoader, max_restarts=7).max_restarts == 7
    shmloader.disable()
    assert (vars(accelerate.data_loader), _accelerate._COPIED_ARGUMENTS) == names


@pytest.mark.parametrize("count", [0, 2, "auto"])
def test_the_general_enable_sets_the_workers_of_a_prepared_loader(count):
    shmloader.enable(num_workers=count)
    stock = torch.utils.data.DataLoader(range(4), 2, num_workers=1, persistent_workers=True)
    loader = accelerate.Accelerator(cpu=True).prepare(stock)
    assert (loader.num_workers, len(list(loader))) == (count, 2)


def test_auto_survives_prepare_and_skip():
    enable()
    loader = shmloader.DataLoader(range(8), 2, num_workers="auto", max_workers=3)
    loader = accelerate.Accelerator(cpu=True).prepare(loader)
    for each, count in ((loader, 4), (accelerate.skip_first_batches(loader, 1), 3)):
        assert (each.num_workers, each.max_workers) == ("auto", 3)
        assert len(list(each)) == each.stats()["batches"] == count


def test_options_survive_prepare_and_skip():
    enable()
    options = {"on_error": "skip", "max_restarts": 7, "memory_limit": "64MiB"}
    dataset = Computed(6, lambda index: noisy(index + 0 // (index - 3)))
    loader = shmloader.DataLoader(dataset, 2, num_workers=1, **options)
    rest = accelerate.skip_first_batches(accelerate.Accelerator(cpu=True).prepare(loader), 1)
    assert {name: getattr(rest.base_dataloader, name) for name in options} == options
    with pytest.warns(RuntimeWarning, match="skipped sample 3"):
        assert indices(rest) == [[2], [4, 5]]
    assert_carried(rest.stats(), 2)


@pytest.mark.filterwarnings("ignore:shmloader replays")
@pytest.mark.parametrize("source", ["shuffled", "seedable", "iterable"])
def test_save_state_and_load_state_resume_exactly(source, tmp_path):
    enable()
    accelerator, loader = prepared(source, 1)
    whole = run(loader, after_step=lambda step: accelerator.save_state(tmp_path / str(step)))
    for step in (2, 6, 11):
        accelerator, loader = prepared(source, 2)
        accelerator.load_state(tmp_path / str(step))
        assert_same(run(loader), whole[step:], f"from step {step}")
        assert_carried(loader.stats(), 18 - step)


@pytest.mark.filterwarnings("ignore:shmloader (replays|leaves)")
@pytest.mark.parametrize("ours_writes", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [None, awkward.Stateless, awkward.Whole, awkward.SetsItselfUp])
def test_a_checkpoint_crosses_to_and_from_torchdata(kind, workers, ours_writes, tmp_path):
    pytest.importorskip("torchdata")

    def make(ours):
        shmloader.enable() if ours else shmloader.disable()
        stream = kind and type("Stream", (kind, torch.utils.data.IterableDataset), {})
        options = {
            "num_workers": workers,
            "persistent_workers": kind is awkward.Whole and workers > 0,
        }
        loader = torch.utils.data.DataLoader(stream() if stream else range(400), 40, **options)
        config = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
        return accelerator, accelerator.prepare(loader)

    accelerator, loader = make(ours_writes)
    list(loader)
    batches = iter(loader)
    list(itertools.islice(batches, 3))
    accelerator.save_state(tmp_path)
    expected = list(batches)
    accelerator, loader = make(not ours_writes)
    accelerator.load_state(tmp_path)
    assert_same(list(loader), expected)
    if not ours_writes and not loader.persistent_workers:
        assert len(list(loader)) == loader.stats()["batches"] == 10


@pytest.mark.long
def test_two_processes_resume_from_their_own_states_or_rank_0s(tmp_path):
    ranks = run_two_ranks("tests.integrations.accelerate_job", tmp_path)
    for source in ranks[0]:
        first_epoch = torch.cat([batch for rank in ranks for batch in rank[source]["runs"][0][:3]])
        assert sorted(first_epoch[:, 0].tolist()) == list(range(12))
        for number, rank in enumerate(ranks):
            runs = rank[source]["runs"]
            for step in (3, 4):
                assert indices(runs[step]) == indices(runs[0][step:]), (source, number, step)
            assert_same(runs["saved"], runs[0][4:], f"{source}, rank {number}")
            if number == 0 or source != "iterable":  # which rank 0 loads for all
                assert_carried(rank[source]["stats"], 5)


def train(folder, streaming, resume=None):
    """Returns the batches, the weights, and the loaders that the Trainer drew from."""
    transformers, datasets = pytest.importorskip("transformers"), pytest.importorskip("datasets")
    seen, loaders = [], []

    class Recorder(transformers.Trainer):
        def training_step(self, model, inputs, *rest):
            seen.append(inputs["input_ids"])
            loaders.append(self.accelerator.gradient_state.active_dataloader)
            return super().training_step(model, inputs, *rest)

    rows = [[number, number + 1, number + 2] for number in range(12)]
    dataset = datasets.Dataset.from_dict({"input_ids": rows, "labels": rows})
    seed_everything(1)
    config = transformers.GPT2Config(vocab_size=16, n_positions=4, n_embd=4, n_layer=1, n_head=1)
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=10,
        save_steps=2,
        save_strategy="no" if resume else "steps",
        per_device_train_batch_size=3,
        dataloader_num_workers=2,
        disable_tqdm=True,
        report_to=[],
    )
    model = transformers.GPT2LMHeadModel(config)
    data = dataset.to_iterable_dataset(num_shards=2) if streaming else dataset
    trainer = Recorder(model, arguments, train_dataset=data)
    trainer.train(resume_from_checkpoint=resume and str(folder / f"checkpoint-{resume}"))
    return seen, model.state_dict(), loaders


@pytest.mark.parametrize("streaming", [False, True])
def test_the_trainer_trains_and_resumes(streaming, tmp_path):
    expected, weights, _ = train(tmp_path / "stock", streaming)
    enable()
    # The Trainer cannot count the epochs of a stream, and so resumes only its first exactly.
    for step in (None, 2 if streaming else 6):
        seen, resumed_weights, loaders = train(tmp_path / "ours", streaming, step)
        assert_same(seen, expected[step:], f"from step {step}")
        assert_same(resumed_weights, weights)
        for loader in loaders:
            assert_carried(loader.stats(), 1)
