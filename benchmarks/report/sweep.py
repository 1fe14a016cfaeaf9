"""The tables of awkward shapes, which have too many cases to show one by one."""

from collections import defaultdict
from statistics import median

from ..results import Row
from ..sweep.suite import CASES, COMPILES
from ..sweep.verdicts import over_stock
from .saved import Saved
from .tables import STOCK, Comparison, Line, Table, ratio

HEADER = ["Family", "Cases", "Errors", "With a ratio", "Slower", "Median ratio", "Lowest", "The lowest case"]


def _family_line(family: str, rows: list[Row]) -> Line:
    gains = {row["name"]: 1 / cost for row in rows if (cost := over_stock(row))}
    n_errors, n_slower = sum("error" in row for row in rows), sum(gain < 1 for gain in gains.values())
    cells = [family, *map(str, (len(rows), n_errors, len(gains), n_slower))]
    if not gains:
        return Line([*cells, "", "", ""], rows)
    lowest = min(gains, key=gains.__getitem__)
    cells += [ratio(median(gains.values())), ratio(gains[lowest]), f"`{lowest}`"]
    return Line(cells, rows, [Comparison(name, f"`{name}`", STOCK, "speed", gains[name]) for name in gains])


def families(saved: Saved) -> Table:
    """A family that was measured in parts, on several cards, has a line for each card."""
    grouped = defaultdict(list)
    for row in saved.named("sweep", *CASES):
        grouped[CASES[row["name"]].family, row["run"]["card"]].append(row)
    return Table(HEADER, [_family_line(family, rows) for (family, _), rows in grouped.items()], (0, 7))


def compiles(saved: Saved) -> Table:
    lines = [Line(["`softmax`", str(row["compiles"])], [row]) for row in saved.named("sweep", COMPILES)]
    return Table(["Op", "Kernels compiled"], lines)
