"""Generated `__getitem__` bodies give the batches, errors and effects that single samples give.

With torch installed, the reference is torch's loader. Without, it is a plain loop.
SHMLOADER_EXAMPLES sets the number of bodies.
"""

import collections
import importlib
import importlib.util
import os
import random
import re
import textwrap
import warnings
from functools import partial

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, assume, given, note, settings
from hypothesis import strategies as st

import shmloader
from shmloader._accel import compare
from shmloader._accel.ops import DIFFERS
from shmloader._fetch.collate import default_collate
from tests.batched import grammar, sources

torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
EXAMPLES = int(os.environ.get("SHMLOADER_EXAMPLES", "150"))
_TRIES = 8  # to find a template that suits the values so far

pytestmark = [
    pytest.mark.usefixtures("small_batches_too"),
    pytest.mark.timeout(180 + EXAMPLES // 5),
]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    sources.write_file(path := tmp_path_factory.mktemp("hdf5") / "rows.h5")
    with h5py.File(path, "r") as opened:
        yield opened


def build(lines, data, also=""):
    """A dataset with this body, in a module of its own."""
    source = grammar.MODULE.format(body=textwrap.indent("\n".join(lines), 8 * " "))
    module = {"np": np, "torch": torch, "random": random, "Pair": sources.Pair}
    exec(compile(source, "generated.py", "exec"), module)
    dataset = module["Generated"]()
    for name in {"x", "y", *re.findall(r"self\.(\w+)", " ".join([*lines, also]))}:
        if hasattr(data, name):
            setattr(dataset, name, data.make(name))
    return dataset, module


def write_body(choose, data, with_torch):
    """Most lines work on some sample, or nearly every body would end at its first error."""

    def pool(name):
        return getattr(grammar, name) + (getattr(grammar, f"TORCH_{name}") if with_torch else [])

    def fill(template):
        recent = values[-1:] * 2 + values
        fields = {"i": f"({choose(pool('INDICES'))})", "dtype": choose(grammar.DTYPES)}
        text = template.format(
            choose(recent), choose(recent), number=choose(grammar.NUMBERS), **fields
        )
        return text.replace("\\n", "\n")

    def add(templates, form):
        name = f"v{len(values)}"
        for _ in range(_TRIES):
            line = form.format(name, fill(choose(templates)))
            dataset, _ = build([*lines, line, f"return {name}"], data)
            if type(outcome(partial(dataset.__getitem__, 2))[0]) is list:
                break
        lines.append(line)
        values.append(name)

    lines, values = [], ["i"]
    for _ in range(choose([1, 2])):
        add(pool("SOURCES"), "{} = {}")
    for _ in range(choose([0, 1, 1, 2, 3])):
        add(pool("STEPS"), "{} = {}")
    if choose(range(6)) == 5:
        add(grammar.AWKWARD, "value = i\n{1}\n{0} = value")
    return [*lines, f"return {fill(choose(grammar.RESULTS))}"]


def outcome(function):
    """What it returns in a list, or its error as text; and numpy's warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = [function()]
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    return result, {str(each.message) for each in caught if each.category is RuntimeWarning}


def inspected(samples):
    """What a collate_fn can tell of its samples, also by editing them."""
    seen = []

    def visit(value):
        if isinstance(value, dict | list | tuple):
            fields = value.items() if isinstance(value, dict) else enumerate(value)
            return type(value).__name__, [(key, visit(field)) for key, field in fields]
        if (found := compare.properties(value)) is None:
            return type(value).__name__, value
        values, writable = found.pop("values"), found.get("writability", True)
        seen.extend([values] if writable else [])
        has_base = getattr(value, "base", getattr(value, "_base", None)) is not None
        return type(value).__name__, found, has_base, values.copy()

    described = visit(samples)
    for values in seen:
        values[...] = values == 0
    return described, [values.copy() for values in seen]


def row_by_row(dataset, *, batch_sampler, collate_fn):
    def load(batch):
        return (collate_fn or default_collate)([dataset[index] for index in batch])

    return map(load, batch_sampler)


def state_of(dataset, module):
    """All that a body or a collate_fn can change."""
    held = {name: value for name, value in vars(dataset).items() if name != "transform"}
    held.pop("group", None)
    if isinstance(frame := held.pop("frame", None), pd.DataFrame):
        held["frame"] = frame.to_dict("list")
    return dict(sorted(held.items())), module["CALLS"], random.random(), np.random.rand()


def run(loader, lines, data, change, **options):
    dataset, module = build(lines, data, change)
    random.seed(0)
    np.random.seed(0)
    made = loader(dataset, **options)
    batches = iter(made)
    results = [outcome(batches.__next__)]
    outcome(lambda: exec(change, module, {"self": dataset}))
    results += [outcome(batches.__next__) for _ in options["batch_sampler"][1:]]
    return (results, state_of(dataset, module)), made


@pytest.mark.parametrize("with_torch", [False, True], ids=["Loader", "DataLoader"])
def test_generated_bodies(with_torch, file):
    if with_torch and torch is None:
        pytest.skip("torch is not installed")
    reference = torch.utils.data.DataLoader if with_torch else row_by_row
    ours = shmloader.DataLoader if with_torch else partial(shmloader.Loader, seed=0)
    tally, causes = collections.Counter(), collections.Counter()

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])  # a seed does not shrink
    @given(st.randoms(use_true_random=True))
    def check(chance):
        choose = chance.choice
        layout = choose([*sources.LAYOUTS, *["contiguous"] * 5])
        dtypes = chance.choices(grammar.DTYPES, k=3)
        arguments = dtypes, layout, choose(sources.SHAPES), choose([False, False, True])
        data = sources.Data(chance.getrandbits(32), *arguments, file, torch)
        lines, change = write_body(choose, data, with_torch), choose(grammar.CHANGES)
        if not with_torch and "self.t." in change:
            change = ""
        kind = choose([int] * 6 + [np.int64, np.int32, np.uint8])
        spans = range(1, 8), range(12), range(-13 * (kind is not np.uint8), 14)
        batches = [list(map(kind, chance.choices(span, k=choose([1, 3, 5])))) for span in spans]
        options = {"batch_sampler": batches, "collate_fn": choose([None, None, None, inspected])}
        note("\n".join([*lines, f"{arguments} {change!r} {options}"]))
        expected, _ = run(reference, lines, data, change, **options)
        found, loader = run(ours, lines, data, change, **options)
        note(
            str(
                [
                    [each[0] for each in side[0] if type(each[0]) is str]
                    for side in (expected, found)
                ]
            )
        )
        # `Loader` makes that mistake an error, which a plain loop knows nothing of.
        assume(
            not any(
                "edits its stored samples" in result
                for result, _ in found[0]
                if type(result) is str
            )
        )
        assert compare.difference(expected, found) is None
        counts = loader.stats()["fast_paths"]["whole batches"]
        # Comparing a plan with two real samples is a last defence, which must not be needed.
        assert DIFFERS not in counts["declined"]
        if options["collate_fn"] is None and type(expected[0][0][0]) is list:
            tally.update(loadable=1, batched=counts["ran"] > 0)
            if not counts["ran"]:
                causes.update([next(iter(counts["declined"])).split(": ")[-1]])
        tally.update(split=options["collate_fn"] is not None and counts["ran"] > 0)

    check()
    print(dict(tally), *causes.most_common(), sep="\n")
    assert tally["loadable"] > EXAMPLES // 3
    assert tally["batched"] > tally["loadable"] / 2
    assert tally["split"]
