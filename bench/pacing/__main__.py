"""How well workers are kept busy, what "auto" achieves, and what sample seeding costs.

    python -m bench.pacing [waiting] [auto] [seeding]

`make bench-pacing` installs Grain and SPDL for it. Contenders take turns, and medians count.
"""

import argparse

import torch

from bench.pacing import auto, seeding, waiting

PARTS = "waiting", "auto", "seeding"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"of {PARTS}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    cases = list(waiting.CASES)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases, help='of "waiting"')
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=[*auto.WORKLOADS, "all"],
        default=auto.USUAL_WORKLOADS,
        help='of "auto"',
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    parts = options.parts or PARTS
    torch.set_num_threads(1)
    if "waiting" in parts:
        waiting.report(options.cases, options.rounds)
    if "auto" in parts:
        names = auto.WORKLOADS if "all" in options.workloads else options.workloads
        auto.report(names, options.rounds)
    if "seeding" in parts:
        seeding.report(options.rounds)


if __name__ == "__main__":
    main()
