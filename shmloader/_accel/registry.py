"""The fast operations, each of which proves itself against the installed library at first use."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from shmloader._accel.fast_paths import Reason, declined, ran
from shmloader._accel.patches import ClassPatch, ItemPatch, MethodSwitch, ModulePatch, PatchSet
from shmloader._accel.thread import current

Function = Callable[..., Any]
Check = Callable[[Function, Function], bool]  # of the library's function and its replacement
_F = TypeVar("_F", bound=Function)

OPS: list[Op] = []
_STOCK: dict[Function, Function] = {}  # for each replacement
_CALL_MICROSECONDS, _HANDED_BACK_MICROSECONDS = 10, 1.5


DIFFERS = Reason("the installed library gives another result")
MODE = Reason("the image is neither RGB nor grey")
ARGUMENTS = Reason("its settings have no native form")
JPEG = Reason("only Pillow decodes this JPEG")
INEXACT = Reason('it cannot be exact, so it needs native="close"')
INTERCEPTED = Reason("a global torch hook or mode is active")


class Op:
    """A fast operation. `check` says whether it agrees with the installed library.

    The check runs once in a process, with the library's own functions, and draws from no global
    generator. `name` is the step under which it is counted.
    """

    def __init__(self, name: str, check: Callable[[], bool]) -> None:
        self.name, self._check = name, check
        self._agrees: bool | None = None
        OPS.append(self)

    def usable(self) -> bool:
        if self._agrees:
            return True
        if self._agrees is None:
            self._agrees = self._run_check()
        if not self._agrees:
            declined(self.name, DIFFERS)
        return self._agrees

    def count(self) -> None:
        if not current.checking:
            ran(self.name)

    def _run_check(self) -> bool:
        was_checking, current.checking = current.checking, True
        try:
            with stock_libraries():
                return self._check()
        except MemoryError:
            raise
        except Exception:  # a library that has changed can fail in any way
            logging.getLogger("shmloader").info("%s is off", self.name, exc_info=True)
            return False
        finally:
            current.checking = was_checking


def save(microseconds: float) -> None:
    """Add to the estimate by which a scope decides whether it is worth its own cost."""
    if (visit := current.visit) is not None and not current.checking:
        visit.saved += microseconds


@contextlib.contextmanager
def stock_libraries() -> Iterator[None]:
    """Give this thread the libraries' own functions."""
    was_on, current.on = current.on, False
    try:
        yield
    finally:
        current.on = was_on


class Replacements:
    """The functions of one library that are replaced during a fetch.

    A replacement takes the function's arguments. Before it has any effect, it may hand the call
    back by returning a `Reason`, which is counted, or NotImplemented if there is nothing to gain.
    A function that the user has already replaced is left as it is.
    """

    def __init__(self) -> None:
        self.patches = PatchSet()
        self._modules: dict[ModuleType, ModulePatch] = {}

    def of(
        self, owner: Any, key: Any, name: str, check: Check, *, counted: bool = True
    ) -> Callable[[_F], _F]:
        """Register the decorated function for `key` of a class, a module or a dict."""

        def register(fast: _F) -> _F:
            stock: Any = owner.get(key) if isinstance(owner, dict) else getattr(owner, key, None)
            stock = _STOCK.get(stock, stock)  # a module imported during a fetch may hold ours
            if is_library_code(stock):
                op = Op(name, lambda: _same_parameters(stock, fast) and check(stock, fast))
                self._patch(owner, key, stock, _dispatcher(op, stock, fast, counted))
            return fast

        return register

    def _patch(self, owner: Any, key: Any, stock: Function, dispatch: Function) -> None:
        if isinstance(owner, dict):
            self.patches.add(ItemPatch(owner, key, dispatch))
        elif isinstance(owner, type):
            self.patches.add(ClassPatch(owner, key, MethodSwitch(stock, dispatch)))
        else:
            if owner not in self._modules:
                self._modules[owner] = ModulePatch(owner)
                self.patches.add(self._modules[owner])
            self._modules[owner].switch(key, stock, dispatch)


def _dispatcher(op: Op, stock: Function, fast: Function, counted: bool) -> Function:
    @functools.wraps(stock)
    def dispatch(*arguments: Any, **options: Any) -> Any:
        if current.on and op.usable():
            result = fast(*arguments, **options)
            if type(result) is Reason:
                declined(op.name, result)
            elif result is not NotImplemented:
                if counted:
                    op.count()
                save(-_CALL_MICROSECONDS)
                return result
            save(-_HANDED_BACK_MICROSECONDS)
        return stock(*arguments, **options)

    vars(dispatch)["__prepare_scriptable__"] = lambda: stock  # what torch.jit compiles instead
    _STOCK[dispatch] = stock
    return dispatch


def is_library_code(function: Any) -> bool:
    """Whether it is not the user's. A wrapper copies a function's names, but not its globals."""
    function = _STOCK.get(function, function)
    if not isinstance(function, FunctionType):
        return False
    module = sys.modules.get(function.__module__)
    in_library = function.__module__.startswith(("PIL.", "torch.", "torchvision.", "timm."))
    return in_library and module is not None and function.__globals__ is vars(module)


def _same_parameters(stock: Function, fast: Function) -> bool:
    """A newer library may have added one."""
    theirs, ours = (
        inspect.getargs(function.__code__)  # much faster than inspect.signature
        for function in (stock, fast)
    )
    return theirs == ours
