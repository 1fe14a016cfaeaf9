"""Replays a plain model's prediction for a small matrix."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from thinc.model import Model

from ..device.array_types import Array
from ..device.base import Device
from ..device.recorder import NotRecordable, recording_on
from ..device.recording import Recording
from ..ops.support.checks import F32
from ..upstream.thinc_internals import layers_with_state
from .batch import Batch, Form
from .exchange import Value, is_batch, is_float_matrix
from .size_classes import RecordingCache, padded_rows
from .step import Plan
from .watching import WeightArrays

# A replay also copies its input and its output, so it pays only in place of several layers' launches.
_FEWEST_LAYERS = 3
# The product's kernel takes this many rows at a time anyway.
_FEWEST_ROWS = 32


class _Recorded(NamedTuple):
    recording: Recording
    X: Array
    Y: Array


class _Attempt(NamedTuple):
    weights: WeightArrays
    recorded: _Recorded | None


def replay_pays(model: Model, plan: Plan) -> bool:
    is_deep = len(layers_with_state(model)) >= _FEWEST_LAYERS
    return is_deep and plan.is_recordable and plan.reach(Form.MATRIX) == 0


class MatrixReplays:
    """It belongs to a plan, which is dropped when the layers change. So it only has to watch the weights."""

    def __init__(self, model: Model, make_plan: Callable[[], Plan]) -> None:
        self._model, self._make_plan, self._recordings = model, make_plan, RecordingCache[_Attempt]()

    def predict(self, device: Device, X: Value) -> Array | None:
        """Waits for nothing. Gives None, with nothing done, if the plan has to run."""
        n_rows = padded_rows(len(X), _FEWEST_ROWS) if is_float_matrix(device, X) else None
        if not n_rows or device.is_capturing():
            return None
        shape = n_rows, X.shape[1]
        if not (attempt := self._recordings.find(shape, lambda: self._record(device, shape))):
            return None
        if (_weights := attempt.weights.if_unchanged()) is not None:
            if not attempt.recorded:
                return None
            if (Y := _replay(device, attempt.recorded, X)) is not None:
                return Y
        self._recordings.clear()
        return None

    def _record(self, device: Device, shape: tuple[int, int]) -> _Attempt:
        weights = WeightArrays(self._model)
        with suppress(NotRecordable), recording_on(device) as recorder:
            X = recorder.empty(shape, F32)
            Y = self._make_plan().run(Batch.of(recorder, X), False)[0]
            if is_batch(Y, Form.MATRIX):
                # Reading the rows may be the last of the work.
                rows = Y.rows
                return _Attempt(weights, _Recorded(recorder.finish(), X, rows))
        return _Attempt(weights, None)


def _replay(device: Device, recorded: _Recorded, X: Array) -> Array | None:
    recording, inputs, outputs = recorded
    with recording as graph:
        if graph is None:
            return None
        Y = device.empty((len(X), outputs.shape[1]), F32)
        device.assign(inputs[: len(X)], device.dense(X))
        graph.launch()
        device.assign(Y, outputs[: len(X)])
        return Y
