"""The part-of-speech tagger."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy
import spacy.pipeline
from spacy.attrs import TAG
from spacy.strings import get_string_id

from ..tokens.columns import Tokens
from ..training.labels import DistinctLabels
from .token_classifier import MISSING, ArgmaxClassifier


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
        tokens.write(TAG, _hashes(self.labels)[classes], overwrite=self.cfg["overwrite"])


@lru_cache(maxsize=16)
def _hashes(labels: tuple[str, ...]) -> numpy.ndarray:
    return numpy.array(list(map(get_string_id, labels)), "uint64")
