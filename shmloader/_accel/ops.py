"""An op is a fast path that runs only while its guard holds and its self-check has passed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from shmloader._accel import costs, libraries, preparation
from shmloader._accel.compare import Comparison, by_result, is_handed_back, report
from shmloader._accel.fast_paths import Reason, declined, ran
from shmloader._accel.forking import delaying_forks
from shmloader._accel.guards import Guard, find, find_own
from shmloader._accel.hooks import Function, Hook, hook_for
from shmloader._accel.libraries import log
from shmloader._accel.thread import current, stock_libraries
from shmloader._accel.watch import watch

Examples = Callable[[], Iterable[Sequence[Any]]]  # makes the arguments of some calls
_F = TypeVar("_F", bound=Function)

OPS: list[Op] = []

DIFFERS = Reason("the installed library gives another result")
CRASHED = Reason("its self-check crashed")
PATCHED = Reason("a function that it would skip has been replaced or is missing")
ARGUMENTS = Reason("its settings have no native form")
INEXACT = Reason('it cannot be exact, so it needs native="close"')


class Op:
    """`name` is the step under which it is counted.

    `check()` says whether it agrees with the installed library. It runs at first use, and again if
    the guard then reaches other functions. It gets the libraries' own functions, and must draw from
    no global generator.

    An op that is made only on demand has `made_by`: the path of a function that gives it in any
    process, or None, and that function's arguments.
    """

    def __init__(
        self,
        name: str,
        check: Callable[[], bool],
        guard: Guard | None = None,
        made_by: tuple[str | bool, ...] = (),
    ) -> None:
        self.name, self._check, self._guard = name, check, guard or Guard()
        self.made_by = made_by or (f"{__name__}:_declared", name, *self._guard.paths[:1])
        self.forget()
        OPS.append(self)

    def forget(self) -> None:
        """Check again at the next use."""
        self._cleared = -1  # the generation of the watched names in which it was last usable
        self._checked_with: list[Any] | None = None
        self._outcome: Reason | None = None

    def usable(self) -> bool:
        """If not, that is counted with its reason."""
        if self._cleared == watch.generation and current.on:
            return True
        generation = watch.generation
        if (reason := self.refusal()) is None:
            self._cleared = generation
        elif not current.checking:
            declined(self.name, reason)
        return reason is None

    def refusal(self) -> Reason | None:
        if not self._guard.holds():
            return PATCHED
        if self._checked_with is not (functions := self._guard.functions):
            if self._checked_with != functions:
                self._outcome = self_check(self.name, self._check)
                if self._outcome is None:
                    preparation.note(_accept, self._guard.digest(), *self.made_by)
            self._checked_with = functions
        return self._outcome

    def accept(self, digest: str) -> None:
        """Its self-check has passed in a worker, where the guard had that digest."""
        is_unchecked = self._checked_with is None
        if self._guard.holds() and is_unchecked and self._guard.digest() == digest:
            self._checked_with = self._guard.functions

    def count(self) -> None:
        if not current.checking:
            ran(self.name)


def _declared(*name: str) -> Op | None:
    return next((op for op in OPS if op.made_by[1:] == name), None)


def _accept(digest: str, maker: str, *arguments: str | bool) -> None:
    if op := (make := find(maker)) and make(*arguments):
        op.accept(digest)


def self_check(name: str, check: Callable[[], bool]) -> Reason | None:
    """The outcome is one of three: None for equal results, DIFFERS or CRASHED."""
    was_checking, current.checking = current.checking, True
    try:
        with stock_libraries(), delaying_forks():
            return None if check() else DIFFERS
    except MemoryError:
        raise
    except Exception:  # a library that has changed can fail in any way
        log.info("The self-check of %s crashed.", name, exc_info=True)
        return CRASHED
    finally:
        current.checking = was_checking


class _Replacement(NamedTuple):
    path: str
    name: str
    fast: Function
    examples: Examples
    compare: Comparison
    guard: Guard
    counted: bool


class Adapter:
    """The functions of one library that are replaced during a fetch.

    Args:
        classes: paths of the classes whose methods the library's functions call, for all guards.
        leads_to: for all guards; see `Guard`.
        unless: runs before each replacement, and may hand the call back as that does, or give None.
    """

    def __init__(
        self,
        *classes: str,
        leads_to: Callable[[Any], Iterable[Any]] | None = None,
        unless: Callable[[], Any] | None = None,
    ) -> None:
        self._classes, self._leads_to, self._unless = classes, leads_to, unless
        self._waiting: list[_Replacement] = []
        self._hooks: list[Hook] = []
        self._ops: list[Op] = []

    def replaces(
        self,
        path: str,
        name: str,
        examples: Examples,
        *,
        compare: Comparison = by_result(),  # noqa: B008
        skips: Sequence[str] = (),
        counted: bool = True,
    ) -> Callable[[_F], _F]:
        """Register the decorated function in place of the one at `path`, such as "cv2:imread".

        It has the same parameters. It takes only exact types and plainly valid values. Before it
        has any effect, it may hand the call back by returning a `Reason`, which is counted, or
        NotImplemented if there is nothing to gain.

        Args:
            name: the step under which it is counted.
            examples: for the self-check, which needs at least one call to be taken.
            compare: how to run both, for the self-check and for native="verify".
            skips: paths for its guard, beyond what the replaced function's code names.
        """

        def register(fast: _F) -> _F:
            guard = Guard(path, *self._classes, *skips, leads_to=self._leads_to)
            self._waiting.append(_Replacement(path, name, fast, examples, compare, guard, counted))
            return fast

        return register

    def hooks(self) -> list[Hook]:
        """A function that is missing or is the user's gets no hook, until it is back."""
        for entry in list(self._waiting):
            if (stock := find_own(entry.path)) is not None:
                hook = hook_for(stock, entry.path)
                op = Op(entry.name, partial(_agrees, entry, hook.stock), entry.guard)
                hook.replace(_dispatcher(op, entry, hook.stock, self._unless))
                self._ops.append(op)
                self._hooks = [*self._hooks, hook]
                self._waiting = [other for other in self._waiting if other is not entry]
        return self._hooks

    def agrees(self, name: str) -> bool:
        """Whether the ops of that name may run, for another that shares their arithmetic."""
        self.hooks()
        refusals = [op.refusal() for op in self._ops if op.name == name]
        return bool(refusals) and not any(refusals)


