"""The span classifier, which works on columns and downloads only the scores that can matter."""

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
from ...device.array_types import Array
from ...device.recorder import NotRecordable
from ...fusion.batch import Batch, Form
from ...fusion.exchange import adopt, export, is_batch
from ...fusion.parameters import is_usable
from ...fusion.planner import in_sequence, kind_at, plan_for
from ...fusion.record import device_of, on_card_of
from ...ops.fused.losses import binary_errors
from ...ops.fused.spans import DeviceRuns
from ...ops.support.checks import I64
from ...upstream.thinc_internals import thinc_forward
from ..host_ops import HOST_OPS
from ..layers.spans import Ngrams, RecordedRuns
from ..runner.replay import Replayed
from ..tokens.columns import Tokens
from ..tokens.examples import ExampleBatch
from ..tokens.padded_tokens import Collector, PaddedTokens, padded_offsets
from ..tokens.spans import SpanRuns
from ..training.alignment import GoldSpans, aligned_spans_at_once, frozen
from ..training.example_cache import Arrays
from .span_choice import SpanChoice
from .trainable import BatchUpdating

Suggester = Callable[..., Ragged]

_WITH_GETITEM = thinc_forward("with_getitem")


def _on_host(spans: Ragged) -> Ragged:
    return Ragged(HOST_OPS.asarray(spans.dataXd), HOST_OPS.asarray(spans.lengths))


def _suggest_on_host(suggester: Suggester, docs: Sequence[Doc], *, ops: Ops | None = None) -> Ragged:
    """A user's own suggester may run a model, so it keeps the backend that it was given."""
    is_builtin = getattr(suggester, "func", None) in (ngram_suggester, preset_spans_suggester)
    return _on_host(suggester(docs, ops=HOST_OPS if is_builtin else ops))


def _setting_of(suggester: Suggester, builtin: Suggester, name: str) -> Any:
    """None unless the suggester is this one of spaCy's, as its registered function builds it."""
    is_builtin = type(suggester) is partial and suggester.func is builtin and not suggester.args
    return suggester.keywords.get(name) if is_builtin else None  # type: ignore[attr-defined]


def _gold_spans(example: Example, key: str) -> Arrays:
    """The start and end of each among the predicted tokens, and its label."""
    spans = frozen(example).get_aligned_spans_y2x(example.reference.spans.get(key, []), allow_overlap=True)
    bounds = numpy.array([(span.start, span.end) for span in spans], I64).reshape(-1, 2)
    return bounds, numpy.array([span.label for span in spans], "uint64")


def _rows_among_ngrams(gold: GoldSpans, spans: SpanRuns, sizes: list[int]) -> numpy.ndarray:
    """As `_find_rows`, with no search."""
    place_of, (starts, stops) = {size: place for place, size in enumerate(sizes)}, gold.bounds.T
    places = numpy.array([place_of.get(size, -1) for size in (stops - starts).tolist()], I64)
    return numpy.where(places < 0, -1, spans.offsets[gold.owners * len(sizes) + places] + starts)


def _find_rows(gold: GoldSpans, spans: Ragged) -> numpy.ndarray:
    """Each one's row among the spans, or -1. As in spaCy, a span that is suggested twice has the last."""
    both = numpy.concatenate([spans.data, gold.bounds])
    both -= both.min()
    docs, base = numpy.arange(len(spans.lengths)), both.max() + 1
    owners = numpy.concatenate([docs.repeat(numpy.asarray(spans.lengths)), gold.owners])
    keys = (owners * base + both[:, 0]) * base + both[:, 1]
    suggested, wanted = numpy.split(keys, [len(spans.data)])
    order = suggested.argsort(kind="stable")
    rows = order[suggested.searchsorted(wanted, "right", order) - 1]
    return numpy.where(suggested[rows] == wanted, rows, -1)


