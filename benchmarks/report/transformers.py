"""The tables of transformer pipelines: their speed and memory on a card, and their answers on the CPU."""

from ..results import Row
from .markdown import number, ratio, table

OTHER_SIDES = {"stock": "stock", "mixed": "stock, `mixed_precision`"}


def _group(rows: list[Row], group: str) -> dict[str, Row]:
    """The group's rows, by the rest of their names."""
    return {row["name"].partition("/")[2]: row for row in rows if row["name"].partition("/")[0] == group}


def _outcome(met: bool) -> str:
    return "met" if met else "**missed**"


def _error(value: float) -> str:
    return f"{value:.1e}"


def _speed_line(name: str, row: Row) -> list[str]:
    values, ours = row["values"], row["values"]["ours"]
    others = [
        f"{number(values[side])} ({ratio(values[side] / ours)})" if side in values else ""
        for side in OTHER_SIDES
    ]
    bar = f"{row['bars']['stock']:g}x stock: {_outcome(row['met'])}" if row["bars"] else ""
    return [f"{name} ({row['unit']})", row["weights"], number(ours), *others, bar]


def _memory_line(name: str, row: Row) -> list[str]:
    sizes = [
        f"{number(row['mib'][side])} ({number(row['reserved_mib'][side])})" if side in row["mib"] else ""
        for side in ("ours", *OTHER_SIDES)
    ]
    limit = "stock" if "stock" in row["mib"] else number(row["most_mib"])
    return [name, *sizes, f"below {limit}: {_outcome(row['memory_met'])}"]


def _closeness(row: Row) -> str:
    errors = ", ".join(f"{_error(error)} in {precision}" for precision, error in row["errors"].items())
    return f"With {row['weights']} weights, the relative error of `trf_data` from stock's is {errors}."


def _repeating(precision: str, row: Row) -> str:
    outcome = "the same" if row["repeats"] else "**other**"
    return f"In {precision}, two runs of {row['steps']} training steps from one seed give {outcome} bytes."


def transformer_tables(rows: list[Row]) -> list[str]:
    timed, sides = _group(rows, "speed") | _group(rows, "long"), ["ours", *OTHER_SIDES.values()]
    sentences = [
        *map(_closeness, _group(rows, "closeness").values()),
        *(_repeating(*item) for item in sorted(_group(rows, "repeating").items())),
    ]
    return [
        *table(
            "Whole pipelines on new text. Each work names our precision, and stock's is float32.",
            ["Work", "Transformer weights", *sides, "Bar"],
            [_speed_line(*item) for item in timed.items()],
        ),
        *table(
            "Peak GPU memory in MiB, with the weights. In brackets is what PyTorch had reserved.",
            ["Work", *sides, "Bar"],
            [_memory_line(*item) for item in timed.items()],
        ),
        *([" ".join(sentences)] if sentences else []),
    ]


def _changes_line(precision: str, row: Row) -> list[str]:
    changed = [f"{total - same:,} of {total:,}" for same, total in row["counts"].values()]
    return [precision, *changed, _error(row["error"]), _outcome(row["met"]) if "met" in row else ""]


def _hugging_face_line(name: str, row: Row) -> list[str]:
    pieces = "the same" if row["same_pieces"] else "**differ**"
    errors = _error(row["error"]), _error(row["pooled_error"])
    return [f"`{name}`", f"{row['words']:,}", pieces, *errors, _outcome(row["met"])]


def transformer_accuracy_tables(rows: list[Row]) -> list[str]:
    return [
        *table(
            "Annotations of `en_core_web_trf`, with its real weights, that differ from stock's.",
            ["Precision", "Tags", "Arcs", "Entities", "Relative error of `trf_data`", "Bar"],
            [_changes_line(*item) for item in _group(rows, "annotations").items()],
        ),
        *table(
            "Real models under spacy-transformers in float32, with their relative errors from stock.",
            ["Model", "Words", "Wordpieces and alignment", "`trf_data`", "Pooled vectors", "Bar"],
            [_hugging_face_line(*item) for item in _group(rows, "hugging face").items()],
        ),
    ]
