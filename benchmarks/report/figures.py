"""One workload's time or memory on each side, and the usual table of those."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..results import Row
from .saved import subject
from .tables import ONE_CORE, PLUGIN, STOCK, Comparison, Line, Table, number, ratio

# The results call the plugin's side "ours". These are the names in the docs of the sides beside it.
RIVALS = {"stock": STOCK, "cpu": ONE_CORE}
# This is the only unit of which more is better.
REQUESTS_A_SECOND = "requests a second"


class Figure(NamedTuple):
    label: str
    unit: str
    values: Mapping[str, float]
    row: Row

    @classmethod
    def of(cls, row: Row, label: str = "") -> "Figure":
        return cls(label or subject(row), row["unit"], row["values"], row)

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})"

    def gain(self, side: str) -> float | None:
        """How many times better the plugin does than this side, if both were measured."""
        if side not in self.values or "ours" not in self.values:
            return None
        plugin, other = self.values["ours"], self.values[side]
        return plugin / other if self.unit == REQUESTS_A_SECOND else other / plugin


def labelled(rows: Sequence[Row], labels: Mapping[str, str]) -> list[Figure]:
    return [Figure.of(row, labels[row["name"]]) for row in rows]


def side_by_side(figures: Sequence[Figure], rivals: Mapping[str, str] = RIVALS) -> Table:
    """Each rival that was measured gets a column, and another for its ratio."""
    measured = {side: name for side, name in rivals.items() if any(side in each.values for each in figures)}
    header = ["Work", PLUGIN, *(title for name in measured.values() for title in (name, "Ratio"))]
    return Table(header, [_line(figure, measured) for figure in figures])


def _line(figure: Figure, rivals: Mapping[str, str]) -> Line:
    cells, comparisons = [figure.title, number(figure.values.get("ours"))], []
    measure = "memory" if figure.unit.startswith("MiB") else "speed"
    for side, rival in rivals.items():
        gain = figure.gain(side)
        cells += [number(figure.values.get(side)), ratio(gain)]
        if gain is not None:
            comparisons.append(Comparison(figure.row["name"], figure.label, rival, measure, gain))
    return Line(cells, [figure.row], comparisons)


def growth(rows: Sequence[Row]) -> Table:
    """The plugin on a larger or less even input, beside itself on the plain one."""
    lines = []
    for row in rows:
        values = row["values"]
        changed, plain = values["ours"], values["even" if "even" in values else "usual"]
        cells = [Figure.of(row).title, number(plain), number(changed), ratio(changed / plain)]
        lines.append(Line(cells, [row]))
    return Table(["Change", "Before", "After", "Growth"], lines)
