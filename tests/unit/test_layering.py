"""Imports point one way, and frameworks are imported only where they belong."""

import ast
import functools
import graphlib
import importlib.util

from tests.support import ROOT

# A module may import those of its own line and of the lines above.
LAYERS = [
    {"_core", "_nvml", "_tree", "_warnings", "_random", "_accel"},
    {"_transport", "_introspect", "_options"},
    {"_batched", "_fetch", "_image", "_packing"},
    {"_runtime"},
    {"_diagnostics"},
    {"_engine"},
    {
        *("_enable", "_frameworks", "_permutation", "_records", "_sampling", "_sampler_kinds"),
        *("_sharding", "caching", "loader", "ranks", "sampler", "shared_list", "stream"),
        *("budget_sampler", "mixed_sampler", "packed"),
    },
    {"_adapters", "torch", "vision", "timeseries", "integrations"},
    {"cli", "__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
FRAMEWORKS = {"torch", "torchvision", "gluonts", "lightning", "accelerate", "jax", "mxnet", "keras"}


def _imports():
    for path in (ROOT / "shmloader").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((parts, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, ".".join(parts[:-1]))
                yield from ((parts, [*base.split("."), alias.name]) for alias in node.names)


@functools.cache
def imports():
    return list(_imports())


def test_imports_point_one_way():
    upward = [
        (source, target)
        for source, target in imports()
        if target[0] == "shmloader"
        and len(target) > 1
        and LEVEL.get(target[1], LEVEL["__init__"]) > LEVEL[source[1]]
    ]
    assert not upward


def test_frameworks_stay_in_their_layers():
    strays = [
        (source, target)
        for source, target in imports()
        if target[0] in FRAMEWORKS
        and source[1] not in ("torch", "integrations", "_adapters")
        and not any("gluonts" in part for part in source)
    ]
    assert not strays


def test_private_parts_of_torch_are_imported_by_one_module():
    strays = [
        (source, target)
        for source, target in imports()
        if target[0] == "torch" and any(part.startswith("_") for part in target)
    ]
    assert all(source[-1] == "_compat" for source, _ in strays), strays


def test_no_files_import_each_other():
    modules = {source for source, _ in imports()}
    order = graphlib.TopologicalSorter()
    for source, target in imports():
        order.add(source, *{tuple(target), tuple(target[:-1])} & modules - {source})
    assert len(list(order.static_order())) == len(modules)
