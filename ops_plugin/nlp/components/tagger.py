"""The part-of-speech tagger."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy
import spacy.pipeline
from spacy.attrs import TAG
from spacy.strings import get_string_id

from ..tokens.columns import fill_columns, write_columns
from ..training.labels import DistinctLabels
from .token_classifier import MISSING, ArgmaxClassifier, are_choices_of

# For shorter docs, spaCy's loop over the tokens costs less than the two calls that move whole columns.
_BULK_TOKENS = 96


class Tagger(DistinctLabels, ArgmaxClassifier, spacy.pipeline.Tagger):
    _writes = _gold_attributes = _label_attributes = (TAG,)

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

    def set_annotations(self, docs: Any, batch_tag_ids: Any) -> None:
        hashes, overwrite = _hashes(self.labels), self.cfg["overwrite"]
        are_long = sum(map(len, batch_tag_ids)) >= _BULK_TOKENS * len(batch_tag_ids)
        if are_long and are_choices_of(batch_tag_ids, docs):
            tags = numpy.array(hashes, "uint64")[numpy.concatenate(batch_tag_ids)]
            (write_columns if overwrite else fill_columns)(docs, [TAG], tags)
        else:
            choices = [ids.tolist() if type(ids) is numpy.ndarray else ids for ids in batch_tag_ids]
            _HashedTagger(hashes, overwrite).set_annotations(docs, choices)


@lru_cache(maxsize=16)
def _hashes(labels: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(map(get_string_id, labels))


class _HashesByNumber(NamedTuple):
    strings: tuple[int, ...]


class _HashedTagger(spacy.pipeline.Tagger):
    """Only writes tags. Half of the time in spaCy's loop goes to hashing labels, so these come hashed."""

    # The labels are numbers, and the vocabulary gives the hash for each.
    labels: Any = None
    vocab: Any = None

    def __init__(self, hashes: tuple[int, ...], overwrite: bool) -> None:
        self.labels, self.vocab, self.cfg = (
            tuple(range(len(hashes))),
            _HashesByNumber(hashes),
            {"overwrite": overwrite},
        )
