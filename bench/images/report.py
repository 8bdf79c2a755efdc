"""The results of bench.images as lines and as Markdown tables."""

import statistics
from typing import Any

STOCK, OURS, NATIVE_OFF = "torch", "shmloader", "native=False"
FLOORS = LIBRARY_FLOOR, OWN_FLOOR = "libjpeg-turbo alone", "shmloader's decoder alone"

Result = dict[str, Any]


def median(result: Result, contender: str) -> float:
    return statistics.median(result["rates"][contender])


def ratio(result: Result, contender: str, other: str) -> float:
    rounds = zip(result["rates"][contender], result["rates"][other], strict=True)
    return statistics.median(first / second for first, second in rounds)


def peers(result: Result) -> list[str]:
    return [who for who in result["rates"] if who not in (STOCK, OURS, NATIVE_OFF, *FLOORS)]


def summary(result: Result) -> str:
    rates = "  ".join(f"{who} {median(result, who):>10,.0f}/s" for who in (STOCK, OURS))
    verdict = "equal batches" if result["equal"] else "DIFFERENT BATCHES"
    return f"{result['title']:34} {rates}  {ratio(result, OURS, STOCK):5.1f}x  {verdict}"


def tables(results: dict[str, Result]) -> str:
    """Samples a second, and in brackets how many times as fast shmloader is."""

    def cell(result: Result, who: str) -> str:
        if who not in result["rates"]:
            return ""
        return f"{median(result, who):,.0f} ({ratio(result, OURS, who):.2f}x)"

    def table(rows: list[Result], others: list[str]) -> str:
        lines = [["recipe", OURS, *others], ["---"] * (2 + len(others))]
        for row in rows:
            ours = f"**{median(row, OURS):,.0f}**"
            lines.append([row["title"], ours, *(cell(row, who) for who in others)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    everything = list(results.values())
    with_peers = [result for result in everything if peers(result)]
    names = sorted({who for result in with_peers for who in peers(result)}, key=str.lower)
    unhelped = [result for result in everything if NATIVE_OFF in result["rates"]]
    groups = [
        ([result for result in everything if result not in unhelped], [STOCK]),
        (with_peers, names),
        ([result for result in everything if OWN_FLOOR in result["rates"]], list(FLOORS)),
        (unhelped, [STOCK, NATIVE_OFF]),
    ]
    return "\n\n".join(table(rows, others) for rows, others in groups if rows)
