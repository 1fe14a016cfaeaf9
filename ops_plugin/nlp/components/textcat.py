"""The text classifiers, with one download of scores for each batch, where spaCy makes one for each score."""

from collections.abc import Sequence
from typing import Any

import spacy.pipeline
import spacy.pipeline.textcat_multilabel
from spacy.tokens import Doc

from ..component import FastTrainable
from ..host_ops import HOST_OPS


class _Categorizing(FastTrainable):
    __slots__ = ()
    _writes = ()

    def set_annotations(self, docs: Sequence[Doc], scores: Any) -> None:
        self._stock.set_annotations(docs, HOST_OPS.asarray(scores))


class TextCategorizer(_Categorizing, spacy.pipeline.TextCategorizer):  # type: ignore[misc]
    pass


class MultiLabel_TextCategorizer(  # type: ignore[misc]
    _Categorizing, spacy.pipeline.textcat_multilabel.MultiLabel_TextCategorizer
):
    pass
