"""Sends the calls of a library's function to other code, for as long as some thread needs that.

A function written in Python stays the same object and gets other code. So every name and container
that holds it is covered, and it pickles and compares as ever. A function written in C cannot be
changed, so a stand-in takes its place under each global name that holds it.
"""

from __future__ import annotations

import copyreg
import inspect
import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from shmloader import _core

Function = Callable[..., Any]

_TABLE_NAME = "__shmloader_hooks__"  # the global through which a function's new code finds its hook
_hooks: dict[int, Hook] = {}  # by the id of the function, which the hook keeps alive
lock = threading.RLock()  # for all that the threads' fetches share


def _renew_lock() -> None:
    global lock
    lock = threading.RLock()


# Another thread may hold it at the moment of a fork.
os.register_at_fork(after_in_child=_renew_lock)


class Hook:
    """While it is installed, all threads' calls go to `call`.

    That is `run`, or something that ends in it. At first `run` is `stock`, the library's own code.
    """

    def __init__(self, function: Any, stock: Function) -> None:
        self.function = function
        self.users: set[object] = set()  # not a count, which a KeyboardInterrupt could leave wrong
        self.stock = self.run = self.call = stock

    def replace(self, run: Function) -> None:
        self.call, self.run = run if self.call is self.run else self.call, run

    def prepare(self) -> None:
        """Do the slow part of `install`, which changes nothing."""

    def install(self) -> None:
        """This and `remove` leave alone what someone else has put in its place."""
        raise NotImplementedError

    def remove(self) -> None:
        raise NotImplementedError


def hook_for(function: Any, path: str) -> Hook:
    """The one hook of a function, which was found at `path`, such as "cv2:imread"."""
    with lock:
        if id(function) not in _hooks:
            in_python = type(function) is FunctionType
            _hooks[id(function)] = _CodeHook(function) if in_python else _NameHook(function, path)
        return _hooks[id(function)]


def acquire(hooks: Iterable[Hook], user: object) -> None:
    with lock:
        for hook in hooks:
            if not hook.users:
                hook.install()
            hook.users.add(user)


def release(hooks: Iterable[Hook], user: object) -> None:
    """It does no harm to release one twice, or one that was never acquired."""
    with lock:
        for hook in hooks:
            hook.users.discard(user)
            if not hook.users:
                hook.remove()


def unhooked(value: Any) -> Any:
    """The library's function if `value` is a stand-in for it, and otherwise `value`."""
    return value.hook.function if type(value) is _StandIn else value


def own_code(function: FunctionType) -> CodeType:
    """The code that the function has while no hook is installed."""
    hook, code = _hooks.get(id(function)), function.__code__
    return hook.stock.__code__ if type(hook) is _CodeHook and code is hook.forwarding else code


class _CodeHook(Hook):
    def __init__(self, function: FunctionType) -> None:
        self._own = code = function.__code__
        stock = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        stock.__kwdefaults__ = function.__kwdefaults__
        super().__init__(function, stock)
        self.forwarding = _forwarding_code(code, id(function))
        function.__globals__[_TABLE_NAME] = _hooks

    def install(self) -> None:
        if self.function.__code__ is self._own:
            self.function.__code__ = self.forwarding

    def remove(self) -> None:
        if self.function.__code__ is self.forwarding:
            self.function.__code__ = self._own


def _forwarding_code(code: CodeType, key: int) -> CodeType:
    """It has the same parameters and place, so `inspect` and TorchScript see the function's own."""
    names, rest, options = inspect.getargs(code)
    positional, keywords = names[: code.co_argcount], names[code.co_argcount :]
    head = [*positional, *([f"*{rest}"] if rest else [])]
    tail = [f"**{options}"] if options else []
    parameters = [*head, *(["*"] if keywords and not rest else []), *keywords, *tail]
    arguments = [*head, *(f"{name}={name}" for name in keywords), *tail]
    cells = ", ".join(code.co_freevars)  # a function takes only code with as many as it has
    source = (
        f"def outer({cells}):\n"
        f" def inner({', '.join(parameters)}): {f'nonlocal {cells};' if cells else ''}"
        f" return {_TABLE_NAME}[{key}].call({', '.join(arguments)})"
    )
    found = compile(source, code.co_filename, "exec")
    for _ in "outer", "inner":
        found = next(each for each in found.co_consts if type(each) is CodeType)
    return found.replace(
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_firstlineno=code.co_firstlineno,
        co_posonlyargcount=code.co_posonlyargcount,
    )


class _NameHook(Hook):
    def __init__(self, function: Any, path: str) -> None:
        super().__init__(function, function)
        self.path, self._stand_in = path, _StandIn(self)
        self._places: list[tuple[dict[str, Any], str]] = []
        self._searched = (0, 0)
        copyreg.pickle(type(function), _reduce)

    def prepare(self) -> None:
        # A notebook binds names in __main__ without importing anything.
        sizes = len(sys.modules), len(getattr(sys.modules.get("__main__"), "__dict__", ()))
        if sizes != self._searched:
            self._places, self._searched = list(self._find_places()), sizes

    def install(self) -> None:
        self.prepare()
        self._swap(self.function, self._stand_in)

    def remove(self) -> None:
        self._swap(self._stand_in, self.function)

    def _swap(self, old: Any, new: Any) -> None:
        for names, name in self._places:
            if names.get(name) is old:
                names[name] = new

    def _find_places(self) -> Iterator[tuple[dict[str, Any], str]]:
        home, _, own_name = self.path.partition(":")
        yield vars(sys.modules[home]), own_name
        found = _core.globals_holding(sys.modules, self.function, self._stand_in)
        for module, names, name in zip(found[::3], found[1::3], found[2::3], strict=True):
            package = module.partition(".")[0]
            if package not in sys.stdlib_module_names and package not in ("shmloader", home):
                yield names, name


class _StandIn:
    """Equal to the C function that it stands for, and pickled as that."""

    def __init__(self, hook: _NameHook) -> None:
        self.hook = hook
        self.__doc__, self.__module__ = hook.function.__doc__, hook.function.__module__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`, and so for `inspect.signature`."""
        return type(self.hook.function)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self.hook.call(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.hook.function, name)

    def __eq__(self, other: object) -> bool:
        return unhooked(other) is self.hook.function

    def __hash__(self) -> int:
        return hash(self.hook.function)

    def __repr__(self) -> str:
        return repr(self.hook.function)

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (self.hook.path,)


def _reduce(function: Any) -> Any:
    """pickle refuses a function that it does not find under its own name."""
    hook = _hooks.get(id(function))
    if type(hook) is _NameHook and hook.users:
        return pkgutil.resolve_name, (hook.path,)
    return function.__reduce__()
