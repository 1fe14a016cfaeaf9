"""The few figures in the README: its table and chart, and the range over pipelines and languages."""

from typing import NamedTuple

from ..results import Row, gain
from .kinds import label_of
from .tables import NO_RESULTS, PLUGIN, STOCK, Line, Table, number, ratio

NEW, SEEN = "µs a word", "µs a word, seen"
# Under each use: the label, the workload and its figure.
CHOSEN = {
    "CNN pipeline": [
        ("New text", "pipelines/en_core_web_sm", NEW),
        ("New web text", "uses/web text", NEW),
        ("Text that it has seen", "pipelines/en_core_web_sm", SEEN),
    ],
    "Transformer pipeline": [
        ("Paragraphs, float32, random weights", "transformers/paragraphs, float32", NEW),
        ("Paragraphs, float16, random weights", "transformers/paragraphs, float16", NEW),
        ("Sentences, float16, random weights", "transformers/sentences, float16", NEW),
    ],
    "Training": [
        ("CNN, a whole spacy train", "commands/spacy train", "s"),
        ("Transformer step, bfloat16, random weights", "transformers/a training step, bfloat16", "ms"),
    ],
    # The server's gain shrinks as the load grows, so the heaviest load is shown too.
    "Serving": [
        ("CNN, a sentence per call", "calls/a sentence per call", "ms"),
        ("CNN, HTTP server, 32 clients", "server/32 clients", "requests a second"),
        ("CNN, HTTP server, 256 clients", "server/256 clients", "requests a second"),
    ],
}


class Headline(NamedTuple):
    label: str
    row: Row
    figure: str
    gain: float


Headlines = dict[str, list[Headline]]


def _over_stock(row: Row, figure: str) -> float | None:
    return gain(figure, row.get("figures", {}).get(figure, {}), "stock")


def choose(rows: dict[str, Row]) -> Headlines:
    """Any that was not measured beside stock, or whose answers were wrong, is left out."""
    groups = {
        use: [
            Headline(label, rows[name], figure, found)
            for label, name, figure in chosen
            if (found := _over_stock(rows.get(name, {}), figure)) and rows[name].get("agrees", True)
        ]
        for use, chosen in CHOSEN.items()
    }
    return {use: headlines for use, headlines in groups.items() if headlines}


def table(headlines: Headlines) -> Table:
    lines = []
    for use, group in headlines.items():
        for each in group:
            values = [number(each.row["figures"][each.figure][side]) for side in ("ours", "stock")]
            work = f"{each.label} ({each.figure.partition(',')[0]})"
            lines.append(Line([use if each is group[0] else "", work, *values, ratio(each.gain)], [each.row]))
    return Table(["Use", "Work", PLUGIN, STOCK, "Times as fast"], lines, text_columns=(0, 1))


def _pipelines(rows: dict[str, Row]) -> list[Row]:
    """From the least gain on new text to the most."""
    timed = [row for name, row in rows.items() if name.startswith("pipelines/") and _over_stock(row, NEW)]
    return sorted(timed, key=lambda row: _over_stock(row, NEW))


def range_sentence(rows: dict[str, Row]) -> str:
    if not (timed := _pipelines(rows)):
        return NO_RESULTS
    least, most = (f"{ratio(_over_stock(row, NEW))} ({label_of(row)})" for row in (timed[0], timed[-1]))
    if len(timed) == 1:
        return f"On new text, the gain over {STOCK} is {least}."
    return (
        "The gain depends on the pipeline and the language. On new text, over the "
        f"[pipelines that are timed](#speed), it runs from **{least}** to **{most}**."
    )


def range_table(rows: dict[str, Row]) -> Table:
    lines = [
        Line([label_of(row), *(ratio(_over_stock(row, each)) for each in (NEW, SEEN))], [row])
        for row in _pipelines(rows)
    ]
    return Table(["Pipeline", "Times as fast on new text", "On text that it has seen"], lines)
