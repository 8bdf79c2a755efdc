"""Names the compiled function that a line is calling, which has no frame of its own."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType

_CALLS = ("CALL", "PRECALL")
_NAMES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF")
_SET_UP = ("PUSH_NULL", "KW_NAMES", "LOAD_CONST")  # these may have the place of the function
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


@lru_cache(maxsize=4096)
def called_at(code: CodeType, offset: int) -> str:
    """The call at this instruction as it is written, such as "cv2.imread". "" if it is no call."""
    *earlier, call = (each for each in dis.get_instructions(code) if each.offset <= offset)
    if not call.opname.startswith(_CALLS) or _start(call)[1] is None:
        return ""
    # The expression for the function starts where the call does, and its arguments start later.
    function = [
        each
        for each in earlier
        if _start(each) == _start(call) and each.opname not in _SET_UP and not _spans(each, call)
    ]
    names: list[str] = []
    for each in reversed(function):
        if each.opname in _NAMES + _ATTRIBUTES:
            names.insert(0, each.argval)
        if each.opname not in _ATTRIBUTES:
            break
    return ".".join(names)


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    positions = instruction.positions or dis.Positions()
    return positions.lineno, positions.col_offset


def _spans(instruction: dis.Instruction, call: dis.Instruction) -> bool:
    """Whether it is a part of the call itself, and not of the function's expression."""
    return instruction.positions == call.positions
