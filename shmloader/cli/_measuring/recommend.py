"""From measured rows to a recommendation and the sentences that explain it."""

from __future__ import annotations

from statistics import median

from shmloader._analysis.text import percent, plural, times
from shmloader.cli._results import Kind, Recommendation, Row, measured, rate

# Smaller gains are within the noise of a short run, and not worth a change or more processes.
_WORTH_A_SWITCH = 1.10
_WORTH_MORE_WORKERS = 1.05
_NEGLIGIBLE_WAIT = 0.05
_DATASET_BOUND = 0.7
_NOISY = 1.3


def advise(rows: list[Row], current_workers: int | None) -> tuple[Recommendation | None, list[str]]:
    kinds: tuple[Kind, ...] = ("torch", "shmloader", "shmloader.vision")
    stock, ours, native = (max(measured(rows, kind), key=_speed, default=None) for kind in kinds)
    fastest = None
    for candidate in (stock, ours, native):
        if candidate and (not fastest or _speed(candidate) >= _WORTH_A_SWITCH * _speed(fastest)):
            fastest = candidate
    if fastest is None:
        return None, ["No advice, since every loader failed."]
    best = _leanest(rows, fastest)

    advice = _on_noise(measured(rows, *kinds))
    advice += _on_waiting(rows, stock, best, current_workers)
    if stock and ours:
        advice.append(_on_switching(stock, ours))
    if ours and (share := _dataset_share(ours)) >= _DATASET_BOUND:
        advice.append(
            f"The workers spend {percent(share)} of their time in the dataset's own code, "
            "which no transport speeds up."
        )
    if fastest is native and (other := stock or ours):
        advice.append(
            f"shmloader.vision, which decodes and transforms in one native pass, is "
            f"{times(_speed(fastest) / _speed(other))} as fast as {_name(other)}."
        )
    advice.append(_setting(best, has_torch=any(row["loader"] == "torch" for row in rows)))
    return Recommendation(loader=best["loader"], num_workers=best["workers"]), advice


def _speed(row: Row) -> float:
    """With a step, the share of time spent in it, which an epoch's start does not skew."""
    waiting = row["figures"].get("waiting_share")
    return rate(row) if waiting is None else 1 - waiting


def _leanest(rows: list[Row], fastest: Row) -> Row:
    """The same loader with the fewest workers that make it about as fast."""
    enough = _speed(fastest) / _WORTH_MORE_WORKERS
    close = [row for row in measured(rows, fastest["loader"]) if _speed(row) >= enough]
    return min(close, key=lambda row: row["workers"])


def _on_noise(rows: list[Row]) -> list[str]:
    by_round = [row["samples_per_second_by_round"] for row in rows]
    spread = median(max(rates) / min(rates) for rates in by_round)
    if spread < _NOISY:
        return []
    return [
        f"These figures are rough: rounds typically differed by {percent(spread - 1)}. "
        "Stop other work, or raise --seconds."
    ]


def _name(row: Row) -> str:
    return f"{row['loader']} with {plural(row['workers'], 'worker')}"


def _dataset_share(row: Row) -> float:
    shares = row["figures"].get("worker_time")
    return shares["dataset"] if shares else 0.0


def _on_waiting(
    rows: list[Row], stock: Row | None, best: Row, current_workers: int | None
) -> list[str]:
    same_count = (
        row for row in measured(rows, "torch", "shmloader") if row["workers"] == current_workers
    )
    today = next(same_count, stock or best)
    share = today["figures"].get("waiting_share")
    if share is None:
        return []
    verdict = "is not the bottleneck" if share < _NEGLIGIBLE_WAIT else "holds training back"
    sentence = f"Loading {verdict}: on {_name(today)}, {percent(share)} of the time goes to waiting"
    if best is not today:
        sentence += f", against {percent(best['figures']['waiting_share'])} on {_name(best)}"
    return [sentence + "."]


def _on_switching(stock: Row, ours: Row) -> str:
    gain = _speed(ours) / _speed(stock)
    rival = f"torch at its best (num_workers={stock['workers']})"
    if gain >= _WORTH_A_SWITCH:
        return f"shmloader is {times(gain)} as fast as {rival}."
    return (
        f"Changing the loader to shmloader would not help: it is {times(gain)} as fast as {rival}."
    )


def _setting(best: Row, has_torch: bool) -> str:
    if not best["workers"]:
        return "num_workers=0 is best here: workers gain little or nothing."
    arguments = f"num_workers={best['workers']}, persistent_workers=True"
    if best["loader"] == "torch":
        return f"Keep torch's DataLoader, with {arguments}."
    loader = "shmloader.DataLoader" if has_torch else "shmloader.Loader"
    dataset = "shmloader.vision and " if best["loader"] == "shmloader.vision" else ""
    return f"Use {dataset}{loader}({arguments})."
