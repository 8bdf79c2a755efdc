"""The socket between the trainer and a worker."""

import contextlib
import os
import socket

import pytest

from shmloader._transport.channel import Channel


def test_nothing_is_sent_to_whatever_gets_a_closed_sockets_number():
    ours, workers = socket.socketpair()
    users, users_peer = socket.socketpair()
    channel, number = Channel(ours, blocking=False), ours.fileno()
    ours.close()  # as a garbage collection may, before it finalizes the pool
    with workers, users, users_peer, socket.socket(fileno=os.dup2(users.fileno(), number)):
        with contextlib.suppress(OSError):
            channel.send(("stop",))
        with pytest.raises(BlockingIOError):
            users_peer.recv(1, socket.MSG_DONTWAIT)
