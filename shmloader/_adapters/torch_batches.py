"""What torch's tensors and functions do in a `__getitem__` that runs once for each batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.overrides import has_torch_function_unary

from shmloader._accel import costs
from shmloader._adapters.torch_tensors import INTERCEPTED, as_array
from shmloader._batched import runtime, steps
from shmloader._batched.block import contiguous_strides
from shmloader._batched.column import KINDS, Kind, Rule
from shmloader._batched.numbers import register
from shmloader._batched.objects import DRAWS, fixed
from shmloader._batched.program import guard, named, refuse
from shmloader._batched.values import LIFTERS, define
from shmloader._fetch.readers import UNUSUAL_ARRAY
from shmloader._transport.deferred import Split
from shmloader.torch._compat import is_recording_calls, makes_in_main_memory
from shmloader.torch._readers import NUMPY_DTYPES, is_plain, separate_tensors

_BY_DTYPE = ["Float", "Double", "Half", "Long", "Int", "Short", "Char", "Byte", "Bool"]
_CONSTRUCTORS = ["Tensor", *(f"{name}Tensor" for name in _BY_DTYPE)]
_ELSEWHERE = "it moves a sample out of main memory"


def _has_modes() -> bool:
    return has_torch_function_unary(None) or is_recording_calls()


def _prepare() -> None:
    if _has_modes():
        refuse(INTERCEPTED)
    default = named(torch.get_default_dtype)
    guard(f"not {named(_has_modes)}() and {default}() is {named(torch.get_default_dtype())}")


def _as_array(tensor: Any) -> NDArray[Any]:
    if not is_plain(tensor):
        refuse(UNUSUAL_ARRAY)
    return as_array(tensor).view(NUMPY_DTYPES[tensor.dtype])


def _from_copies(batch: NDArray[Any]) -> list[torch.Tensor]:
    return [torch.from_numpy(np.array(row)) for row in batch]


def _split(example: torch.Tensor) -> tuple[Split, bool]:
    storage, shape = example.untyped_storage(), tuple(example.shape)
    is_whole = storage.nbytes() == example.nbytes and example.stride() == contiguous_strides(
        shape, 1
    )
    return separate_tensors if storage.resizable() or not is_whole else _from_copies, is_whole


def _in_main_memory(rule: Rule, *, makes: bool = False) -> Rule:
    """The example must not reach a GPU, which would start CUDA in this process."""

    def checked(function: Any, arguments: steps.Arguments, options: steps.Options) -> Any:
        _prepare()
        if makes:
            if not makes_in_main_memory():
                refuse(_ELSEWHERE)
            guard(f"{named(makes_in_main_memory)}()")
        rest, more = steps.settings(arguments[1:], options)
        places = [more.get("device"), *(() if rule is steps.creates else rest)]
        if not all(map(_is_no_other_device, places)) or not _is_no_other_device(more.get("dtype")):
            refuse(_ELSEWHERE)
        return rule(function, arguments, options)

    return checked


def _is_no_other_device(setting: Any) -> bool:
    if type(setting) in (str, torch.device):
        return str(setting) == "cpu"
    constructors = [getattr(torch, name) for name in _CONSTRUCTORS]
    return type(setting) in (type(None), bool, torch.dtype) or setting in (
        *constructors,
        int,
        float,
    )


def _constructs(function: Any, arguments: steps.Arguments, options: steps.Options) -> Any:
    """`torch.tensor` and the like. Their warnings must be of the user's line, and not of ours."""
    takes_sizes = isinstance(function, type)

    def construct(data: Any, *rest: Any, **more: Any) -> Any:
        leaves = [data]
        while any(type(leaf) in (list, tuple) for leaf in leaves):
            leaves = [
                x for leaf in leaves for x in (leaf if type(leaf) in (list, tuple) else [leaf])
            ]
            if any(isinstance(leaf, np.ndarray) for leaf in leaves):
                refuse("it makes a tensor from a list of arrays")
        if any(type(leaf) not in KINDS for leaf in leaves):
            refuse(f"it makes a tensor from a {type(data).__name__}")
        has_axes = type(data) is list or len(getattr(data, "shape", ())) > 0
        if takes_sizes and (rest or not has_axes):
            refuse("it makes a tensor of a size, with no values")
        if function.__name__ == "tensor" and type(data) is torch.Tensor:
            return torch.as_tensor(data, *rest, **more).clone()
        return function(data, *rest, **more)

    return steps.converts(construct, arguments, options)


def _transposes(function: Any, arguments: steps.Arguments, options: steps.Options) -> Any:
    if arguments[0].example.ndim not in (1, 2):
        refuse("it takes `T` of a tensor that is no matrix")  # of which torch warns
    return steps.moves(function, arguments, options)


def _draws(*_: Any) -> Any:
    refuse(DRAWS)


def _for_all(names: str, rule: Callable[..., Any]) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_MOVES = "reshape permute transpose swapaxes movedim t unsqueeze squeeze flatten unflatten"
_MOVES += " flip roll narrow tile"
_METHODS = {
    **_for_all("float double half long int short char byte bool", steps.converts),
    **_for_all("clone detach contiguous cpu numpy item", steps.converts),
    **_for_all("to type", _in_main_memory(steps.converts)),
    **_for_all(f"{_MOVES} view expand repeat repeat_interleave unfold", steps.moves),
    **_for_all("size dim numel", steps.asks),
    "tolist": steps.lists,
}
_FACTS = "{0}.dtype, {0}.stride(), {0}.shape[1:], {0}.is_cpu, {0}.requires_grad, {0}.is_neg()"
register(
    torch.Tensor,
    Kind(
        "torch",
        costs.ROW_TORCH,
        _as_array,
        _split,
        _METHODS,
        {**_for_all("shape ndim dtype device", steps.asks), "mT": steps.moves, "T": _transposes},
        from_array=torch.from_numpy,
        facts=f"({_FACTS}, {{0}}.is_conj())",
        length="{0}.size(0)",
        address="{0}.data_ptr()",  # `numpy()` would stop the user from ever resizing the tensor
        prepare=_prepare,
        divides_by_reciprocal=True,
    ),
)
for _names, _rule in {
    " ".join(["tensor as_tensor", *_CONSTRUCTORS]): _in_main_memory(_constructs, makes=True),
    "from_numpy clone": _in_main_memory(steps.converts),
    _MOVES: steps.moves,
    "stack cat concat concatenate hstack vstack dstack column_stack": steps.joins,
    "zeros ones full arange eye": _in_main_memory(steps.creates, makes=True),
    "zeros_like ones_like": _in_main_memory(steps.creates_alike),
    "rand randn randint randperm rand_like randn_like normal bernoulli multinomial": _draws,
}.items():
    define("torch", _names, _rule)
LIFTERS.update(dict.fromkeys((torch.dtype, torch.device), fixed))
runtime.thread_counts.append(torch.get_num_threads)
