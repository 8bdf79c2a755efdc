"""Python imports this as it starts, in every process under `shmloader run`.

It only asks to be told of later imports. Scripts set variables such as OMP_NUM_THREADS and
CUDA_VISIBLE_DEVICES before they import numpy or torch, so neither may be imported here.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _after_import(module: object) -> None:
    importlib.import_module("shmloader.cli._in_script").after_import(module)


def _watch_imports() -> None:
    if importlib.util.find_spec("shmloader") and importlib.util.find_spec("wrapt"):
        import wrapt

        for name in ("shmloader", "torch", "accelerate"):
            wrapt.register_post_import_hook(_after_import, name)
    elif importlib.util.find_spec("torch"):
        print(
            f"shmloader run: {sys.executable} has no shmloader, so its loaders stay on torch.",
            file=sys.stderr,
        )


def _run_the_one_that_this_hides() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    _watch_imports()
    _run_the_one_that_this_hides()
