"""The figures that the README shows, each from the card that measured it last."""

from collections.abc import Iterable
from typing import Any, NamedTuple

# By the name of the row, in the order in which they are shown.
WHOLE_PIPELINE = {
    "whole/new text": "Whole pipeline, new text",
    "whole/new web text": "Whole pipeline, new web text",
    "whole/text that it has seen": "Whole pipeline, seen text",
    "calls/nlp(text), median": "Whole pipeline, one sentence",
    "calls/32 threads through the Batcher, beside serial calls": "32 threads through the Batcher",
}
COMPONENTS = {
    "annotate/tok2vec + tagger, paragraphs": "Tag paragraphs",
    "annotate/tok2vec + tagger, sentences": "Tag sentences",
    "annotate/NER, paragraphs": "Find entities",
    "annotate/parser, paragraphs": "Parse",
}
TRANSFORMERS = {
    "speed/paragraphs, float32": "Transformer, float32",
    "speed/paragraphs, float16": "Transformer, float16",
}
TRAINING = {
    "train/tagger": "Train a tagger",
    "train/textcat": "Train a text classifier",
    "train/ner": "Train NER",
    "train/parser": "Train a parser",
    "speed/a training step, bfloat16": "Train a transformer, bfloat16",
}
IN_CHART = WHOLE_PIPELINE | TRANSFORMERS | COMPONENTS | TRAINING
IN_TABLE = WHOLE_PIPELINE | TRANSFORMERS | TRAINING
BENCHMARKS = "pipelines", "serving", "transformers"


class Headline(NamedTuple):
    label: str
    unit: str
    ours: float
    stock: float
    card: str

    @property
    def speedup(self) -> float:
        return self.stock / self.ours


def choose(labels: dict[str, str], files: Iterable[dict[str, Any]]) -> list[Headline]:
    """Rows that no file has are left out."""
    measured = [(row, saved["runs"][0]["card"]) for saved in files for row in saved["rows"]]
    # A row's run is its time, so a later measurement replaces an earlier one.
    latest = {row["name"]: (row, card) for row, card in sorted(measured, key=lambda pair: pair[0]["run"])}
    headlines = []
    for name, label in labels.items():
        if name in latest:
            row, card = latest[name]
            headlines.append(
                Headline(label, row["unit"], row["values"]["ours"], row["values"]["stock"], card)
            )
    return headlines
