"""The text classifiers, with one download of scores for each batch, where spaCy makes one for each score."""

from types import SimpleNamespace

import spacy.pipeline
import spacy.pipeline.textcat_multilabel

from ..tokens.columns import Tokens
from .trainable import Trainable


class _Categorizing(Trainable):
    __slots__ = ()

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        # spaCy touches only the `cats` of each doc.
        found = [SimpleNamespace(cats={}) for _ in range(len(tokens))]
        self._stock.set_annotations(found, self._scores_on_host(tokens))
        tokens.write_cats([each.cats for each in found])


class TextCategorizer(_Categorizing, spacy.pipeline.TextCategorizer):  # type: ignore[misc]
    pass


class MultiLabel_TextCategorizer(  # type: ignore[misc]
    _Categorizing, spacy.pipeline.textcat_multilabel.MultiLabel_TextCategorizer
):
    pass
