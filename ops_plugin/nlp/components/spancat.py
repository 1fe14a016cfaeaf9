"""The span classifier, with spans that are suggested and matched on the host, and one download of scores."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy
import spacy.pipeline
from spacy.ml.extract_spans import forward as extract_spans_forward
from spacy.pipeline.spancat import ngram_suggester, preset_spans_suggester
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Ops
from thinc.types import Ragged

from ...arrays import lengths_of
from ...fusion.parameters import is_usable
from ...fusion.planner import in_sequence, kind_at
from ...fusion.record import device_of, on_card_of
from ...ops.support.checks import F32, I64
from ...ops.updates import sum_of_squares
from ...upstream.thinc_internals import thinc_forward
from ..host_ops import HOST_OPS
from ..tokens.columns import Tokens
from ..training.alignment import frozen
from ..training.example_cache import Arrays
from .trainable import Trainable

Suggester = Callable[..., Ragged]

_WITH_GETITEM = thinc_forward("with_getitem")


def _on_host(spans: Ragged) -> Ragged:
    return Ragged(HOST_OPS.asarray(spans.dataXd), HOST_OPS.asarray(spans.lengths))


def _suggest_on_host(suggester: Suggester, docs: Sequence[Doc], *, ops: Ops | None = None) -> Ragged:
    """A user's own suggester may run a model, so it keeps the backend that it was given."""
    is_builtin = getattr(suggester, "func", None) in (ngram_suggester, preset_spans_suggester)
    return _on_host(suggester(docs, ops=HOST_OPS if is_builtin else ops))


def _gold_spans(example: Example, key: str) -> Arrays:
    """The start and end of each among the predicted tokens, and its label."""
    spans = frozen(example).get_aligned_spans_y2x(example.reference.spans.get(key, []), allow_overlap=True)
    bounds = numpy.array([(span.start, span.end) for span in spans], I64).reshape(-1, 2)
    return bounds, numpy.array([span.label for span in spans], "uint64")


def _find_rows(bounds: numpy.ndarray, counts: numpy.ndarray, spans: Ragged) -> numpy.ndarray:
    """Each one's row among the spans, or -1. As in spaCy, a span that is suggested twice has the last."""
    both = numpy.concatenate([spans.data, bounds])
    both -= both.min()
    docs, base = numpy.arange(len(counts)), both.max() + 1
    owners = numpy.concatenate([docs.repeat(numpy.asarray(spans.lengths)), docs.repeat(counts)])
    keys = (owners * base + both[:, 0]) * base + both[:, 1]
    suggested, wanted = numpy.split(keys, [len(spans.data)])
    order = suggested.argsort(kind="stable")
    rows = order[suggested.searchsorted(wanted, "right", order) - 1]
    return numpy.where(suggested[rows] == wanted, rows, -1)


class SpanCategorizer(Trainable, spacy.pipeline.SpanCategorizer):
    _works_on_docs = True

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

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        docs = tokens.export()
        self.set_annotations(docs, self.predict(docs))

    def get_loss(self, examples: Iterable[Example], spans_scores: tuple[Ragged, Any]) -> tuple[float, Any]:
        examples, (spans, scores) = list(examples), spans_scores
        if self._obstacle():
            return super().get_loss(examples, spans_scores)
        with on_card_of(self.model):
            device, spans = device_of(self.model), _on_host(spans)
            shape = len(spans.data), len(self.labels) + self.add_negative_label
            fits = is_usable(device, scores) and scores.shape == shape and scores.size
            if not fits or len(spans.lengths) != len(examples) or spans.lengths.sum() != len(scores):
                return super().get_loss(examples, spans_scores)
            targets = numpy.zeros(shape, F32)
            targets[self._gold_cells(examples, spans)] = 1
            if self.add_negative_label:
                targets[:, -1] = ~targets.any(axis=1)
            d_scores = device.compute("subtract", scores, device.upload(targets))
            if self.add_negative_label and (weight := self.cfg["negative_weight"]) != 1:
                weights = numpy.where(targets[:, -1:], F32.type(weight), F32.type(1))
                d_scores = device.compute("multiply", d_scores, device.upload(weights))
            return sum_of_squares(device, device.dense(d_scores)), d_scores

    def _gold_cells(self, examples: Sequence[Example], spans: Ragged) -> tuple[numpy.ndarray, numpy.ndarray]:
        """The row and the class of each gold span that was suggested."""
        make = partial(_gold_spans, key=self.key)
        bounds, labels = zip(
            *[self._golds.recall(each, make, [], self.key) for each in examples], strict=True
        )
        rows = _find_rows(numpy.concatenate(bounds), lengths_of(bounds), spans)
        found = numpy.concatenate(labels)[rows >= 0].tolist()
        classes = {label: i for i, label in enumerate(self.labels)}
        return rows[rows >= 0], numpy.array([classes[self.vocab.strings[label]] for label in found], I64)

    def set_annotations(self, docs: Any, indices_scores: Any) -> None:
        spans, scores = indices_scores
        super().set_annotations(docs, (_on_host(spans), HOST_OPS.asarray(scores)))
