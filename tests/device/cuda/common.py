import torch

import shmloader


def on_device(dataset, batch_size=2, **options):
    options = {"num_workers": 1, "device": "cuda", **options}
    return shmloader.DataLoader(dataset, batch_size, **options)


def on_host(batches):
    """Reads each batch as soon as it comes, which is too soon unless the stream waits for it."""
    read = []
    for batch in batches:
        assert batch.is_cuda
        read.append(batch.cpu())
    return read


def keep_the_stream_busy():
    torch.cuda._sleep(20_000_000)


def contexts():
    return [n for n in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(n)]
