"""Trains the parser and NER with the device out of the step loop.

spaCy's own `update` and oracle drive `Steps`, which downloads the table of features once, scores states on
the host, and then makes one backward pass for all the steps.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy
from spacy.ml.parser_model import ParserStepModel
from thinc.api import Model

from ...device.arrays import Array
from ...fusion.batch import as_matrix
from ...fusion.parameters import gradient
from ...fusion.plan import Result, Step, device_of, plan, run, uses_tf32
from ...ops.dropout import draw
from ...ops.fused.dense import backprop_bias
from ...ops.gemm import matmul
from ...ops.support.checks import F32, I32
from ...ops.support.grid import ceil_div
from ...ops.tables import add_rows
from ..steps.layers import HOST_OPS
from .weights import Weights, model_obstacle, read_weights

# spaCy drops hidden units at this rate, whatever the config says.
HIDDEN_DROPOUT = 0.1
# Masks are drawn for this many states at a time, since a step has only a few.
_MASK_ROWS = 512


def match_transition_model(nodes: Sequence[Model], i: int) -> Step | str:
    tok2vec = plan(nodes[i].layers[0])
    return model_obstacle(nodes[i]) or Step(nodes[i : i + 1], partial(_begin, nodes[i], tok2vec), tok2vec)


def _begin(model: Model, tok2vec: list[Step], docs: Any, is_train: bool) -> Result | None:
    weights = read_weights(model) if is_train else None
    if weights is None:
        return None
    vectors, backprop = run(tok2vec, docs, True)
    vectors = as_matrix(device_of(model), vectors)
    if vectors is None or vectors.shape[1] != weights.W.shape[3]:
        return None
    steps = Steps(model, weights, vectors, backprop)
    return steps, steps.finish_steps


def draw_masks(shape: tuple[int, int], rate: float) -> numpy.ndarray:
    """From 16 random bits each, which is ten times as quick as thinc's doubles."""
    seed, cutoff, scale = draw(rate)
    size = shape[0] * shape[1]
    draws = numpy.random.SFC64(seed).random_raw(ceil_div(size, 4)).view("uint16")[:size]
    return (draws >= cutoff >> 16).reshape(shape) * numpy.float32(scale)


class Steps:
    """What spaCy's training loops use of its `ParserStepModel`."""

    ops = HOST_OPS

    def __init__(
        self, model: Model, weights: Weights, vectors: Array, backprop: Callable[[Array], Any]
    ) -> None:
        self._model, self._weights, self._vectors, self._backprop_vectors = model, weights, vectors, backprop
        n_features, self._hidden, self._pieces, width = weights.W.shape
        self.state2vec = SimpleNamespace(nF=n_features)
        self._W = weights.W.reshape(-1, width)
        self._table = self._download_table().reshape(-1, self._hidden * self._pieces)
        # Token -1 is none, and has the table's first rows.
        self._feature_rows = numpy.arange(n_features, 2 * n_features, dtype=I32)
        # A product with these sums the features sooner than NumPy's sum does.
        self._ones = numpy.ones(n_features, F32)
        self._unseen = sorted(model.attrs["unseen_classes"])
        self._masks = numpy.empty((0, self._hidden), F32)
        self._steps: list[tuple[numpy.ndarray, ...]] = []

    def _download_table(self) -> numpy.ndarray:
        """The bias comes along in one more row, which saves a wait."""
        device, (_, no_token, bias, _, _) = device_of(self._model), self._weights
        table = device.empty((len(self._vectors) + 2, len(self._W)), F32)
        matmul(device, self._vectors, self._W, trans_b=True, out=table[1:], tf32=uses_tf32(self._model))
        device.assign(table[0], no_token.reshape(-1))
        device.assign(table[-1, : bias.size], bias.reshape(-1))
        on_host = device.download(table, pinned=True)
        on_host[:-1, : bias.size] += on_host[-1, : bias.size]
        return on_host

    def _next_mask(self, rows: int) -> Any:
        if len(self._masks) < rows:
            self._masks = draw_masks((max(rows, _MASK_ROWS), self._hidden), HIDDEN_DROPOUT)
        mask, self._masks = self._masks[:rows], self._masks[rows:]
        return mask

    def begin_update(self, states: Sequence[Any]) -> tuple[numpy.ndarray, Callable[[numpy.ndarray], None]]:
        return self(states, True)

    def predict(self, states: Sequence[Any]) -> numpy.ndarray:
        return self(states, False)[0]

    def __call__(self, states: Sequence[Any], is_train: bool) -> tuple[numpy.ndarray, Any]:
        rows = ParserStepModel.get_token_ids(self, states) * self.state2vec.nF + self._feature_rows
        sums = self._ones @ self._table.take(rows, axis=0)
        hidden, which = HOST_OPS.maxout(sums.reshape(-1, self._hidden, self._pieces))
        _, _, _, upper, upper_bias = self._weights
        gates = self._next_mask(len(rows)) if is_train and upper is not None else numpy.ones_like(hidden)
        if self._pieces == 1:
            # With one piece spaCy trains through a ReLU.
            gates = gates * (hidden >= 0)
        hidden *= gates
        scores = hidden.copy() if upper is None else hidden @ upper.T + upper_bias
        if self._unseen:
            scores[:, self._unseen] = numpy.nanmin(scores)
        return scores, lambda d_scores: self._steps.append((rows, which, gates, hidden, d_scores))

    def finish_steps(self, golds: Any) -> Array:
        d_vectors = self._backprop_table()
        self._backprop_vectors(d_vectors)
        return d_vectors

    def _backprop_table(self) -> Array:
        device, lower, tf32 = device_of(self._model), self._model.layers[1], uses_tf32(self._model)
        vectors = self._vectors
        d_table = device.zeros((len(vectors) + 1, len(self._W)), F32)
        if self._steps:
            rows, d_sums = self._backprop_on_host()
            # One upload. Both parts hold 4-byte values, and the first must be aligned.
            packed = device.upload(numpy.concatenate([d_sums.ravel(), rows.ravel().view(F32)]))
            d_sums, keys = packed[: d_sums.size].reshape(len(rows), -1), packed[d_sums.size :].view(I32)
            add_rows(device, d_table.reshape(-1, d_sums.shape[1]), d_sums, keys, rows.shape[1])
            backprop_bias(device, gradient(device, lower, "b"), d_sums)
        backprop_bias(device, gradient(device, lower, "pad"), d_table[:1])
        dW = gradient(device, lower, "W")
        matmul(device, d_table[1:], vectors, trans_a=True, out=dW, accumulate=True, tf32=tf32)
        # spaCy's gradient of W also counts each missing token as the batch's last one. So does ours.
        matmul(device, d_table[:1], vectors[-1:], trans_a=True, out=dW, accumulate=True)
        return matmul(device, d_table[1:], self._W, tf32=tf32)

    def _backprop_on_host(self) -> tuple[numpy.ndarray, numpy.ndarray]:
        rows, which, gates, hidden, d_scores = map(numpy.concatenate, zip(*self._steps, strict=True))
        d_scores[:, self._unseen] = 0
        d_hidden, upper = d_scores, self._model.layers[-1]
        if self._weights.upper is not None:
            upper.inc_grad("b", d_scores.sum(axis=0))
            upper.inc_grad("W", d_scores.T @ hidden)
            d_hidden = d_scores @ self._weights.upper
        return rows, HOST_OPS.backprop_maxout(d_hidden * gates, which, self._pieces)

    def clear_memory(self) -> None:
        vars(self).clear()
