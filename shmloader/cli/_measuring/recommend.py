"""From measured rows to a recommendation and the sentences that explain it."""

from __future__ import annotations

from statistics import median

from shmloader._diagnostics.explain.advice import NEGLIGIBLE_WAIT
from shmloader._diagnostics.explain.text import percent, plural, times
from shmloader.cli._results import VARIANTS, Kind, Recommendation, Row, measured, rate

# Smaller gains are within the noise of a short run, and not worth a change or more processes.
_WORTH_A_SWITCH = 1.10
_WORTH_MORE_WORKERS = 1.05
_NOISY = 1.3
_ALTERNATIVES: dict[Kind, str] = {
    "shmloader.vision": "shmloader.vision, which decodes and transforms in one native pass",
    'native="close"': 'native="close", which may move pixels by one level in each step',
    '"auto"': 'num_workers="auto", whose random draws differ from torch\'s',
}


def recommend(
    rows: list[Row], current_workers: int | None, torch_will_do: bool = True
) -> tuple[Recommendation | None, list[str]]:
    """Unless `torch_will_do`, the user relies on an option that torch's loader lacks."""
    # From the least change to the most. Each must beat those before it clearly.
    kinds: tuple[Kind, ...] = (
        "torch",
        "shmloader",
        "native=True",
        "native=False",
        '"auto"',
        "shmloader.vision",
    )
    bests = {kind: max(found, key=_speed) for kind in kinds if (found := measured(rows, kind))}
    stock, ours = bests.get("torch"), bests.get("shmloader")
    fastest = None
    for candidate in bests.values():
        if candidate is stock and not torch_will_do:
            continue
        if not fastest or _speed(candidate) >= _WORTH_A_SWITCH * _speed(fastest):
            fastest = candidate
    if fastest is None:
        return None, ["No advice, since every loader failed."]
    best = _leanest(rows, fastest)

    advice = _on_noise(measured(rows, *kinds))
    advice += _on_waiting(rows, stock, best, current_workers)
    if stock and ours and torch_will_do:
        advice.append(_on_switching(stock, ours))
    if fastest["loader"] in _ALTERNATIVES and (other := stock or ours):
        advice.append(_on_alternative(fastest, other))
    advice += [
        _on_alternative(row, best)
        for row in measured(rows, 'native="close"')  # it changes pixels, so it is only offered
        if _speed(row) >= _WORTH_A_SWITCH * _speed(fastest)
    ]
    advice.append(_setting(best, has_torch=any(row["loader"] == "torch" for row in rows)))
    return Recommendation(loader=best["loader"], num_workers=best["workers"]), advice


def _on_alternative(row: Row, other: Row) -> str:
    gain = times(_speed(row) / _speed(other))
    return f"{_ALTERNATIVES[row['loader']]}, is {gain} as fast as {_name(other)}."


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
    verdict = "is not the bottleneck" if share < NEGLIGIBLE_WAIT else "holds training back"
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
    if best["loader"] == "torch":
        if not best["workers"]:
            return "num_workers=0 is best here: workers gain little or nothing."
        return (
            f"Keep torch's DataLoader, with num_workers={best['workers']}, persistent_workers=True."
        )
    values = {"num_workers": best["workers"], **VARIANTS.get(best["loader"], {})}
    if values["num_workers"]:
        values["persistent_workers"] = True
    arguments = ", ".join(f"{name}={value!r}" for name, value in values.items()).replace("'", '"')
    loader = "shmloader.DataLoader" if has_torch else "shmloader.Loader"
    dataset = "shmloader.vision and " if best["loader"] == "shmloader.vision" else ""
    return f"Use {dataset}{loader}({arguments})."
