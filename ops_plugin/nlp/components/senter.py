"""The sentence recognizer."""

from collections.abc import Callable

import numpy
import spacy.pipeline
from spacy.attrs import SENT_START

from ..tokens.columns import Tokens
from .token_classifier import ArgmaxClassifier


class SentenceRecognizer(ArgmaxClassifier, spacy.pipeline.SentenceRecognizer):
    _writes = _gold_attributes = (SENT_START,)

    def _truth_finder(self) -> Callable[..., int]:
        return lambda sent_start: int(sent_start == 1)

    def _write_classes(self, tokens: Tokens, classes: numpy.ndarray) -> None:
        starts = numpy.where(classes == 1, 1, -1).view("uint64")
        tokens.write(SENT_START, starts, overwrite=self.cfg["overwrite"])
