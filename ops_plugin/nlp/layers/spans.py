"""The rows of each suggested span: as a sequence of its own, or pooled into one row."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy
from thinc.api import Model
from thinc.types import Ragged

from ...arrays import offsets_of, ranges
from ...device.array_types import Array
from ...device.recorder import NotRecordable
from ...fusion.batch import Batch, Form, Layout, Lengths
from ...fusion.exchange import StandIn, Value, adopt, export, gradient_rows, input_gradient, is_batch
from ...fusion.planner import kind_at, plan_for
from ...fusion.record import kind_of
from ...fusion.step import Note, Plan, Result, Step, no_backprop
from ...ops.ends import take_rows
from ...ops.fused.spans import MOST_POOLINGS, POOLINGS, DeviceRuns, backprop_pooled_ngrams, pool_spans
from ...ops.support.checks import F32, I32, I64, host_array
from ...ops.support.packing import upload_together
from ...ops.tables import add_rows
from ...upstream.thinc_internals import thinc_forward
from ..tokens.spans import SpanRuns

_CONCATENATE = thinc_forward("concatenate")
_POOLING_OF = {thinc_forward(f"reduce_{name}"): name for name in POOLINGS}


class _Spans(NamedTuple):
    starts: numpy.ndarray  # among all the batch's rows
    lengths: numpy.ndarray


class Ngrams(SpanRuns):
    """Runs that `of_ngrams` has made, for which a backward pass knows where each token's spans are."""


class RecordedRuns(StandIn):
    """Stands for the spans of padded tokens. Each replay uploads their runs."""

    def __init__(self, runs: DeviceRuns) -> None:
        self.runs = runs

    def export(self) -> None:
        raise NotRecordable


class ExtractSpans(Step):
    """Its input is the tokens' vectors, and each doc's spans as (start, end)."""

    gives = Form.RAGGED

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        branches = nodes[1].layers if kind_at(nodes, 1) is _CONCATENATE else nodes[1:2]
        kinds = list(map(kind_of, branches))
        if 0 < len(kinds) <= MOST_POOLINGS and all(kind in _POOLING_OF for kind in kinds):
            return PooledSpans(nodes[:2], [_POOLING_OF[kind] for kind in kinds if kind])
        return cls(nodes[:1])

    def takes(self, X: Value, is_train: bool) -> bool:
        vectors, spans = adopt(self.device, X[0]), export(X[1])
        if not is_batch(vectors, Form.RAGGED) or not isinstance(spans, Ragged) or not spans.data.size:
            return False
        counts = host_array(self.device, spans.lengths)
        if len(counts) != len(vectors.lengths) or counts.sum() != len(spans.data) or counts.min() < 0:
            return False
        starts, lengths = self._locate(vectors, spans)
        are_inside = starts.min() >= 0 and (starts + lengths).max() <= vectors.n_rows
        return bool(are_inside and lengths.min() >= 0 and lengths.any())

    def _locate(self, vectors: Batch, spans: Ragged) -> _Spans:
        bounds, counts = (host_array(self.device, part).astype(I64) for part in (spans.data, spans.lengths))
        doc_starts = numpy.repeat(offsets_of(vectors.lengths)[:-1], counts)
        return _Spans(doc_starts + bounds[:, 0], bounds[:, 1] - bounds[:, 0])

    def run(self, X: Value, is_train: bool) -> Result:
        device, vectors, spans = self.device, adopt(self.device, X[0]), export(X[1])
        starts, lengths = self._locate(vectors, spans)
        rows, layout, shape = device.upload(ranges(starts, lengths)), vectors.layout, vectors.shape

        def backprop(dY: Value) -> tuple[Value, Ragged]:
            dX = device.zeros(shape, F32)
            add_rows(device, dX, gradient_rows(device, dY, (len(rows), shape[1])), rows)
            return input_gradient(device, dX, layout, dY), spans

        Y = take_rows(device, vectors.rows, rows)
        return Batch.of(device, Y, Layout(Form.RAGGED, Lengths(device, lengths))), backprop


class PooledSpans(Step):
    """Stands for the extraction and the reductions behind it. For runs of spans, that is one kernel."""

    gives, records = Form.MATRIX, True

    def __init__(self, nodes: Sequence[Model], poolings: Sequence[str]) -> None:
        super().__init__(nodes)
        self._poolings = poolings
        self._in_turn = Plan([ExtractSpans(nodes[:1]), *plan_for(nodes[1]).steps])

    def describe(self) -> Iterator[Note]:
        return self._in_turn.describe()

    def takes(self, X: Value, is_train: bool) -> bool:
        return True

    def run(self, X: Value, is_train: bool) -> Result:
        device, vectors, spans = self.device, adopt(self.device, X[0]), X[1]
        if (is_train and type(spans) is not Ngrams) or not is_batch(vectors, Form.RAGGED):
            return self._in_turn.run(X, is_train)
        if type(spans) is RecordedRuns:
            runs = spans.runs
        elif isinstance(spans, SpanRuns) and _are_rows_of(vectors, spans):
            buffer, addresses = upload_together(device, spans.offsets, spans.starts, spans.lengths)
            runs = DeviceRuns(addresses, len(spans.starts), spans.n_spans, buffer)
        else:
            return self._in_turn.run(X, is_train)
        if is_train:
            return self._train(vectors, spans, runs)
        rows, poolings = vectors.rows, self._poolings

        def pool(start: int, stop: int) -> Array:
            return pool_spans(device, rows, runs, poolings, start, stop)

        return Batch(device, pool, (runs.n_spans, len(poolings) * vectors.width)), no_backprop

    def _train(self, vectors: Batch, spans: Ngrams, runs: DeviceRuns) -> Result:
        device, poolings, x_shape, layout = self.device, self._poolings, vectors.shape, vectors.layout
        which = device.empty((runs.n_spans, vectors.width), I32) if "max" in poolings else None
        Y = pool_spans(device, vectors.rows, runs, poolings, 0, runs.n_spans, which)
        y_shape, n_sizes = Y.shape, runs.n_runs // len(vectors.lengths)

        def backprop(dY: Value) -> tuple[Value, Ngrams]:
            d_pooled = gradient_rows(device, dY, y_shape)
            dX = backprop_pooled_ngrams(device, x_shape, d_pooled, which, runs, n_sizes, poolings)
            return input_gradient(device, dX, layout, dY), spans

        return Batch.of(device, Y), backprop


def _are_rows_of(vectors: Batch, spans: SpanRuns) -> bool:
    """Whether the encoder has given a row for each token."""
    has_same_texts = numpy.array_equal(offsets_of(vectors.lengths), spans.text_offsets)
    return has_same_texts and vectors.n_rows == spans.text_offsets[-1]
