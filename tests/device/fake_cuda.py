"""A stand-in for the `Cuda` class whose copies really finish late, on another thread."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import torch


class Event:
    def __init__(self, future):
        self.query, self.synchronize = future.done, future.result


class OnDevice(torch.Tensor):
    """Marks what has been through a copy."""


class FakeCuda:
    device = torch.device("cuda", 0)

    def __init__(self):
        self.delay = 0.01
        self.register_code, self.corrupts = 0, False
        self.registered, self.registrations = {}, 0
        self.direct_copies = self.staged_copies = 0
        self._stream = ThreadPoolExecutor(1)
        self._last = self.record()

    def enter_thread(self):
        pass

    def register(self, address, size):
        assert address not in self.registered
        if not self.register_code:
            self.registered[address] = size
            self.registrations += 1
        return self.register_code

    def unregister(self, address):
        with open("/proc/self/maps") as maps:
            assert any(line.startswith(f"{address:x}-") for line in maps), "unmapped too early"
        del self.registered[address]
        return 0

    def is_registered(self, address):
        return any(0 <= address - start < size for start, size in self.registered.items())

    def pinned_copy(self, tensor):
        return tensor.clone()

    def start_copy(self, tensor):
        direct = self.is_registered(tensor.data_ptr())
        self.direct_copies += direct
        self.staged_copies += not direct
        target = torch.zeros_like(tensor)
        source = tensor
        if direct:
            # Like a DMA engine, it knows an address, and holds nothing that would keep the lease.
            storage = tensor.untyped_storage()
            window = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
            source = torch.frombuffer(window, dtype=tensor.dtype).as_strided(
                tensor.shape, tensor.stride(), tensor.storage_offset()
            )
        self._stream.submit(self._copy, target, source, direct and self.corrupts)
        return target.as_subclass(OnDevice)

    def _copy(self, target, source, corrupt):
        time.sleep(self.delay)
        if not corrupt:
            target.copy_(source)

    def record(self):
        return Event(self._stream.submit(int))

    def read_back(self, tensor):
        self.record().synchronize()
        return tensor.as_subclass(torch.Tensor)

    def hand_over(self, event, tensors):
        self._last = event  # the caller is not held up: only its stream waits

    def synchronize(self):
        """What reading a device tensor would do on the trainer's stream."""
        self._last.synchronize()

    def move_object(self, value):
        return ("moved", value)
