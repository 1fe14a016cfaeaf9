"""The rows of each suggested span, as a sequence of its own."""

from typing import NamedTuple

import numpy
from thinc.types import Ragged

from ...arrays import offsets_of, ranges
from ...fusion.batch import Batch, Form, Layout, Lengths
from ...fusion.exchange import Value, adopt, gradient_rows, input_gradient, is_batch
from ...fusion.step import Result, Step
from ...ops.ends import take_rows
from ...ops.support.checks import F32, I64, host_array
from ...ops.tables import add_rows


class _Spans(NamedTuple):
    starts: numpy.ndarray  # among all the batch's rows
    lengths: numpy.ndarray


class ExtractSpans(Step):
    """Its input is the tokens' vectors, and each doc's spans as (start, end)."""

    gives = Form.RAGGED

    def takes(self, X: Value, is_train: bool) -> bool:
        vectors, spans = adopt(self.device, X[0]), X[1]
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
        device, vectors, spans = self.device, adopt(self.device, X[0]), X[1]
        starts, lengths = self._locate(vectors, spans)
        rows, layout, shape = device.upload(ranges(starts, lengths)), vectors.layout, vectors.shape

        def backprop(dY: Value) -> tuple[Value, Ragged]:
            dX = device.zeros(shape, F32)
            add_rows(device, dX, gradient_rows(device, dY, (len(rows), shape[1])), rows)
            return input_gradient(device, dX, layout, dY), spans

        Y = take_rows(device, vectors.rows, rows)
        return Batch.of(device, Y, Layout(Form.RAGGED, Lengths(device, lengths))), backprop
