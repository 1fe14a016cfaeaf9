"""The kinds of table. A page asks for one by name, and chooses rows and figures by regular expressions."""

import re
from collections import defaultdict
from statistics import median

from ..results import Row, gain, measure_of
from ..sides import SIDES
from .tables import PLUGIN, Comparison, Line, Table, number, ratio


def label_of(row: Row) -> str:
    """No time is shown without the fact that its answers were wrong."""
    return row["name"].partition("/")[2] + ("" if row.get("agrees", True) else ", **answers differ**")


def _comparisons(row: Row, figure: str, label: str) -> list[Comparison]:
    values, measure, found = row["figures"][figure], measure_of(figure), []
    # The tokenizer alone is a yardstick and no rival, since it annotates nothing.
    for side in SIDES.keys() - {"ours", "tokenizer"}:
        is_scored = measure == "score" and side in values
        if (value := values["ours"] - values[side] if is_scored else gain(figure, values, side)) is not None:
            found.append(Comparison(f"{row['name']}: {figure}", label, SIDES[side].title, measure, value))
    return sorted(found)


def _chosen(rows: list[Row], figures: str) -> list[tuple[Row, str]]:
    return [(row, figure) for row in rows for figure in row["figures"] if re.fullmatch(figures, figure)]


def side_by_side(rows: list[Row], figures: str) -> Table:
    """A line for each figure of each row. Each side has a column, and for times and memory its ratio."""
    chosen = _chosen(rows, figures)
    rivals = [s for s in SIDES if s != "ours" and any(s in row["figures"][figure] for row, figure in chosen)]
    has_ratios = any(measure_of(figure) in ("speed", "memory") for _, figure in chosen)
    units = {figure for _, figure in chosen}
    lines = []
    for row, figure in chosen:
        label, values = label_of(row) + (f" ({figure})" if len(units) > 1 else ""), row["figures"][figure]
        cells = [label, number(values.get("ours"))]
        for side in rivals:
            cells += [number(values.get(side)), *[ratio(gain(figure, values, side))] * has_ratios]
        lines.append(Line(cells, [row], _comparisons(row, figure, label)))
    header = [f"Work ({min(units)})" if len(units) == 1 else "Work", PLUGIN]
    return Table(
        header + [title for s in rivals for title in (SIDES[s].title, *["Ratio"] * has_ratios)], lines
    )


def plugin_alone(rows: list[Row], figures: str) -> Table:
    """A line for each row, and a column for each of the plugin's figures."""
    columns = list(dict.fromkeys(figure for _, figure in _chosen(rows, figures)))
    cells = [[number(row["figures"].get(figure, {}).get("ours")) for figure in columns] for row in rows]
    lines = [Line([label_of(row), *each], [row]) for row, each in zip(rows, cells, strict=True) if any(each)]
    return Table(["Work", *columns], lines)


def verdicts(rows: list[Row]) -> Table:
    return Table(
        ["Work", "Result"],
        [Line([label_of(row), row["check"]], [row]) for row in rows if "check" in row],
        (0, 1),
    )


def _judged_figure(row: Row) -> str:
    return "busy µs" if "busy µs" in row["figures"] else "µs"


def _op_cell(row: Row) -> str:
    figures, judged = row["figures"], _judged_figure(row)
    share = figures.get("% of copy bandwidth")
    own = f"{share['ours']:.0f}%" if share else f"{figures[judged]['ours']:.0f} µs"
    against_torch, against_stock = (ratio(gain(judged, figures[judged], side)) for side in ("torch", "stock"))
    if against_stock:
        return f"{own} ({against_torch or '-'}, {against_stock})"
    return f"{own} ({against_torch})" if against_torch else own


def _case_of(row: Row) -> str:
    return f"`{row['name'].split('/', 2)[2]}`"


def ops(rows: list[Row]) -> Table:
    """A line for each op and card, and a column for each size."""
    grouped, sizes = defaultdict(dict), {}
    for row in rows:
        *_, op, size = row["name"].split("/")
        grouped[op, row["run"]["card"]][size] = sizes[size] = row
    lines = []
    for (op, _), by_size in grouped.items():
        cells = [_op_cell(by_size[size]) if size in by_size else "" for size in sizes]
        found = [
            each for row in by_size.values() for each in _comparisons(row, _judged_figure(row), _case_of(row))
        ]
        lines.append(Line([f"`{op}`", *cells], [*by_size.values()], found))
    return Table(["Op", *sizes], lines)


def shapes(rows: list[Row]) -> Table:
    """A line for each family and card, since there are too many cases to show one by one."""
    grouped, lines = defaultdict(list), []
    for row in rows:
        grouped[row["name"].split("/")[1], row["run"]["card"]].append(row)
    for (family, _), members in grouped.items():
        found = [each for row in members for each in _comparisons(row, "µs", _case_of(row))]
        cells = [f"`{family}`", *map(str, (len(members), len(found), sum(each.gain < 1 for each in found)))]
        lowest = min(found, key=lambda each: each.gain, default=None)
        cells += (
            [ratio(median(each.gain for each in found)), ratio(lowest.gain), lowest.label]
            if lowest
            else [""] * 3
        )
        lines.append(Line(cells, members, found))
    header = ["Family", "Cases", "With a ratio", "Slower", "Median ratio", "Lowest", "The lowest case"]
    return Table(header, lines, (0, 6))


KINDS = {"sides": side_by_side, "plugin": plugin_alone, "checks": verdicts, "ops": ops, "shapes": shapes}
