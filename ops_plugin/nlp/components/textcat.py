"""The text classifiers, with one download of scores for each batch, where spaCy makes one for each score."""

from functools import partial

import numpy
import spacy.pipeline
import spacy.pipeline.textcat_multilabel

from ...device.recorder import NotRecordable
from ..runner.replay import Replayed
from ..tokens.columns import Tokens
from ..tokens.padded_tokens import Collector, PaddedTokens
from .trainable import Trainable


class _Categorizing(Trainable, Replayed):
    __slots__ = ()

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        self._write_scores(tokens, self._scores_on_host(tokens))

    def _record(self, padded: PaddedTokens) -> Collector:
        scores = padded.download(self._record_model(self.model, padded))
        if len(scores) != padded.n_docs:
            raise NotRecordable
        return lambda given: partial(self._write_scores, given, scores[: len(given)].copy())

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
