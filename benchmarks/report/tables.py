"""Tables of results, and numbers as the docs write them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..results import Row
from ..sides import SIDES

PLUGIN = SIDES["ours"].title
NO_RESULTS = "No results have been saved."


class Comparison(NamedTuple):
    """The plugin beside a rival. `gain` is a ratio, or points for a score, and more is better."""

    # The workload and the figure, with a colon between them.
    name: str
    label: str
    rival: str
    measure: str
    gain: float


class Line(NamedTuple):
    """`rows` are the results that the cells come from. They are all from one machine."""

    cells: list[str]
    rows: list[Row]
    comparisons: Sequence[Comparison] = ()


@dataclass
class Table:
    header: list[str]
    lines: list[Line]
    text_columns: tuple[int, ...] = (0,)

    @property
    def rows(self) -> list[Row]:
        return [row for line in self.lines for row in line.rows]

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for line in self.lines for comparison in line.comparisons]

    def __str__(self) -> str:
        """The table in Markdown, above its machine and dates. Several machines get a column."""
        if not self.lines:
            return NO_RESULTS
        header, cells = self.header, [line.cells for line in self.lines]
        if len({row["run"]["card"] for row in self.rows}) > 1:
            header = [*header, "Machine"]
            cells = [[*line.cells, machines(line.rows)] for line in self.lines]
        table = markdown(header, cells, (*self.text_columns, len(self.header)))
        return f"{table}\n\n<sub>{machines(self.rows)}; {dates(self.rows)}</sub>"


def markdown(header: list[str], lines: list[list[str]], text_columns: Sequence[int]) -> str:
    """The other columns hold numbers, and are aligned to the right."""
    rule = ["---" if column in text_columns else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *lines])


def machines(rows: Iterable[Row]) -> str:
    """A card's name ends before the size of its memory."""
    return " and ".join(sorted({re.sub(r" \d+GB.*", "", row["run"]["card"]) for row in rows}))


def dates(rows: Iterable[Row]) -> str:
    days = {row["run"]["time"][:10] for row in rows}
    return min(days) if len(days) == 1 else f"{min(days)} to {max(days)}"


def number(value: float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(value: float | None) -> str:
    """Ratios near 1 get a second decimal, which tells a small gain from a small loss."""
    if value is None:
        return ""
    decimals = 2 if value < 2 else 1 if value < 9.95 else 0
    return f"{value:,.{decimals}f}x"
