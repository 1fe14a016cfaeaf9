"""The part-of-speech tagger."""

from collections.abc import Callable, Iterable

import numpy
import spacy.pipeline
from spacy.attrs import TAG
from spacy.strings import get_string_id

from ..tokens.columns import Tokens
from ..training.labels import DistinctLabels
from .token_classifier import MISSING, ArgmaxClassifier, ids_of_classes


class Tagger(DistinctLabels, ArgmaxClassifier, spacy.pipeline.Tagger):
    _writes = _gold_attributes = _label_attributes = (TAG,)

    def _labels_from(self, values: Iterable[tuple[str, ...]]) -> list[str]:
        return sorted(tag for (tag,) in values if tag)

    def _smoothing(self) -> float:
        return self.cfg["label_smoothing"]

    def _truth_finder(self) -> Callable[..., int]:
        numbers, prefix = {label: i for i, label in enumerate(self.labels)}, self.cfg["neg_prefix"]

        def find(tag: int) -> int:
            label = self.vocab.strings[tag]
            if prefix and label.startswith(prefix):
                return len(self.labels) + numbers[label.removeprefix(prefix)]
            return numbers[label] if label else MISSING

        return find

    def _write_classes(self, tokens: Tokens, classes: numpy.ndarray) -> None:
        labels = self.cfg["labels"]
        tags = ids_of_classes(classes, lambda number: get_string_id(labels[number]))
        tokens.write(TAG, tags, overwrite=self.cfg["overwrite"])