def _dispatcher(
    op: Op, entry: _Replacement, stock: Function, unless: Callable[[], Any] | None
) -> Function:
    fast, counted = entry.fast, entry.counted

    def dispatch(*arguments: Any, **options: Any) -> Any:
        if not current.on or libraries.compiler.is_running():
            return stock(*arguments, **options)
        result = unless() if unless else None
        if result is None and op.usable():
            if current.verifying:
                result, detail = entry.compare(stock, fast, *arguments, **options)
                report(op.name, detail)
            else:
                result = fast(*arguments, **options)
            if result is not NotImplemented and type(result) is not Reason:
                if counted:
                    ran(op.name)
                costs.save(-costs.CALL)
                return result
            costs.save(-costs.HANDING_BACK)
        if type(result) is Reason:
            declined(op.name, result)
        return stock(*arguments, **options)

    return dispatch


def _agrees(entry: _Replacement, stock: Function) -> bool:
    # A newer library may have added a parameter.
    if type(stock) is FunctionType and _parameters(stock) != _parameters(entry.fast):
        return False
    taken = False
    for arguments in entry.examples():
        result, detail = entry.compare(stock, entry.fast, *arguments)
        if detail:
            log.info("%s is off: %s.", entry.name, detail)
            return False
        taken = taken or not is_handed_back(result)
    return taken


def _parameters(function: Function) -> Any:
    return inspect.getargs(function.__code__)  # much faster than inspect.signature
