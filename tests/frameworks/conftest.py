"""These frameworks have environments of their own: see `make test-frameworks`."""

from importlib.util import find_spec

collect_ignore = [
    f"test_{name}.py" for name in ("jax", "keras", "mxnet", "tensorflow") if not find_spec(name)
]
