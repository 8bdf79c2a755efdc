"""Carries an exception to another process or thread, with its type and its traceback."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from typing import Any, NamedTuple


class _Verbatim(str):
    """KeyError shows the repr of its argument, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


class Failure(NamedTuple):
    text: str
    # The class and then its bases, each pickled, or else by id and name for a forked worker's sake.
    classes: list[bytes | tuple[int, str]]
    attributes: dict[str, bytes]

    @classmethod
    def capture(cls, error: BaseException, where: str) -> Failure:
        trace = "".join(traceback.format_exception(error))
        text = f"Caught {type(error).__name__} {where}.\nOriginal {trace}"
        classes = [
            _try_dumps(base) or (id(base), base.__qualname__)
            for base in type(error).__mro__
            if issubclass(base, BaseException)
        ]
        values = {name: value for name, value in vars(error).items() if name != "__notes__"}
        pickled = {name: _try_dumps(value) for name, value in values.items()}
        return cls(text, classes, {name: data for name, data in pickled.items() if data})

    def rebuild(self) -> BaseException:
        kind = next(filter(None, map(_find_class, self.classes)))
        if issubclass(kind, StopIteration):
            return RuntimeError(self.text)  # as itself, it would end the epoch silently
        error = _construct(kind, self.text)
        for name, data in self.attributes.items():
            with contextlib.suppress(Exception):
                vars(error).setdefault(name, pickle.loads(data))
        return error


def _try_dumps(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _find_class(reference: bytes | tuple[int, str]) -> type[BaseException] | None:
    if isinstance(reference, bytes):
        with contextlib.suppress(Exception):
            found: type[BaseException] = pickle.loads(reference)
            return found
        return None
    candidates = [BaseException]
    while candidates:
        kind = candidates.pop()
        if (id(kind), kind.__qualname__) == reference:
            return kind
        candidates += kind.__subclasses__()
    return None


def _construct(kind: type[BaseException], text: str) -> BaseException:
    with contextlib.suppress(Exception):
        error = kind(_Verbatim(text) if issubclass(kind, KeyError) else text)
        if text in str(error):
            return error
    # The class wants other arguments. torch raises RuntimeError then, so be both.
    body: dict[str, Any] = {"__init__": BaseException.__init__, "__str__": lambda _: text}
    body |= {"__module__": kind.__module__, "__reduce__": lambda _: (RuntimeError, (text,))}
    for bases in [(kind, RuntimeError), (kind,)]:
        with contextlib.suppress(Exception):
            stand_in: BaseException = type(kind.__name__, bases, body)(text)
            return stand_in
    return RuntimeError(text)
