"""textcat and spancat, with one download of scores per batch, and spans suggested on the host."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import spacy.pipeline
from spacy.pipeline.spancat import ngram_suggester, preset_spans_suggester
from spacy.pipeline.textcat_multilabel import MultiLabel_TextCategorizer as _MultiLabel
from spacy.tokens import Doc
from thinc.types import Ragged

from ...fusion.plan import in_sequence, kind_at, thinc_forward
from ..steps.layers import HOST_OPS, SPANS

_WITH_GETITEM = thinc_forward("with_getitem")


class _Categorizing:
    __slots__ = ()

    def set_annotations(self, docs: Sequence[Doc], scores: Any) -> None:
        super().set_annotations(docs, HOST_OPS.asarray(scores))  # type: ignore[misc]


class TextCategorizer(_Categorizing, spacy.pipeline.TextCategorizer):  # type: ignore[misc]
    pass


class MultiLabel_TextCategorizer(_Categorizing, _MultiLabel):  # type: ignore[misc]
    pass


def _on_host(spans: Ragged) -> Ragged:
    return Ragged(HOST_OPS.asarray(spans.dataXd), HOST_OPS.asarray(spans.lengths))


def _suggest_on_host(suggester: Any, docs: Sequence[Doc], *, ops: Any = None) -> Ragged:
    is_builtin = getattr(suggester, "func", None) in (ngram_suggester, preset_spans_suggester)
    return _on_host(suggester(docs, ops=HOST_OPS if is_builtin else ops))


class SpanCategorizer(spacy.pipeline.SpanCategorizer):
    @property  # type: ignore[override]
    def suggester(self) -> Any:
        """Only the fused model is known to take spans that are on the host."""
        own, layers = vars(self)["suggester"], in_sequence(self.model)
        is_known = (
            kind_at(layers, 0) is _WITH_GETITEM
            and layers[0].attrs["idx"] == 0
            and kind_at(layers, 1) is SPANS
        )
        return partial(_suggest_on_host, own) if is_known else own

    @suggester.setter
    def suggester(self, suggester: Any) -> None:
        is_ours = getattr(suggester, "func", None) is _suggest_on_host
        self.__dict__["suggester"] = suggester.args[0] if is_ours else suggester

    def set_annotations(self, docs: Any, indices_scores: Any) -> None:
        spans, scores = indices_scores
        super().set_annotations(docs, (_on_host(spans), HOST_OPS.asarray(scores)))
