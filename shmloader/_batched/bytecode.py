"""Whether a function's instructions can do nothing but through the objects that they are given.

Stand-ins see every attribute, call, operator and import. They cannot see a write to a global,
a comparison of identities, or an `except` that would catch their refusal.
"""

from __future__ import annotations

import dis
import functools
from types import CodeType
from typing import NamedTuple

# Those of Python 3.11 to 3.14. Any other is declined.
_HARMLESS = """
    BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET
    BUILD_SLICE BUILD_STRING BUILD_TUPLE CALL CALL_FUNCTION_EX CALL_INTRINSIC_1 CALL_KW COMPARE_OP
    CONTAINS_OP CONVERT_VALUE COPY COPY_FREE_VARS DELETE_ATTR DELETE_FAST DELETE_SUBSCR DICT_MERGE
    DICT_UPDATE END_FOR EXTENDED_ARG FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC FOR_ITER GET_ITER
    IMPORT_FROM IMPORT_NAME JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD
    JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP KW_NAMES LIST_APPEND LIST_EXTEND LIST_TO_TUPLE
    LOAD_ASSERTION_ERROR LOAD_ATTR LOAD_CLOSURE LOAD_COMMON_CONSTANT LOAD_CONST LOAD_DEREF LOAD_FAST
    LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK
    LOAD_FAST_LOAD_FAST LOAD_GLOBAL LOAD_METHOD LOAD_SMALL_INT LOAD_SUPER_ATTR MAKE_CELL
    MAKE_FUNCTION MAP_ADD NOP NOT_TAKEN POP_ITER POP_JUMP_BACKWARD_IF_FALSE
    POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_TRUE
    POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE
    POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE
    POP_JUMP_IF_TRUE POP_TOP PRECALL PUSH_NULL RAISE_VARARGS RERAISE RESUME RETURN_CONST
    RETURN_GENERATOR RETURN_VALUE SET_ADD SET_FUNCTION_ATTRIBUTE SET_UPDATE STORE_ATTR STORE_DEREF
    STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST STORE_SLICE STORE_SUBSCR SWAP TO_BOOL
    UNARY_INVERT UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE YIELD_VALUE
"""
KNOWN = frozenset(_HARMLESS.split())
_WITH = "it has a `with` block"
_CAUSES = {
    "STORE_GLOBAL": "it writes to a global",
    "DELETE_GLOBAL": "it writes to a global",
    "PUSH_EXC_INFO": "it has a `try` block",
    "BEFORE_WITH": _WITH,
    "LOAD_SPECIAL": _WITH,
}
# From a constant or a generator, these lead to objects for which nothing stands in.
_WAYS_OUT = frozenset({"__subclasses__", "__globals__", "__builtins__", "gi_frame"})
_IS_ASYNC = 0x80 | 0x200  # CO_COROUTINE and CO_ASYNC_GENERATOR


class Findings(NamedTuple):
    obstacle: tuple[int, str] | None  # the first, as its line and its cause
    compares_to_booleans: bool  # with `is`, for which a stand-in is neither True nor False


@functools.lru_cache(maxsize=512)
def examine(code: CodeType, outer_names: tuple[str, ...]) -> Findings:
    """`outer_names` are the variables of functions that enclose the traced one."""
    if code.co_flags & _IS_ASYNC:
        return Findings((code.co_firstlineno, "it is a coroutine"), False)
    line, before, booleans = code.co_firstlineno, None, False
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or line
        cause = None
        if name == "IS_OP":
            constant = before and not instruction.is_jump_target and _singleton(before)
            cause = None if constant else "it compares identities with `is`"
            booleans |= before is not None and type(before.argval) is bool
        elif name not in KNOWN:
            cause = _CAUSES.get(name, f"it uses Python's instruction {name}")
        elif name == "STORE_DEREF" and argument in outer_names:
            cause = "it writes to a variable of an enclosing function"
        elif name in ("LOAD_ATTR", "LOAD_METHOD") and argument in _WAYS_OUT:
            cause = f"it reads {argument}"
        if cause:
            return Findings((line, cause), booleans)
        before = instruction
    for nested in code.co_consts:
        if type(nested) is CodeType:
            findings = examine(nested, outer_names)
            if findings.obstacle:
                return findings
            booleans |= findings.compares_to_booleans
    return Findings(None, booleans)


def _singleton(instruction: dis.Instruction) -> bool:
    # Python 3.14 asks whether `tuple`, `all` and `any` are still its own, to take a shortcut.
    if instruction.opname == "LOAD_COMMON_CONSTANT":
        return True
    return instruction.opname == "LOAD_CONST" and type(instruction.argval) in (bool, type(None))
