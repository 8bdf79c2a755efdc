"""Runs the real command in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
QUICK = ("--rounds", "1", "--seconds", "0.01")
STORED = Path(__file__).with_name("results_v1.json")


def command_line(*arguments, hide=()):
    """`hide` names packages that are to look as if they were not installed."""
    start = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({list(hide)})); "
        "runpy.run_module('shmloader', run_name='__main__')"
    )
    return [sys.executable, "-c", start, *map(str, arguments)]


def shmloader(*arguments, hide=("torch",), prefix=(), **options):
    return subprocess.run(
        [*prefix, *command_line(*arguments, hide=hide)],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=170,
        **options,
    )


def bench_json(*arguments, status=0, **options):
    done = shmloader("bench", "--json", *QUICK, *arguments, **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def rows_of(workload):
    return {(row["loader"], row["workers"]): row for row in workload["rows"]}


def stored_results():
    return json.loads(STORED.read_text())
