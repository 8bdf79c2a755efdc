"""How a `SharedList` stores its items. It lives in memory only, so it needs no version.

Records stand end to end, followed by an int64 offset for each and then their count. A record of
built-in values is one pickle. Any other is a tag, its arrays' place and layout, then the arrays.
"""

from __future__ import annotations

import array
import functools
import io
import mmap
import pickle
from typing import Any, NoReturn

import numpy as np

from shmloader import _core
from shmloader._fetch.framework import Framework
from shmloader._frameworks import active_framework, torch_framework
from shmloader._transport.codec import Codec
from shmloader._transport.memory.shared import SharedBytes, SharedWriter

_TAG = b"\0"  # no pickle starts with it
# From here on, mapping an item's arrays copy-on-write is cheaper than copying them.
_MAP_FROM_BYTES = 256 * 1024
# Well under the default vm.max_map_count of 65,530; items beyond it are copied.
_MAX_MAPPINGS = 8192

Record = tuple[bytes, Any]  # the head, and the bytes of its arrays or None


class _NotPlain(Exception):
    pass


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> NoReturn:
        raise _NotPlain


class Encoder:
    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._plain = _PlainPickler(self._file, pickle.HIGHEST_PROTOCOL)
        framework = active_framework()
        self._codec = framework.codec(by_value=True)
        self._with_torch = type(framework) is not Framework

    def encode(self, item: Any, name: str) -> Record:
        self._file.seek(0)
        self._file.truncate()
        self._plain.clear_memo()
        try:
            self._plain.dump(item)
            return self._file.getvalue(), None
        except (_NotPlain, RecursionError):
            layout, arrays = self._codec.dumps(item, name)
        return _TAG + pickle.dumps((layout, len(arrays), self._with_torch)), np.frombuffer(
            arrays, np.uint8
        )


class Builder:
    def __init__(self, writer: SharedWriter, length: int = 0) -> None:
        self._writer = writer
        self._offsets = array.array("q", bytes(8 * length))

    def add(self, record: Record, index: int | None = None) -> None:
        writer, (head, arrays) = self._writer, record
        if index is None:
            self._offsets.append(writer.size)
        else:
            self._offsets[index] = writer.size
        if arrays is None:
            writer.write(head)
        else:
            writer.write(head[:1] + len(head).to_bytes(8, "little") + head[1:])
            writer.align(_alignment(len(arrays)))
            writer.write(arrays)

    def finish(self) -> SharedBytes:
        self._offsets.append(len(self._offsets))
        self._writer.align(8)
        self._writer.write(self._offsets)
        return self._writer.finish()


def offsets_of(data: SharedBytes) -> memoryview:
    count = data.view[-8:].cast("q")[0]
    return data.view[-8 * (count + 1) : -8].cast("q")


def read(data: SharedBytes, offset: int) -> Any:
    view = data.view
    if view[offset] != _TAG[0]:
        return pickle.loads(view[offset:])
    layout, size, with_torch = pickle.loads(view[offset + 9 :])
    start = offset + 8 + int.from_bytes(view[offset + 1 : offset + 9], "little")
    start += -start % _alignment(size)
    codec = _codec(with_torch)
    if size >= _MAP_FROM_BYTES and _core.count_mappings() < _MAX_MAPPINGS:
        # Private to this one item, so that writing to it changes nothing else.
        return codec.decode(layout, _core.Mapping(data.fd, size, "copy", start), lease=True)
    return codec.decode(layout, view[start : start + size], lease=False)


def _alignment(size: int) -> int:
    return mmap.PAGESIZE if size >= _MAP_FROM_BYTES else 16


@functools.cache
def _codec(with_torch: bool) -> Codec:
    return (torch_framework() if with_torch else Framework()).codec()
