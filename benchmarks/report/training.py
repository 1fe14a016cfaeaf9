"""The tables of training CNN pipelines."""

from statistics import mean

from ..results import Row
from .figures import Figure, growth, side_by_side
from .saved import Saved, subject
from .tables import PLUGIN, SPACY_ON_CPU, STOCK, Comparison, Line, Table, number, yes_or_no

TIMED_COMMAND = "four components/"


def command_figure(row: Row) -> Figure:
    plugin, stock = row["seconds"]
    return Figure(f"`spacy train`, {subject(row)}", "s", {"ours": plugin, "stock": stock}, row)


def command(saved: Saved) -> Table:
    return side_by_side([command_figure(row) for row in saved.rows("training", TIMED_COMMAND)])


def command_scores(saved: Saved) -> Table:
    lines = []
    for row in saved.rows("training", TIMED_COMMAND):
        for metric, plugin, stock in zip(row["metric"].split(", "), row["ours"], row["stock"], strict=True):
            label = f"`{metric}`, {subject(row)}"
            score = Comparison(row["name"], label, STOCK, "score", plugin - stock)
            lines.append(Line([label, f"{plugin:.2f}", f"{stock:.2f}"], [row], [score]))
    return Table(["Score", PLUGIN, STOCK], lines)


def _spread(scores: list[float]) -> str:
    return f"{mean(scores):.2f} ({min(scores):.2f} to {max(scores):.2f})"


def seeds(saved: Saved) -> Table:
    lines = []
    for row in saved.rows("training", f"(?!{TIMED_COMMAND})"):
        label, plugin, stock = row["name"].replace("/", ", "), row["ours"], row["stock"]
        cells = [label, f"`{row['metric']}`", str(len(plugin)), _spread(plugin), _spread(stock)]
        score = Comparison(row["name"], label, SPACY_ON_CPU, "score", mean(plugin) - mean(stock))
        lines.append(Line([*cells, yes_or_no(row["repeats"])], [row], [score]))
    return Table(["Component", "Score", "Seeds", PLUGIN, SPACY_ON_CPU, "Same bytes twice"], lines, (0, 1))


def steps(saved: Saved) -> Table:
    return side_by_side([Figure.of(row) for row in sorted(saved.rows("pipelines", "train/"), key=subject)])


def memory(saved: Saved) -> Table:
    rows = sorted(saved.rows("pipelines", "memory/training"), key=subject)
    return side_by_side([Figure.of(row) for row in rows])


def scaling(saved: Saved) -> Table:
    return growth(saved.rows("pipelines", "scale/training"))


def gradients(saved: Saved) -> Table:
    rows = saved.rows("pipelines", "gradient/")
    lines = [Line([subject(row), number(row["values"]["ours"])], [row]) for row in rows]
    return Table(["Component", "Largest error, in parts in a million"], lines)
