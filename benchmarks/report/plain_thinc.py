"""The tables of the plain thinc models and of the sweep."""

from collections import defaultdict
from statistics import median

from ..results import Row
from ..sweep import verdicts as sweep
from ..sweep.suite import CASES, COMPILES
from ..thinc_models import verdicts as models
from ..thinc_models.tasks import TASKS
from .markdown import number, ratio, table


def _step_time(row: Row, side: str) -> str:
    if side in models.errors(row):
        return "**error**"
    text, speedup = number(models.found(row, side, "ms")), models.speedup(row, side)
    return f"{text} ({ratio(speedup)})" if speedup and side != "ours" else text


def _beside(row: Row, other: str, key: str) -> str:
    ours, theirs = (number(models.found(row, side, key)) for side in ("ours", other))
    return f"{ours} ({theirs})" if theirs else ours


def _speed_line(row: Row) -> list[str]:
    task = TASKS[row["name"]]
    outcome = "**missed**" if "speed" in models.misses(row) else "met"
    bar = f"{task.bar}x {models.SIDE_NAMES[task.rival]}"
    verdict = f"{bar}: {outcome if models.speedup(row, task.rival) else '**not measured**'}"
    return [row["name"], *(_step_time(row, side) for side in models.SIDE_NAMES), verdict]


def _learning_line(row: Row) -> list[str]:
    reference = TASKS[row["name"]].reference
    faults = [bar for bar in models.misses(row) if bar != "speed"] + ["an error"] * bool(models.errors(row))
    return [
        row["name"],
        _beside(row, reference, "loss"),
        _beside(row, reference, "accuracy"),
        {True: "yes", False: "no", None: ""}[row["sides"]["ours"].get("repeats")],
        _beside(row, "stock", "mib"),
        f"**missed: {', '.join(faults)}**" if faults else "met",
    ]


def model_tables(saved: list[Row]) -> list[str]:
    rows = [row for row in saved if row["name"] in TASKS]
    return [
        *table(
            "Milliseconds a training step.",
            ["Model", *models.SIDE_NAMES.values(), "Bar"],
            list(map(_speed_line, rows)),
        ),
        *table(
            "In brackets are the CPU's loss and accuracy (PyTorch's for the BiLSTM), and stock's memory.",
            ["Model", "Loss", "Accuracy", "Same bytes twice", "GPU memory, MiB", "Bars"],
            list(map(_learning_line, rows)),
        ),
    ]


def _family_line(family: str, rows: list[Row]) -> list[str]:
    ratios = {row["name"]: found for row in rows if (found := sweep.over_stock(row))}
    faults = sum(sweep.is_missed(row) or "error" in row for row in rows)
    counts = [family, str(len(rows)), str(len(ratios)), f"**{faults}**" if faults else "0"]
    if not ratios:
        return [*counts, "", "", ""]
    worst = max(ratios, key=ratios.__getitem__)
    return [*counts, ratio(median(ratios.values())), ratio(ratios[worst]), f"`{worst}`"]


def sweep_tables(saved: list[Row]) -> list[str]:
    """Rows of cases that no longer exist are left out."""
    rows = [row for row in saved if row["name"] in CASES or row["name"] == COMPILES]
    families = defaultdict(list)
    for row in rows:
        if row["name"] != COMPILES:
            families[CASES[row["name"]].family].append(row)
    header = ["Family", "Cases", "With a ratio", "Misses and errors", "Median", "Worst", "The worst case"]
    lines = [_family_line(*item) for item in families.items()]
    return [sweep.summary(rows), *table("Our wall time over stock's, so less is better.", header, lines)]
