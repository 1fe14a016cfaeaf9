"""The few figures in the README: those of its chart, and the range over pipelines and languages."""

from statistics import mean
from typing import NamedTuple

from ..results import Row, gain
from .kinds import label_of
from .tables import NO_RESULTS, ratio

NEW = "µs a word"
# Under each kind of work: the label, the workload and its figure. A label states its figure's conditions.
CHOSEN = {
    "Your own light pipelines": [
        ("Text classifier, bag of words", "pipelines/textcat, bag of words", NEW),
        (
            "NER with static vectors, on 200,000 words",
            "pipelines/NER with static vectors, 200,000 words",
            NEW,
        ),
        ("NER with static vectors, on 760,000 words", "pipelines/NER with static vectors", NEW),
        ("Span classifier", "pipelines/spancat", NEW),
    ],
    "Another language": [("de_core_news_sm, German", "pipelines/de_core_news_sm", NEW)],
    "English CNN": [
        ("en_core_web_sm, on web text", "uses/web text", NEW),
        ("en_core_web_sm, on speeches and novels", "pipelines/en_core_web_sm", NEW),
    ],
    "Transformer": [
        ("en_core_web_trf, random weights, float32", "transformers/paragraphs, float32", NEW),
        ("en_core_web_trf, random weights, float16", "transformers/paragraphs, float16", NEW),
    ],
    "Entity linking": [
        (
            "en_core_web_sm, linker with random weights",
            "pipelines/en_core_web_sm with an entity linker",
            NEW,
        )
    ],
    "Texts to a table": [
        ("en_core_web_sm, to_arrow", "tables/to_arrow", NEW),
        ("en_core_web_sm, 8 workers, after start-up", "tables/annotate, 8 workers", NEW),
    ],
    "Training": [
        ("CNN, a whole spacy pretrain", "commands/spacy pretrain", "s"),
        ("CNN, a whole spacy train", "commands/spacy train", "s"),
        ("Transformer step, random weights, bfloat16", "transformers/a training step, bfloat16", "ms"),
    ],
}


class Headline(NamedTuple):
    label: str
    row: Row
    gain: float


Headlines = dict[str, list[Headline]]


def _over_stock(row: Row, figure: str) -> float | None:
    """None if the row was not measured beside stock, or its answers were wrong."""
    return gain(figure, row.get("figures", {}).get(figure, {}), "stock") if row.get("agrees", True) else None


def choose(rows: dict[str, Row]) -> Headlines:
    """Each kind's figures run from the least gain to the most, and so do the kinds, by their means."""
    groups = {}
    for kind, chosen in CHOSEN.items():
        measured = [
            Headline(label, rows[name], found)
            for label, name, figure in chosen
            if (found := _over_stock(rows.get(name, {}), figure))
        ]
        if measured:
            groups[kind] = sorted(measured, key=lambda headline: headline.gain)
    return dict(sorted(groups.items(), key=lambda group: mean(each.gain for each in group[1])))


def range_sentence(rows: dict[str, Row]) -> str:
    timed = [
        Headline(label_of(row), row, found)
        for name, row in rows.items()
        if name.startswith("pipelines/") and (found := _over_stock(row, NEW))
    ]
    if not timed:
        return NO_RESULTS
    timed.sort(key=lambda headline: headline.gain)
    least, most = (f"**{ratio(each.gain)}** ({each.label})" for each in (timed[0], timed[-1]))
    return (
        "The gain depends on the pipeline and the language. On new text, compared with spaCy on "
        f"the same GPU, the speed-up of `nlp.pipe` runs from {least} to {most}."
    )
