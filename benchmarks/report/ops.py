"""The tables of single ops, with a line for each op and a column for each size."""

from collections import defaultdict

from ..ops.suite import FAMILIES
from ..ops.verdicts import figure, speedup
from ..results import Row
from .saved import Saved
from .tables import PYTORCH, STOCK, Comparison, Line, Table, number, ratio

RIVALS = {"torch": PYTORCH, "stock": STOCK}


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    if row["errors"]:
        return "**error**"
    if row["is_profiled"]:
        own = f"{figure(row['share'].get('ours'), 100)}%"
    else:
        own = f"{figure(row['wall_us'].get('ours'))} µs"
    against_torch, against_stock = (ratio(speedup(row, side)) for side in RIVALS)
    if against_stock:
        return f"{own} ({against_torch or '-'}, {against_stock})"
    return f"{own} ({against_torch})" if against_torch else own


def _line(op: str, by_size: dict[str, Row], sizes: list[str]) -> Line:
    comparisons = [
        Comparison(row["name"], f"`{row['name']}`", rival, "speed", gain)
        for row in by_size.values()
        for side, rival in RIVALS.items()
        if (gain := speedup(row, side))
    ]
    return Line([f"`{op}`", *(_cell(by_size.get(size)) for size in sizes)], [*by_size.values()], comparisons)


def family(title: str, saved: Saved) -> Table:
    """An op whose sizes were last measured on different cards has a line for each card."""
    rows = saved.named("ops", *(case.name for case in FAMILIES[title]))
    ops, sizes = (list(dict.fromkeys(row[key] for row in rows)) for key in ("op", "size"))
    grouped = defaultdict(dict)
    for row in sorted(rows, key=lambda row: ops.index(row["op"])):
        grouped[row["op"], row["run"]["card"]][row["size"]] = row
    return Table(["Op", *sizes], [_line(op, by_size, sizes) for (op, _), by_size in grouped.items()])


def copy_bandwidth(saved: Saved) -> Table:
    one_row_a_run = {row["run"]["time"]: row for row in saved.rows("ops")}
    lines = [
        Line([time[:10], number(row["run"]["copy_gb_per_s"])], [row])
        for time, row in sorted(one_row_a_run.items())
    ]
    return Table(["Run", "Copy bandwidth (GB/s)"], lines)
