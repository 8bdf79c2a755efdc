"""`shmloader bench`, from its arguments to its exit status."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from shmloader._transport.memory.machine import usable_cores
from shmloader.cli._arguments import BUILT_IN
from shmloader.cli._errors import CommandError, one_line, until_interrupted
from shmloader.cli._measuring.built_in import built_in_workload
from shmloader.cli._measuring.isolate import MeasurementError, isolated
from shmloader.cli._measuring.machine import describe_machine, has_torch
from shmloader.cli._measuring.measure import SHORT_EPOCH_BATCHES
from shmloader.cli._measuring.rounds import run_workload
from shmloader.cli._measuring.target import check_target, target_workload
from shmloader.cli._measuring.workload import loader_class
from shmloader.cli._reports import terminal
from shmloader.cli._reports.html import render_report
from shmloader.cli._results import OURS, VERSION, Results, Settings, WorkloadResult

_BUILT_IN_WORKERS = 2
_MOST_WORKERS_SWEPT = 32


def run(arguments: Namespace) -> int:
    return until_interrupted(lambda: bench(arguments))


def bench(arguments: Namespace) -> int:
    if arguments.target is not None:
        check_target(arguments.target)
    if arguments.report:
        _check_writable(arguments.report)
    settings = Settings(
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        step_ms=arguments.step_ms,
        short_epoch_batches=SHORT_EPOCH_BATCHES,
    )
    results = Results(version=VERSION, machine=describe_machine(), settings=settings, workloads=[])
    names = arguments.workloads or BUILT_IN if arguments.target is None else [arguments.target]
    with _stdout_for_results_alone() as stdout:
        console = terminal.open_console(stdout)
        console.quiet = arguments.json
        for name in names:
            workload = _run(name, arguments, settings)
            if not results["workloads"]:
                terminal.print_heading(console, results)
            results["workloads"].append(workload)
            terminal.print_workload(console, workload)
        terminal.print_legend(console, results)
        if arguments.json:
            print(json.dumps(results, indent=2), file=stdout)
    if arguments.report:
        try:
            arguments.report.write_text(render_report(results), encoding="utf-8")
        except OSError as error:
            raise CommandError(f"cannot write {arguments.report}: {error.strerror}") from None
    return int(any(map(_shmloader_failed, results["workloads"])))


def worker_counts(cores: int, current: int | None) -> list[int]:
    """Powers of two, all the cores, and what the user's loader has now."""
    most = min(cores, _MOST_WORKERS_SWEPT)
    return sorted({*(2**power for power in range(most.bit_length())), most, current or most})


def _run(name: str, arguments: Namespace, settings: Settings) -> WorkloadResult:
    with TemporaryDirectory(prefix="shmloader-") as scratch, terminal.progress_bar(name) as show:
        try:
            loader_class("shmloader", has_torch())  # imported once, and off the clock
        except Exception as error:
            raise CommandError(f"cannot import the loaders: {one_line(error)}") from None

        def build_and_run() -> WorkloadResult:
            with _no_openmp_threads():
                if arguments.target is None:
                    workload = built_in_workload(name, arguments.batch_size, Path(scratch))
                    counts = [_BUILT_IN_WORKERS]
                else:
                    workload = target_workload(name, arguments.batch_size)
                    counts = worker_counts(usable_cores(), workload.current_workers)
            return run_workload(workload, arguments.workers or counts, settings, show)

        try:
            return isolated(build_and_run)  # or one workload's heap would burden the next
        except MeasurementError as error:
            raise CommandError(f"cannot load {name}: {error}") from None


@contextmanager
def _no_openmp_threads() -> Iterator[None]:
    if not has_torch():
        yield
        return
    from shmloader.torch import _bench as torch_bench

    torch_bench.use_one_thread()
    yield
    torch_bench.stay_on_one_thread_if_overridden()


@contextmanager
def _stdout_for_results_alone() -> Iterator[TextIO]:
    """Send what the user's code prints, from any process or library, to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as results:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield results
        finally:
            sys.stdout.flush()
            os.dup2(results.fileno(), 1)


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise CommandError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise CommandError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise CommandError(f"cannot write {path}: permission denied")


def _shmloader_failed(workload: WorkloadResult) -> bool:
    ours = [row for row in workload["rows"] if row["loader"] in OURS]
    broke = any(row["error"] and row["workers"] for row in ours)
    return broke or workload["check"]["outcome"] == "different"
