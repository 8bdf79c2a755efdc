"""Framed messages over one end of a socket pair.

The worker's end blocks. The trainer's never does: a socket holds only some 200 KB, so blocking
sends in both directions could deadlock.
"""

from __future__ import annotations

import array
import errno
import os
import pickle
import select
import socket
import struct
from collections import deque
from typing import Any

from shmloader import _core

_HEADER = struct.Struct("=QQ")  # the sizes of the pickle and of the raw body after it
_SEND_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)

Frame = tuple[tuple[Any, ...], bytearray | None]


class Channel:
    """Messages arrive whole and in order. A descriptor arrives no later than its message.

    The end that does not block drops what it sends once the other is gone, without an error.
    """

    def __init__(self, end: socket.socket, *, blocking: bool) -> None:
        end.setblocking(blocking)
        self.socket = end
        self.outbox: deque[bytes | memoryview] = deque()
        self._blocking = blocking
        self._inbox = bytearray()
        self._fds: list[int] = []  # -1 where the kernel dropped one, for want of a free number
        self._partial: Frame | None = None  # a message whose body is still arriving
        self._missing = memoryview(b"")

    def send(self, message: tuple[Any, ...], body: Any = b"", fd: int | None = None) -> None:
        """Queue a message and send what fits. A descriptor needs a blocking end."""
        data = pickle.dumps(message, 5)
        if fd is None and not body and not self.outbox:
            # Asked each time: a garbage collection may close the socket first, and free its number.
            sent = _core.send_frame(self.socket.fileno(), data)
            if sent is None:
                return
        else:
            sent = 0
        data = _HEADER.pack(len(data), len(body)) + data
        if fd is not None:
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [fd]))
            sent = self.socket.sendmsg([data], [rights], _SEND_FLAGS)
        self.outbox.extend(memoryview(part) for part in (data[sent:], body) if len(part))
        self.flush()

    def flush(self) -> None:
        outbox = self.outbox
        while outbox:
            try:
                sent = self.socket.send(outbox[0], _SEND_FLAGS)
            except BlockingIOError:
                return
            except ConnectionError:
                if self._blocking:
                    raise
                outbox.clear()
                return
            if sent == len(outbox[0]):
                outbox.popleft()
            else:
                outbox[0] = outbox[0][sent:]

    def receive(self) -> list[Frame]:
        """Read once, and return the messages that this completes. EOFError if the end is gone."""
        if self._partial:
            return self._receive_body()
        inbox = self._inbox
        frames = _core.receive_frames(self.socket.fileno(), inbox, self._fds, pickle.loads)
        if inbox:
            self._split_inbox(frames)
        return frames

    def has_message(self) -> bool:
        """Whether `receive` would find something, or the end, at once."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(0))

    def take_fd(self) -> int:
        """The oldest descriptor received, which the caller closes."""
        fd = self._fds.pop(0)
        if fd < 0:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return fd

    def close(self) -> None:
        self.socket.close()
        self.outbox.clear()
        while self._fds:
            if (fd := self._fds.pop()) >= 0:
                os.close(fd)

    def _split_inbox(self, frames: list[Frame]) -> None:
        inbox = self._inbox
        while len(inbox) >= _HEADER.size:
            size, body_size = _HEADER.unpack_from(inbox)
            end = _HEADER.size + size
            if len(inbox) < end:
                break
            message = pickle.loads(inbox[_HEADER.size : end])
            body = None
            if body_size:
                body = bytearray(body_size)
                start = inbox[end : end + body_size]
                body[: len(start)] = start
                end += len(start)
                if len(start) < body_size:
                    self._partial, self._missing = (message, body), memoryview(body)[len(start) :]
            del inbox[:end]
            if not self._partial:
                frames.append((message, body))

    def _receive_body(self) -> list[Frame]:
        try:
            count = self.socket.recv_into(self._missing)
        except BlockingIOError:
            return []
        except ConnectionResetError:
            count = 0
        if not count:
            raise EOFError
        self._missing = self._missing[count:]
        if self._missing or not self._partial:
            return []
        frame, self._partial, self._missing = self._partial, None, memoryview(b"")
        return [frame]
