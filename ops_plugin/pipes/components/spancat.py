"""The span classifier, with spans that are suggested on the host and one download of scores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import spacy.pipeline
from spacy.ml.extract_spans import forward as extract_spans_forward
from spacy.pipeline.spancat import ngram_suggester, preset_spans_suggester
from spacy.tokens import Doc
from thinc.api import Ops
from thinc.types import Ragged

from ...fusion.planner import in_sequence, kind_at
from ...fusion.thinc_internals import thinc_forward
from ..component import FastTrainable
from ..host_ops import HOST_OPS

Suggester = Callable[..., Ragged]

_WITH_GETITEM = thinc_forward("with_getitem")


def _on_host(spans: Ragged) -> Ragged:
    return Ragged(HOST_OPS.asarray(spans.dataXd), HOST_OPS.asarray(spans.lengths))


def _suggest_on_host(suggester: Suggester, docs: Sequence[Doc], *, ops: Ops | None = None) -> Ragged:
    """A user's own suggester may run a model, so it keeps the backend that it was given."""
    is_builtin = getattr(suggester, "func", None) in (ngram_suggester, preset_spans_suggester)
    return _on_host(suggester(docs, ops=HOST_OPS if is_builtin else ops))


class SpanCategorizer(FastTrainable, spacy.pipeline.SpanCategorizer):
    @property
    def suggester(self) -> Suggester:
        own = vars(self)["suggester"]
        return partial(_suggest_on_host, own) if self._takes_spans_on_host() else own

    @suggester.setter
    def suggester(self, suggester: Suggester) -> None:
        is_wrapped = isinstance(suggester, partial) and suggester.func is _suggest_on_host
        self.__dict__["suggester"] = (
            suggester.args[0] if isinstance(suggester, partial) and is_wrapped else suggester
        )

    def _takes_spans_on_host(self) -> bool:
        """Whether the spans pass untouched to the fused step that extracts them."""
        layers = in_sequence(self.model)
        passes_spans = kind_at(layers, 0) is _WITH_GETITEM and layers[0].attrs["idx"] == 0
        return passes_spans and kind_at(layers, 1) is extract_spans_forward

    def set_annotations(self, docs: Any, indices_scores: Any) -> None:
        spans, scores = indices_scores
        super().set_annotations(docs, (_on_host(spans), HOST_OPS.asarray(scores)))
