"""Judging rows of op timings against their bars, and showing them in a terminal."""

from collections import defaultdict
from statistics import geometric_mean

from ..results import Row
from .records import Case

SIDES = ("ours", "stock", "torch")
# A fault in shared code fails every case; the rest are in the saved rows.
MOST_ERRORS_SHOWN = 6
LEGEND = """\
Each cell is ours/stock/PyTorch. small, batch: wall clock, us. Other sizes: % of copy bandwidth, then
our GPU busy time and wall clock, us. Misses: !B bandwidth, !T PyTorch, !S stock. !E: an error."""


def judged_times(row: Row) -> dict[str, float]:
    return row["busy_us" if row["is_profiled"] else "wall_us"]


def speedup(row: Row, side: str) -> float | None:
    times = judged_times(row)
    return times[side] / times["ours"] if {side, "ours"} <= set(times) else None


def mean_speedup(rows: list[Row], cases: list[Case]) -> tuple[str, bool]:
    """A sentence on the norms' geometric mean, and whether it misses its bar. Only a full set is judged."""
    bars = {case.name: case.bar.min_mean_speedup for case in cases if case.bar.min_mean_speedup}
    found = [ratio for row in rows if row["name"] in bars and (ratio := speedup(row, "torch"))]
    if not found:
        return "", False
    mean, bar, is_full = geometric_mean(found), max(bars.values()), len(found) == len(bars)
    verdict = "not judged" if not is_full else "missed" if mean < bar else "met"
    return (
        f"Norms against PyTorch, in {len(found)} of {len(bars)} cases: geometric mean {mean:.2f}x, "
        f"worst {min(found):.2f}x. The bar of {bar}x is {verdict}."
    ), verdict == "missed"


def misses(row: Row) -> list[str]:
    """The bars that our side is measured to miss."""
    bar, times = row["bar"], judged_times(row)
    if "ours" not in times:
        return []
    missed = ["bandwidth"] if "min_share" in bar and row["share"]["ours"] < bar["min_share"] else []
    for side in ("torch", "stock"):
        limit = bar.get(f"max_over_{side}")
        if limit and side in times and times["ours"] > limit * times[side]:
            missed.append(side)
    return missed


def figure(value: float | None, scale: float = 1) -> str:
    if value is None:
        return "-"
    return f"{value * scale:.0f}" if value * scale >= 9.95 else f"{value * scale:.2g}"


def _cell(row: Row) -> str:
    if row["is_profiled"]:
        text = "/".join(figure(row["share"].get(side), 100) for side in SIDES)
        text += f" {figure(row['busy_us'].get('ours'))},{figure(row['wall_us'].get('ours'))}"
    else:
        text = "/".join(figure(row["wall_us"].get(side)) for side in SIDES)
    marks = "".join(miss[0].upper() for miss in misses(row)) + "E" * bool(row["errors"])
    return f"{row['size']} {text}" + (f" !{marks}" if marks else "")


def table(rows: list[Row]) -> str:
    cells = defaultdict(list)
    for row in rows:
        cells[row["op"].replace("backprop_", "d_")].append(_cell(row))
    return "\n".join([LEGEND, *(f"{op:<14} {' | '.join(line)}" for op, line in cells.items())])


def kernel_times(rows: list[Row]) -> str:
    return "\n".join(
        f"{row['name']}: " + ", ".join(f"{name[:28]} {figure(us)}" for name, us in row["kernels"].items())
        for row in rows
        if row.get("kernels")
    )


def error_list(rows: list[Row]) -> str:
    places = defaultdict(list)
    for row in rows:
        for side, message in row["errors"].items():
            places[message].append(f"{row['name']} {side}")
    lines = [f"{where[0]} ({len(where)} in all): {message[:220]}" for message, where in places.items()]
    return "\n".join(lines[:MOST_ERRORS_SHOWN])
