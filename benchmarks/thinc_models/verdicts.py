"""Judging a model's row against today's bars. Under "sides" a row has what each side found."""

from ..results import Row
from .tasks import TASKS

SIDE_NAMES = {"ours": "ours", "stock": "stock", "cpu": "one CPU core", "torch": "PyTorch"}
# Dropout draws other masks on each backend, so learning agrees only as well as two seeds do.
ACCURACY_MARGIN, LOSS_MARGIN = 0.03, 0.1
# Far above chance, so that two sides cannot agree by both learning nothing.
LEAST_ACCURACY = 0.7


def found(row: Row, side: str, key: str) -> float | None:
    return row["sides"].get(side, {}).get(key)


def speedup(row: Row, side: str) -> float | None:
    ours, theirs = found(row, "ours", "ms"), found(row, side, "ms")
    return theirs / ours if ours and theirs else None


def errors(row: Row) -> dict[str, str]:
    return {side: each["error"] for side, each in row["sides"].items() if "error" in each}


def misses(row: Row) -> list[str]:
    """The bars that ours is measured to miss."""
    task, ours = TASKS[row["name"]], row["sides"]["ours"]
    reference, stock = row["sides"][task.reference], row["sides"].get("stock", {})
    is_met = {}
    if ratio := speedup(row, task.rival):
        is_met["speed"] = ratio >= task.bar
    if "mib" in ours and "mib" in stock:
        is_met["memory"] = ours["mib"] <= stock["mib"]
    if "loss" in ours and "loss" in reference:
        is_met["learning"] = (
            ours["accuracy"] >= max(LEAST_ACCURACY, reference["accuracy"] - ACCURACY_MARGIN)
            and abs(ours["loss"] - reference["loss"]) <= LOSS_MARGIN
        )
    if "repeats" in ours:
        is_met["repeating"] = ours["repeats"]
    return [bar for bar, met in is_met.items() if not met]


def describe(row: Row) -> list[str]:
    task, missed = TASKS[row["name"]], misses(row)
    ratio = speedup(row, task.rival)
    speed = f"{ratio:.2f}x" if ratio else "no ratio to"
    verdict = f"MISSES {', '.join(missed)}" if missed else "has ERRORS" if errors(row) else "meets its bars"
    return [
        f"{row['name']}: {speed} {SIDE_NAMES[task.rival]} (bar {task.bar}x); {verdict}",
        *(
            f"  {side}: {', '.join(f'{key} {value}' for key, value in each.items())}"
            for side, each in row["sides"].items()
        ),
    ]
