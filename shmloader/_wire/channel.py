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

_HEADER = struct.Struct("=QQ")  # the sizes of the pickle and of the raw body after it
_READ_BYTES = 1 << 16
_ANCILLARY_BYTES = socket.CMSG_SPACE(16 * 4)
_SEND_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)
_RECEIVE_FLAGS = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_TRUNCATED = int(socket.MSG_CTRUNC)

Frame = tuple[tuple[Any, ...], bytearray | None]


class Channel:
    """Messages arrive whole and in order. A descriptor arrives no later than its message."""

    def __init__(self, end: socket.socket, *, blocking: bool) -> None:
        end.setblocking(blocking)
        self.socket = end
        self.outbox: deque[bytes | memoryview] = deque()
        self._inbox = bytearray()
        self._fds: deque[int | None] = deque()
        self._partial: Frame | None = None  # a message whose body is still arriving
        self._missing = memoryview(b"")

    def send(self, message: tuple[Any, ...], body: Any = b"", fd: int | None = None) -> None:
        """Queue a message and send what fits. A descriptor needs a blocking end."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        data = _HEADER.pack(len(data), len(body)) + data
        if fd is not None:
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [fd]))
            data = data[self.socket.sendmsg([data], [rights], _SEND_FLAGS) :]
        elif not self.outbox and not len(body):
            try:
                data = data[self.socket.send(data, _SEND_FLAGS) :]
                if not data:
                    return
            except BlockingIOError:
                pass
        if data:
            self.outbox.append(data)
        if len(body):
            self.outbox.append(memoryview(body))
        self.flush()

    def flush(self) -> None:
        outbox = self.outbox
        while outbox:
            try:
                sent = self.socket.send(outbox[0], _SEND_FLAGS)
            except BlockingIOError:
                return
            if sent == len(outbox[0]):
                outbox.popleft()
            else:
                outbox[0] = memoryview(outbox[0])[sent:]

    def receive(self) -> list[Frame]:
        """Read once, and return the messages that this completes.

        Raises EOFError if the other end is gone, and BlockingIOError if there is nothing to read.
        """
        try:
            return self._receive_body() if self._partial else self._receive_messages()
        except ConnectionResetError:
            raise EOFError from None

    def has_message(self) -> bool:
        """Whether `receive` would find something, or the end, at once."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(0))

    def take_fd(self) -> int:
        """The oldest descriptor received, which the caller closes."""
        fd = self._fds.popleft()
        if fd is None:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return fd

    def close(self) -> None:
        self.socket.close()
        self.outbox.clear()
        while self._fds:
            if (fd := self._fds.pop()) is not None:
                os.close(fd)

    def _receive_messages(self) -> list[Frame]:
        data, ancillary, flags, _ = self.socket.recvmsg(
            _READ_BYTES, _ANCILLARY_BYTES, _RECEIVE_FLAGS
        )
        for _, _, rights in ancillary:
            self._fds.extend(array.array("i", rights))
        if flags & _TRUNCATED:
            self._fds.append(None)  # the kernel dropped it, for want of a free number
        if not data:
            raise EOFError
        inbox = self._inbox
        if not inbox and len(data) > _HEADER.size:
            size, body_size = _HEADER.unpack_from(data)
            if len(data) == _HEADER.size + size and not body_size:
                return [(pickle.loads(data[_HEADER.size :]), None)]
        inbox += data
        frames: list[Frame] = []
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
        return frames

    def _receive_body(self) -> list[Frame]:
        count = self.socket.recv_into(self._missing)
        if not count:
            raise EOFError
        self._missing = self._missing[count:]
        if self._missing or not self._partial:
            return []
        frame, self._partial, self._missing = self._partial, None, memoryview(b"")
        return [frame]
