"""Runs the real workers' `Server` inside the test's process, one message at a time, on command."""

import contextlib
import copy
import dataclasses
import os
import random
import socket

from shmloader._fetch import info, main
from shmloader._fetch.async_reader import EventLoop
from shmloader._fetch.hook import Hook
from shmloader._fetch.server import Server
from shmloader._runtime.pool.process import WorkerProcess
from shmloader._transport.channel import Channel


class _Globals:
    """What a process would have to itself, as far as the model's datasets use it."""

    def __init__(self):
        self._values = None, random.getstate()

    @contextlib.contextmanager
    def swapped_in(self):
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self):
        (worker, state), self._values = self._values, (info.current, random.getstate())
        info.current = worker
        random.setstate(state)


class SteppedProcess(WorkerProcess):
    """Sockets, slots and messages are real. Only the process is not."""

    def __init__(self, job, start):
        ours, theirs = socket.socketpair()
        self.exit_fd, self._alive = os.pipe()
        self.channel = Channel(ours, blocking=False)
        self.pid, self.marker, self.greeted, self.dead = 0, None, False, False
        self._end, self._frames = Channel(theirs, blocking=True), []
        self._own = _Globals()
        if job.iterable:  # a pass changes its dataset
            job = dataclasses.replace(job, dataset=copy.deepcopy(job.dataset))
        job = dataclasses.replace(job, hooks=tuple(Hook() for _ in job.hooks))
        with self._own.swapped_in():
            marker = main._share_marker(self._end)
            self._server = Server(job, start, self._end, marker, EventLoop())

    def step(self):
        """Handle one message, and say whether there was one."""
        while not self.dead and not self._frames and self._end.has_message():
            self._frames = self._end.receive()
        if self.dead or not self._frames:
            return False
        with self._own.swapped_in():
            self._server.handle(*self._frames.pop(0))
        return True

    def kill(self):
        if not self.dead:
            self.dead, self._server = True, None
            self._end.close()
            os.close(self._alive)

    def has_exited(self):
        return self.dead

    def exit_code(self):
        return -9

    def close(self):
        self.kill()
        self.channel.close()
        os.close(self.exit_fd)


class SteppedLauncher:
    def __init__(self, context, job):
        self.job, self.notices, self.running = job, [], []
        self.passes_slots_on = True

    def start(self, start):
        self.running.append(SteppedProcess(self.job, start))
        return self.running[-1]

    def prepare_for_late_workers(self):
        self.passes_slots_on = False

    def stop(self, processes, grace):
        for process in processes:
            self.running.remove(process)
            process.close()

    def stop_all(self, grace):
        self.stop(self.running[:], grace)
