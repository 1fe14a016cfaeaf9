"""The text classifiers, with one download of scores for each batch, where spaCy makes one for each score."""

import numpy
import spacy.pipeline
import spacy.pipeline.textcat_multilabel

from ..tokens.columns import Tokens
from .trainable import ChoosingOnHost


class _Categorizing(ChoosingOnHost):
    __slots__ = ()
    _scores_each_token = False

    def _write_scores(self, tokens: Tokens, scores: numpy.ndarray) -> None:
        labels = self._stock.labels
        if scores.shape != (len(tokens), len(labels)) or scores.dtype.kind != "f":
            return self._set_on_docs(tokens, scores)
        tokens.write_cats([dict(zip(labels, row, strict=True)) for row in scores.tolist()])


class TextCategorizer(_Categorizing, spacy.pipeline.TextCategorizer):  # type: ignore[misc]
    pass


class MultiLabel_TextCategorizer(  # type: ignore[misc]
    _Categorizing, spacy.pipeline.textcat_multilabel.MultiLabel_TextCategorizer
):
    pass
