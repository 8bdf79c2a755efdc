"""The results of bench.images as lines and as Markdown tables."""

import statistics
from typing import Any

from bench import rounds

STOCK, OURS, CACHED = "torch", "shmloader", "with the cache"
LIBRARY_FLOOR, OWN_FLOOR = "regions, libjpeg-turbo", "regions, shmloader's decoder"
WHOLE_FLOOR = "whole files, shmloader's decoders"
FLOORS = LIBRARY_FLOOR, OWN_FLOOR, WHOLE_FLOOR

Result = dict[str, Any]


def median(result: Result, contender: str) -> float:
    return statistics.median(result["rates"][contender])


def ratio(result: Result, contender: str, other: str) -> float:
    return rounds.ratio(result["rates"][contender], result["rates"][other])


def peers(result: Result) -> list[str]:
    return [who for who in result["rates"] if who not in (STOCK, OURS, CACHED, *FLOORS)]


def summary(result: Result) -> str:
    rates = "  ".join(f"{who} {median(result, who):>10,.0f}/s" for who in (STOCK, OURS))
    verdict = "equal batches" if result["equal"] else "DIFFERENT BATCHES"
    return f"{result['title']:34} {rates}  {ratio(result, OURS, STOCK):5.1f}x  {verdict}"


def fastest_other(result: Result) -> str:
    """The fastest alternative to shmloader, torch included."""
    return max([STOCK, *peers(result)], key=lambda who: ratio(result, who, OURS))


def tables(results: dict[str, Result]) -> str:
    """Median rates, and in brackets what shmloader's is when divided by each."""

    def cell(result: Result, who: str) -> str:
        if who not in result["rates"]:
            return ""
        return f"{median(result, who):,.0f} ({median(result, OURS) / median(result, who):.2f}x)"

    def main_row(result: Result) -> list[str]:
        other, cached = fastest_other(result), ""
        if CACHED in result["rates"]:
            rate = median(result, CACHED)
            cached = f"{rate:,.0f} ({rate / median(result, STOCK):.1f}x torch)"
        return [
            cell(result, STOCK),
            "" if other == STOCK else f"{other} {cell(result, other)}",
            cached,
        ]

    def table(headings: list[str], rows: list[tuple[Result, list[str]]]) -> str:
        lines = [["recipe", OURS, *headings], ["---", *["--:"] * (1 + len(headings))]]
        lines += [[each["title"], f"{median(each, OURS):,.0f}", *cells] for each, cells in rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    main = [(result, main_row(result)) for result in results.values()]
    floors = [(result, [cell(result, who) for who in FLOORS]) for result in results.values()]
    floors = [row for row in floors if any(row[1])]
    text = table([STOCK, "the fastest other, if faster than torch", CACHED], main)
    return f"{text}\n\n{table(list(FLOORS), floors)}" if floors else text
