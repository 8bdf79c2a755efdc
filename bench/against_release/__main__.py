"""Compares this checkout with a git revision: python -m bench.against_release REVISION [PART ...]

The revision is built in a temporary folder. The checkout must be built already.
"""

import argparse
import importlib
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.against_release.revision import build
from shmloader.torch import _bench as torch_bench

ROUNDS = {"transport": 11, "forecasting": 7, "image_memory": 1}  # by the name of a part's module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("parts", nargs="*", default=list(ROUNDS), metavar="|".join(ROUNDS))
    parser.add_argument("--rounds", type=int)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - ROUNDS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be above 0")
    torch_bench.use_one_thread()
    with TemporaryDirectory(prefix="shmloader-") as folder:
        build(arguments.revision, Path(folder))
        for name in arguments.parts:
            part = importlib.import_module(f"{__package__}.{name}")
            part.compare(Path(folder), arguments.rounds or ROUNDS[name])


if __name__ == "__main__":
    main()
