"""Progress and results on the terminal. Everything is `Text`, so no name is read as markup."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

from shmloader._diagnostics.explain.text import percent, printable
from shmloader.cli._measuring.rounds import OnProgress
from shmloader.cli._reports import columns
from shmloader.cli._results import STAGES, Results, WorkloadResult

_PIPE_WIDTH = 100


def open_console(file: TextIO) -> Console:
    return Console(file=file, width=None if file.isatty() else _PIPE_WIDTH, highlight=False)


def say(console: Console, text: str, style: str = "") -> None:
    """One paragraph, wrapped at words on a terminal and left on one line in a pipe."""
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


@contextmanager
def progress_bar(name: str) -> Iterator[OnProgress]:
    """Drawn only between measurements: a thread to refresh it would disturb them."""
    progress = Progress(
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    if not sys.stderr.isatty():
        yield lambda doing, done: None
        return
    task = progress.add_task(printable(f"{name}: preparing"), total=1)
    with progress:
        yield lambda doing, done: progress.update(
            task, description=printable(f"{name}: {doing}"), completed=done, refresh=True
        )


def print_heading(console: Console, results: Results) -> None:
    say(console, columns.setting_line(results))


def print_workload(console: Console, workload: WorkloadResult) -> None:
    console.print()
    say(console, f"{workload['name']}: {workload['description']}", "bold")
    check = workload["check"]
    say(console, check["detail"], "bold red" if check["outcome"] == "different" else "dim")
    for group in (columns.SPEED, columns.COSTS):
        console.print()
        console.print(_table(group, workload))
    console.print()
    for row in workload["rows"]:
        if row["error"]:
            say(console, f"{columns.row_name(row)} failed: {row['error']}", "red")
        if shares := row["figures"].get("worker_time"):
            stages = ", ".join(f"{stage} {percent(shares[stage])}" for stage in STAGES)
            say(console, f"{columns.row_name(row)}: {stages}", "dim")
    for line in workload.get("explanation", ()):
        say(console, line)
    for sentence in columns.comparisons(workload["rows"]) + workload["advice"]:
        say(console, sentence)


def print_legend(console: Console, results: Results) -> None:
    console.print()
    for line in columns.legend(results):
        say(console, line, "dim")


def _table(group: tuple[columns.Column, ...], workload: WorkloadResult) -> Table:
    titles, body = columns.table(group, workload["rows"])
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, header_style="dim")
    table.add_column("loader", no_wrap=True)
    table.add_column("workers", justify="right")
    for title in titles:
        table.add_column(title, justify="right", overflow="fold")
    for row, cells in body:
        style = "bold green" if columns.is_recommended(row, workload) else ""
        table.add_row(*map(Text, [row["loader"], str(row["workers"]), *cells]), style=style)
    return table
