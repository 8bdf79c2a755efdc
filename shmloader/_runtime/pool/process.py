"""One worker process as the trainer sees it: its sockets, its marker and its stack."""

from __future__ import annotations

import contextlib
import socket
from typing import Any

from shmloader._fetch.main import STACK_SIGNAL
from shmloader._runtime.pool.child import Child, is_ready
from shmloader._transport import messages
from shmloader._transport.channel import Channel

_STACK_SECONDS = 1.0


class WorkerProcess(Child):
    """Talking to it never blocks, and is no error once it is dead: `exit_fd` reports that."""

    def __init__(self, process: Any, end: socket.socket, stacks: socket.socket) -> None:
        super().__init__(process)
        self.channel = Channel(end, blocking=False)
        self.marker: memoryview | None = None
        self.greeted = False
        self._stacks = stacks
        stacks.setblocking(False)

    def stack(self) -> str:
        """Where the worker is now. The handler is C, so it answers even if the GIL is held."""
        self.written_stack()
        if self.greeted and not self.has_exited():
            self.signal(STACK_SIGNAL)
            is_ready(self._stacks.fileno(), _STACK_SECONDS)
        return self.written_stack(quiet_seconds=0.05)

    def written_stack(self, quiet_seconds: float = 0) -> str:
        """What the worker's fault handler has written: after a crash, its last stack."""
        text, source = b"", self._stacks
        with contextlib.suppress(OSError):
            while is_ready(source.fileno(), quiet_seconds) and (piece := source.recv(1 << 16)):
                text += piece
        return text.decode(errors="replace").partition("\nExtension modules:")[0].strip()

    def ask_to_stop(self) -> None:
        """An idle worker reads the message; a busy one fails to send its reply."""
        with contextlib.suppress(OSError):
            self.channel.send((messages.STOP,))
            self.channel.socket.shutdown(
                socket.SHUT_RDWR if self.channel.outbox else socket.SHUT_RD
            )

    def disown(self) -> None:
        self.marker = None
        self.channel.close()
        self._stacks.close()
        super().disown()
