"""The command line's grammar."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from shmloader import __version__
from shmloader._diagnostics.explain.text import printable
from shmloader._options import Options

BUILT_IN = ("large", "small", "tokens", "images")


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, without the usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


class _Command(NamedTuple):
    """A command's help, its options, and the module of `_commands` whose `run` carries it out."""

    summary: str
    description: str
    add_arguments: Callable[[argparse.ArgumentParser], None] = lambda parser: None


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="shmloader", description="Speed up, measure and check data loading.")
    parser.add_argument("--version", action="version", version=f"shmloader {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (summary, description, add_arguments) in _COMMANDS.items():
        add_arguments(
            commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        )
    arguments = parser.parse_args(argv)
    if arguments.command == "bench" and arguments.target is not None and arguments.workloads:
        commands.choices["bench"].error("give a target or --workloads, not both")
    return arguments


def _add_bench_arguments(bench: argparse.ArgumentParser) -> None:
    add = bench.add_argument
    add(
        "target",
        nargs="?",
        help="an image folder, or module:callable that returns a dataset or a DataLoader "
        "(default: the built-in workloads)",
    )
    add(
        "--workloads",
        type=_workloads,
        metavar="NAME,...",
        help=f"the built-in workloads to run (default: {','.join(BUILT_IN)})",
    )
    add(
        "--workers",
        type=_counts,
        metavar="N,...",
        help="worker counts to try (default: 1, 2, 4... up to the usable cores; "
        "2 for the built-in workloads)",
    )
    add("--batch-size", type=_count, metavar="N", help="(default: the loader's own, or 32)")
    add(
        "--step-ms",
        type=_positive,
        default=0.0,
        metavar="MS",
        help="pause after each batch, as for a training step, and report the wait for data",
    )
    add("--rounds", type=_count, default=3, metavar="N", help="interleaved rounds (default: 3)")
    add(
        "--seconds",
        type=_positive,
        default=0.4,
        metavar="S",
        help="the length to aim for in each timed epoch (default: 0.4)",
    )
    add("--json", action="store_true", help="print the results as JSON instead of tables")
    add("--report", type=Path, metavar="FILE", help="also write a page of charts, in HTML")


def _add_run_arguments(run: argparse.ArgumentParser) -> None:
    run.usage = "shmloader run [OPTION ...] (SCRIPT | -m MODULE | COMMAND) [ARGUMENT ...]"
    add = run.add_argument
    add(
        "--native",
        choices=("true", "false", "close", "verify"),
        type=str.lower,
        help="the loaders' native; verify compares each fast path with the library's own code",
    )
    add(
        "--cache",
        type=_cache,
        metavar="SIZE",
        help="decode each image once, and keep up to SIZE for each loader: auto, or such as 8GiB",
    )
    add("--trace", type=Path, metavar="FILE", help="write a timeline that Perfetto opens")
    add("-m", dest="module", action="store_true", help="run a module, as python -m does")
    add("program", nargs=argparse.REMAINDER, help="what to run, and its own arguments")


def _cache(text: str) -> str:
    try:
        Options(cache=text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected auto, a number of bytes or a size such as 8GiB, not {text!r}"
        ) from None
    return text


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)


def _counts(text: str) -> list[int]:
    """Zero is accepted and dropped, since loading without workers is always measured."""
    counts = sorted({_count(part) for part in text.split(",") if part.strip() != "0"})
    if not counts:
        raise argparse.ArgumentTypeError("0 is always measured; name a count to compare it with")
    return counts


def _positive(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return value


def _workloads(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in BUILT_IN:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(BUILT_IN)}")
    return names


_COMMANDS = {
    "run": _Command(
        "run a training script with every torch loader on shmloader",
        "Run a script, unedited, with every torch DataLoader on shmloader. At exit, print how long "
        "training waited for each loader, and what to change.",
        _add_run_arguments,
    ),
    "bench": _Command(
        "compare shmloader with torch's DataLoader and recommend settings",
        "Check that shmloader and torch's DataLoader give the same batches, time them side by "
        "side, and recommend settings.",
        _add_bench_arguments,
    ),
    "doctor": _Command(
        "check this machine's limits and run a self-test",
        "Check this machine's limits, run a self-test, and say how to mend problems.",
    ),
}
