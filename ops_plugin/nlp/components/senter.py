"""The sentence recognizer."""

from collections.abc import Callable

import spacy.pipeline
from spacy.attrs import SENT_START

from .token_classifier import ArgmaxClassifier


class SentenceRecognizer(ArgmaxClassifier, spacy.pipeline.SentenceRecognizer):
    _writes = _gold_attributes = (SENT_START,)

    def _truth_finder(self) -> Callable[..., int]:
        return lambda sent_start: int(sent_start == 1)
