"""The tables of transformer pipelines: their speed and memory on a card, and their answers."""

from ..results import Row
from .figures import Figure, side_by_side
from .saved import Saved, subject
from .tables import STOCK, Line, Table, changed, yes_or_no

RIVALS = {"stock": STOCK, "mixed": "With `mixed_precision`"}
TIMED = "speed/|long/"


def with_weights(label: str, row: Row) -> str:
    """Wherever a time is shown, so is the fact that it was measured with random weights."""
    return f"{label}, {row['weights']} weights"


def speed(saved: Saved) -> Table:
    rows = saved.rows("transformers", TIMED)
    return side_by_side([Figure.of(row, with_weights(subject(row), row)) for row in rows], RIVALS)


def memory(saved: Saved) -> Table:
    figures = [
        Figure(subject(row), unit, row[key], row)
        for key, unit in (("mib", "MiB in use"), ("reserved_mib", "MiB reserved"))
        for row in saved.rows("transformers", TIMED)
    ]
    return side_by_side(figures, RIVALS)


def _error(value: float) -> str:
    return f"{value:.1e}"


def closeness(saved: Saved) -> Table:
    lines = [
        Line([with_weights(precision, row), _error(error)], [row])
        for row in saved.named("transformers", "closeness")
        for precision, error in row["errors"].items()
    ]
    return Table(["Precision", "Relative error of `trf_data`"], lines)


def repeating(saved: Saved) -> Table:
    lines = [
        Line([subject(row), str(row["steps"]), yes_or_no(row["repeats"])], [row])
        for row in saved.rows("transformers", "repeating/")
    ]
    return Table(["Precision", "Steps", "Same bytes twice"], lines)


def annotations(saved: Saved) -> Table:
    lines = [
        Line([subject(row), *changed(row["counts"]), _error(row["error"])], [row])
        for row in saved.rows("transformer_accuracy", "annotations/")
    ]
    return Table(["Precision", "Tags", "Arcs", "Entities", "Relative error of `trf_data`"], lines)


def hugging_face(saved: Saved) -> Table:
    lines = []
    for row in saved.rows("transformer_accuracy", "hugging face/"):
        inputs = [f"`{subject(row)}`", f"{row['words']:,}", yes_or_no(row["same_pieces"])]
        lines.append(Line([*inputs, _error(row["error"]), _error(row["pooled_error"])], [row]))
    header = ["Model", "Words", "Same wordpieces and alignment", "Error of `trf_data`", "Of pooled vectors"]
    return Table(header, lines)
