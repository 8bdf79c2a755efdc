"""Makes the plan of a batch, by running the dataset's code once on stand-ins."""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from shmloader._accel import costs
from shmloader._accel.fast_paths import Reason
from shmloader._batched import python
from shmloader._batched.column import cast, derived, described, of_array
from shmloader._batched.numbers import Numbers
from shmloader._batched.program import Program, refuse, site_among, tracing
from shmloader._batched.result import Result
from shmloader._batched.runtime import Maker, Unprovable
from shmloader._batched.values import inner, lift, outer
from shmloader._fetch.readers import Declined, Indices, Part, load_batched_adapters

python.load()


class Plan(NamedTuple):
    # Gives None if the dataset is no longer as it was traced.
    run: Callable[[Any, Indices, Maker], Any]
    sites: list[str]  # by the number of a line of `run`, the line of the user's that it stands for
    index_type: Any  # these two are as in the `Part` that it was traced on
    for_batches: bool
    fewest_rows: float  # from which it is faster
    fewest_rows_to_split: float | None  # None if the samples could be told from the real ones

    def reason_for(self, error: Exception) -> Reason:
        """Why a batch was declined, given what `run` raised."""
        lines = traceback.walk_tb(error.__traceback__)
        line = next(line for frame, line in lines if frame.f_code is self.run.__code__)
        return _reason(self.sites[line], error)


def trace(part: Part) -> Plan:
    """Raises `Declined`. Nothing that the dataset's code does has any effect."""
    load_batched_adapters()
    program = tracing.program = Program()
    tracing.outermost = sys._getframe()
    try:
        return _trace(part, program)
    except MemoryError:
        raise
    except Exception as error:  # if it is the user's own, the sample will raise it
        raise Declined(_reason(_site_of(error) or program.site, error)) from None
    finally:
        del tracing.program, tracing.outermost


def _site_of(error: Exception) -> str | None:
    """Apart, because a frame that lists itself would keep its callers' batch until a collection."""
    lines = [*traceback.walk_tb(error.__traceback__)][::-1]
    inside = error.args[1] if isinstance(error, Unprovable) and error.args[1:] else None
    return site_among(lines, inside)


def _trace(part: Part, program: Program) -> Plan:
    assert part.index_type is not None
    first = part.index_type(part.indices[0])
    column = cast(of_array("index", 0, varies=True), described(first).dtype)
    index = outer(Numbers(derived(column, first, None)._replace(memory=None)))
    dataset = inner(lift("dataset", part.dataset))
    sample = dataset.sample_of_batch(index) if part.asked_for_batches else dataset.index(index)
    result = Result(outer(sample))
    if program.compares_to_booleans and program.has_booleans:
        refuse("it compares identities with `is`")
    for check in list(program.pending.values()):
        check()
    run, sites = program.compile(result.expression)
    stacking = costs.ROW_STACKED * result.arrays
    fewest = _rows_to_pay(
        program.cost - costs.COLLATED_LEAF * result.leaves, program.saved + stacking
    )
    to_split = _rows_to_pay(program.cost, program.saved - costs.ROW_COPY * result.arrays)
    limits = fewest, to_split if result.can_split else None
    return Plan(run, sites, part.index_type, part.asked_for_batches, *limits)


def _rows_to_pay(cost: float, saved: float) -> float:
    return cost / saved if saved > 0 else math.inf


def _reason(site: str, error: Exception) -> Reason:
    if isinstance(error, Unprovable | Declined):
        cause = str(error.args[0])
    elif isinstance(error, FloatingPointError):
        cause = "a result overflows or is not a number"
    else:
        cause = f"it raises {type(error).__name__}"
    return Reason(f"{site}: {cause}" if site else cause)
