"""On a real GPU: `make test-gpu`."""

import pytest
import torch

import shmloader
from tests.support import Computed, Rows, assert_rows, row, rows, run_script, unchanged

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("error:shmloader stages"),
]
WIDTH = 1 << 19


def keep_the_stream_busy():
    torch.cuda._sleep(20_000_000)


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, {"num_workers": 0}])
def test_batches_are_right_though_the_trainers_stream_lags(options):
    options = {"num_workers": 2, **options}
    with shmloader.DataLoader(Rows(80, WIDTH), 2, device="cuda", **options) as loader:
        for _ in range(2):
            copies = []
            for batch in loader:
                assert batch.is_cuda
                keep_the_stream_busy()
                copies.append(batch.clone())
            assert_rows([copy.cpu() for copy in copies], 40, 2, WIDTH)


def test_pin_memory_is_safe_with_the_users_own_late_copy():
    copies = []
    for batch in shmloader.DataLoader(Rows(80, WIDTH), 2, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        keep_the_stream_busy()
        copies.append(batch.to("cuda", non_blocking=True))
    assert_rows([copy.cpu() for copy in copies], 40, 2, WIDTH)


def test_nested_and_unusual_fields():
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(3), torch.ones(2)])
    sample = {"t": rows(0, 4).t(), "small": row(1, 3), "text": "a", "packed": packed}
    sample |= {"sparse": torch.eye(3).to_sparse(), "expanded": row(2).expand(3, -1)}
    loader = shmloader.DataLoader(
        Computed(1, lambda _: sample), None, num_workers=1, collate_fn=unchanged, device="auto"
    )
    (batch,) = loader
    for name in ("t", "small", "sparse", "expanded"):
        assert batch[name].is_cuda
        assert torch.equal(batch[name].to_dense().cpu(), sample[name].to_dense())
    assert (batch["packed"].data.is_cuda, batch["packed"].batch_sizes.is_cuda) == (True, False)
    assert batch["text"] == "a"


def test_auto_makes_no_context_on_other_gpus(tmp_path):
    source = """
        import torch, shmloader
        loader = shmloader.DataLoader([torch.ones(10**5)], num_workers=1, device="auto")
        list(loader)
        used = [n for n in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(n)]
        print(used == [loader.device.index])
    """
    assert run_script(tmp_path, source) == "True"
