"""Turns the sample that a trace returned into the last line of its plan."""

from __future__ import annotations

from typing import Any

import numpy as np

from shmloader._accel import costs
from shmloader._batched.block import stacks_plainly
from shmloader._batched.column import Column, described, kind_of, source_of
from shmloader._batched.containers import TEXT, Each, Record
from shmloader._batched.program import named, refuse, tracing
from shmloader._batched.values import NUMBERS, column_of, constant, value_of


class Result:
    """`expression` makes one sample's structure, with the whole batch of each leaf."""

    def __init__(self, sample: Any) -> None:
        # Whether samples that are made from the batch cannot be told from the real ones.
        self.can_split = True
        self.leaves = self.arrays = 0
        self._seen: dict[int, Any] = {}
        self.expression = self._of(sample)

    def _is_new(self, thing: Any) -> bool:
        is_new = thing is not None and id(thing) not in self._seen
        self._seen[id(thing)] = thing
        return is_new

    def _of(self, held: Any, in_sequence: bool = False) -> str:
        value = value_of(held)
        if value is not None and (structure := value.structure()) is not None:
            # A collate_fn could edit the dataset's own list or dict.
            self.can_split &= value.real_type() is tuple or isinstance(structure, Record)
            held = structure
        kind = type(held)
        if kind in (dict, list, tuple, Record):
            self.can_split &= bool(held) and (kind is tuple or self._is_new(held))
        if kind is dict:
            pairs = [f"{named(constant(key))}: {self._of(field)}" for key, field in held.items()]
            return f"{{{', '.join(pairs)}}}"
        if kind in (list, tuple):
            fields = "".join(f"{self._of(field, True)}, " for field in held)
            return f"[{fields}]" if kind is list else f"make.tuples(({fields}))"
        if kind is Record:
            fields = ", ".join(self._of(field, True) for field in held.fields)
            return f"{named(held.kind)}({fields})"
        self.leaves += 1
        if kind in TEXT:
            return f"make.texts([{named(held)}] * count, {in_sequence})"
        if isinstance(value, Each) and value.real_type() in TEXT:
            return f"make.texts({value.name}[:], {in_sequence})"
        if value is None and kind not in NUMBERS:
            refuse(f"a sample holds an object of type {kind.__name__}")
        return self._leaf(column_of(held))

    def _leaf(self, column: Column) -> str:
        example = column.example
        kind, array = kind_of(example), described(example)
        split, is_alike = kind.split(example)
        if kind.from_array:
            self.arrays += 1
            is_alike = is_alike and not column.is_view and self._is_new(column.memory)
        self.can_split &= is_alike
        if type(example) is np.uint64 or not stacks_plainly(
            array.shape, array.strides, array.itemsize
        ):
            refuse("torch stacks such samples in a way of its own, or not at all")
        tracing.program.cost += costs.PLAN_STEP
        shape = "".join(f"{size}, " for size in column.shape)
        described_as = f"(count, {shape}), {named(column.dtype)}, {named(split)}"
        return f"make.leaf({described_as}, {source_of(column)})"