class SpanCategorizer(BatchUpdating, Replayed, spacy.pipeline.SpanCategorizer):
    _update_name = "SpanCategorizer.update"

    @property
    def _ngram_sizes(self) -> list[int] | None:
        sizes = _setting_of(vars(self)["suggester"], ngram_suggester, "sizes")
        is_plain = type(sizes) in (list, tuple) and all(type(size) is int and size > 0 for size in sizes)
        return list(sizes) if is_plain else None

    @property
    def _preset_key(self) -> str | None:
        return _setting_of(vars(self)["suggester"], preset_spans_suggester, "spans_key")

    @property
    def _works_on_docs(self) -> bool:  # type: ignore[override]
        """Preset spans come as columns, unless the component that found them has made docs anyway."""
        return not (self._takes_spans_on_host() and (self._ngram_sizes or self._preset_key))

    @property
    def _summary(self) -> str:  # type: ignore[override]
        if not self._takes_spans_on_host():
            return "works on whole batches of docs, since its model does not start as spaCy's does"
        return "works on whole batches" + " of docs, since its suggester takes docs" * self._works_on_docs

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

    def _suggest(self, tokens: Tokens) -> SpanRuns | Ragged:
        """Gives the suggester's own answer where that has no form as runs."""
        if sizes := self._ngram_sizes:
            return SpanRuns.of_ngrams(tokens.offsets, sizes)
        if (key := self._preset_key) is not None and (preset := tokens.spans.get(key)):
            counts: Any = numpy.bincount(preset.owners, minlength=len(tokens))
            spans = Ragged(numpy.stack([preset.starts, preset.stops], axis=1), counts)  # type: ignore[arg-type]
        else:
            spans = self.suggester(tokens.docs(), ops=self.model.ops)
            if key is None:
                # A user's suggester may have changed the docs.
                tokens.reread()
        return SpanRuns.of_spans(tokens.offsets, spans) or spans

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        if not self._takes_spans_on_host():
            return self._set_on_docs(tokens, self.predict(tokens.export()))
        spans = self._suggest(tokens)
        if not (spans.n_spans if isinstance(spans, SpanRuns) else spans.lengths.sum()):
            return tokens.write_spans(self.key, SpanChoice.nothing())
        with on_card_of(self.model):
            scores = adopt(device_of(self.model), plan_for(self.model).run((tokens, spans), False)[0])
            if isinstance(spans, SpanRuns) and is_batch(scores, Form.MATRIX):
                choice = SpanChoice(self, spans)
                if scores.shape == (spans.n_spans, choice.n_classes):
                    return tokens.write_spans(self.key, choice.from_device(scores.device, scores.rows))
            self._set_on_docs(tokens, (export(spans), HOST_OPS.asarray(export(scores))))

    def _record(self, padded: PaddedTokens) -> Collector:
        sizes, n_docs = self._ngram_sizes, padded.n_docs
        if not (sizes and self._takes_spans_on_host()):
            raise NotRecordable
        n_runs, n_spans = n_docs * len(sizes), padded.n_rows * len(sizes)
        inputs = [padded.recorder.input((n,), I64) for n in (n_runs + 1, n_runs, n_runs)]
        runs = RecordedRuns(DeviceRuns([each.address for each in inputs], n_runs, n_spans))
        scores = padded.download(self._record_model(self.model, (padded, runs)))
        if len(scores) != n_spans:
            raise NotRecordable

        def load(given: Tokens) -> bool:
            spans = SpanRuns.of_ngrams(padded_offsets(given, n_docs), sizes)
            for each, values in zip(inputs, (spans.offsets, spans.starts, spans.lengths), strict=True):
                each.on_host[:] = values
            return True

        def collect(given: Tokens) -> Callable[[], None]:
            spans = SpanRuns.of_ngrams(given.offsets, sizes)
            return partial(self._write_scores, given, spans, scores[: spans.n_spans].copy())

        padded.loaders.append(load)
        padded.conditions.append(lambda: self._ngram_sizes == sizes)
        return collect

    def _may_replay(self) -> bool:
        return super()._may_replay() and bool(self._ngram_sizes)

    def _write_scores(self, tokens: Tokens, spans: SpanRuns, scores: numpy.ndarray) -> None:
        choice = SpanChoice(self, spans)
        if scores.shape[1] != choice.n_classes:
            return self._set_on_docs(tokens, (spans.export(), scores))
        tokens.write_spans(self.key, choice.from_host(scores))

    def _only_reads_examples(self) -> bool:
        """A suggester of the user's may do anything."""
        return bool(self._ngram_sizes or self._preset_key) and super()._only_reads_examples()

    def _takes_update(self, tokens: Tokens) -> bool:
        sizes = self._ngram_sizes
        return bool(sizes and min(sizes) <= tokens.lengths.max(initial=0) and self._takes_spans_on_host())

    def _add_gradients(self, examples: ExampleBatch) -> float:
        tokens, sizes = examples.predicted, self._ngram_sizes or []
        spans = Ngrams.of_ngrams(tokens.offsets, sizes)
        scores, backprop = self._begin_update(tokens, (tokens, spans))
        if is_batch(scores, Form.MATRIX) and scores.shape == (spans.n_spans, self._n_classes):
            gold = self._aligned_gold(examples)
            loss, d_scores = self._loss(scores.rows, gold, _rows_among_ngrams(gold, spans, sizes))
            backprop(Batch.of(scores.device, d_scores))
        else:
            loss, d_scores = self.get_loss(examples, (spans.export(), export(scores)))
            backprop(d_scores)
        return loss

    @property
    def _n_classes(self) -> int:
        return len(self.labels) + self.add_negative_label

    def get_loss(self, examples: Iterable[Example], spans_scores: tuple[Ragged, Any]) -> tuple[float, Any]:
        examples, (spans, scores) = ExampleBatch.of(examples), spans_scores
        if self._obstacle():
            return super().get_loss(examples, spans_scores)
        with on_card_of(self.model):
            device, spans = device_of(self.model), _on_host(spans)
            shape = len(spans.data), self._n_classes
            fits = is_usable(device, scores) and scores.shape == shape and scores.size
            if not fits or len(spans.lengths) != len(examples) or spans.lengths.sum() != len(scores):
                return super().get_loss(examples, spans_scores)
            gold = self._aligned_gold(examples)
            return self._loss(device.dense(scores), gold, _find_rows(gold, spans))

    def _aligned_gold(self, examples: ExampleBatch) -> GoldSpans:
        if gold := aligned_spans_at_once(examples, self.key):
            return gold
        make = partial(_gold_spans, key=self.key)
        bounds, labels = zip(
            *[self._golds.recall(each, make, [], self.key) for each in examples], strict=True
        )
        owners = numpy.arange(len(examples)).repeat(lengths_of(bounds))
        return GoldSpans(owners, numpy.concatenate(bounds), numpy.concatenate(labels))

    def _loss(self, scores: Array, gold: GoldSpans, rows: numpy.ndarray) -> tuple[float, Array]:
        """`rows` has each gold span's row of the scores, or -1 if it was not suggested."""
        numbers, strings = {label: i for i, label in enumerate(self.labels)}, self.vocab.strings
        classes = numpy.array([numbers[strings[label]] for label in gold.labels[rows >= 0].tolist()], I64)
        truths, rows, weight = numpy.zeros(scores.shape, "uint8"), rows[rows >= 0], 1.0
        truths[rows, classes] = 1
        if self.add_negative_label:
            truths[:, -1], truths[rows, -1], weight = 1, 0, self.cfg["negative_weight"]
        return binary_errors(device_of(self.model), scores, truths, weight)

    def set_annotations(self, docs: Iterable[Doc], indices_scores: tuple[Ragged, Array]) -> None:
        spans, scores = indices_scores
        super().set_annotations(docs, (_on_host(spans), HOST_OPS.asarray(scores)))
