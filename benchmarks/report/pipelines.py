"""The tables of a CNN pipeline as a whole."""

from .figures import growth, labelled, side_by_side
from .saved import Saved, subject
from .tables import SPACY_ON_CPU, Comparison, Line, Table, changed

SPEEDS = {
    "whole/new text": "New text",
    "whole/new web text": "New web text",
    "whole/new text, with a sentencizer and an entity ruler": "New text, with more rules",
    "whole/text that it has seen": "Text that it has seen",
    "annotate/whole pipeline, sentences": "Sentences that it has seen",
    "annotate/one text of 100,000 words, ours in 512 MiB": "One long text",
}
MEMORY = {"memory/annotating paragraphs": "Paragraphs", "memory/one text of 100,000 words": "One long text"}


def speed(saved: Saved) -> Table:
    return side_by_side(labelled(saved.named("pipelines", *SPEEDS), SPEEDS))


def memory(saved: Saved) -> Table:
    return side_by_side(labelled(saved.named("pipelines", *MEMORY), MEMORY))


def scaling(saved: Saved) -> Table:
    return growth(saved.rows("pipelines", "scale/(?!training|rules)"))


def agreement_with_stock(saved: Saved) -> Table:
    rows = [row for row in saved.rows("pipelines") if "differ" in row]
    lines = [Line([subject(row), f"{row['differ']:,} of {row['words']:,}"], [row]) for row in rows]
    return Table(["Text", "Tokens that differ in any annotation"], lines)


def agreement_with_cpu(saved: Saved) -> Table:
    lines = []
    for row in saved.rows("accuracy"):
        name, (plugin, cpu) = row["name"], row["tag_acc"]
        cells = [name, *changed(row["counts"]), f"{plugin:.2f}", f"{cpu:.2f}"]
        score = Comparison(name, f"Tag accuracy with {name}", SPACY_ON_CPU, "score", plugin - cpu)
        lines.append(Line(cells, [row], [score]))
    return Table(["With", "Tags", "Arcs", "Entities", "Tag accuracy", "On the CPU"], lines)
