"""The model's part in the training loops that stay spaCy's: beams, rehearsal and custom transition systems.

Those loops drive a `StateScorer`. It downloads the table of features once, scores states on the host, and
then makes one backward pass for all the moves.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from spacy.tokens import Doc
from thinc.api import Model

from ....device.array_types import Array
from ....fusion.batch import Batch
from ....fusion.exchange import Value
from ....fusion.planner import plan_for
from ....fusion.step import Backprop, Result, Step, Unfused
from ....ops.dropout import draw
from ....ops.gemm import matmul
from ....ops.support.checks import F32, I32
from ....ops.support.grid import ceil_div
from ....upstream.spacy_internals import ParserStepModel
from ...host_ops import HOST_OPS
from ...tokens.columns import has_tokens
from .weights import (
    Weights,
    backprop_table,
    encoder_of,
    model_obstacle,
    read_weights,
    token_vectors,
    upper_of,
    weights_fit,
)

# spaCy drops hidden units at this rate, whatever the config says.
HIDDEN_DROPOUT = 0.1
# Masks are drawn for this many states at a time, since each move has only a few.
_MASK_ROWS = 512


class TransitionModel(Step):
    """For training only: decoding reads the weights itself, and spaCy's loop needs spaCy's model."""

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._encoder = plan_for(encoder_of(self.node))
        self.parts = [self._encoder]

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        obstacle = model_obstacle(nodes[0])
        return Unfused(nodes[0], obstacle) if obstacle else cls(nodes[:1])

    @property
    def is_fused(self) -> bool:
        # spaCy's own model keeps what a backward pass needs, even in prediction.
        return False

    def takes(self, X: Value, is_train: bool) -> bool:
        return is_train and has_tokens(X) and weights_fit(self.device, self.node)

    def run(self, X: Sequence[Doc], is_train: bool) -> Result:
        weights = read_weights(self.device, self.node)
        encoded, backprop = self._encoder.run(X, True)
        scorer = StateScorer(
            self, weights, token_vectors(self.device, encoded, sum(map(len, X)), weights), backprop
        )
        return scorer, scorer.finish_steps


def draw_masks(shape: tuple[int, int], rate: float) -> numpy.ndarray:
    """From 16 random bits each, which is ten times as quick as thinc's doubles."""
    seed, cutoff, scale = draw(rate)
    size = shape[0] * shape[1]
    draws = numpy.random.SFC64(seed).random_raw(ceil_div(size, 4)).view("uint16")[:size]
    return (draws >= cutoff >> 16).reshape(shape) * numpy.float32(scale)


class _FeatureCount(NamedTuple):
    nF: int


class _FeatureReader(ParserStepModel):
    """The part of spaCy's model that says which tokens a state looks at. It needs to know only how many."""

    def __init__(self, n_features: int) -> None:
        self.state2vec = _FeatureCount(n_features)


class _Scored(NamedTuple):
    """What the backward pass needs of some states, each of which has a row in all of these."""

    table_rows: numpy.ndarray
    best_pieces: numpy.ndarray
    gates: numpy.ndarray  # the factor of each hidden unit, from dropout and the ReLU
    hidden: numpy.ndarray
    d_scores: numpy.ndarray


class StateScorer:
    """What spaCy's training loops use of its `ParserStepModel`."""

    ops = HOST_OPS

    def __init__(self, step: Step, weights: Weights, vectors: Array, backprop_vectors: Backprop) -> None:
        self._device, self._model, self._tf32 = step.device, step.node, step.tf32
        self._weights, self._vectors, self._backprop_vectors = weights, vectors, backprop_vectors
        self._n_features, self._n_hidden, self._n_pieces, width = weights.W.shape
        self._reader, self._W = _FeatureReader(self._n_features), weights.W.reshape(-1, width)
        self._table = self._download_table().reshape(-1, self._n_hidden * self._n_pieces)
        # The table has a row for each token and feature. Token -1 is none, and has the first rows.
        self._row_of_token_zero = numpy.arange(self._n_features, 2 * self._n_features, dtype=I32)
        # A product with these sums the features sooner than NumPy's sum does.
        self._ones = numpy.ones(self._n_features, F32)
        self._unseen_classes = sorted(self._model.attrs["unseen_classes"])
        self._masks = numpy.empty((0, self._n_hidden), F32)
        self._scored: list[_Scored] = []

    def _download_table(self) -> numpy.ndarray:
        """The bias comes along in one more row, which saves a wait, and is added to the first feature."""
        device, no_token, bias = self._device, self._weights.no_token, self._weights.bias
        table = device.empty((len(self._vectors) + 2, len(self._W)), F32)
        matmul(device, self._vectors, self._W, trans_b=True, out=table[1:], tf32=self._tf32)
        device.assign(table[0], no_token.reshape(-1))
        device.assign(table[-1, : bias.size], bias.reshape(-1))
        on_host = device.download(table, pinned=True)
        on_host[:-1, : bias.size] += on_host[-1, : bias.size]
        return on_host

    def _next_masks(self, n_states: int) -> numpy.ndarray:
        if len(self._masks) < n_states:
            self._masks = draw_masks((max(n_states, _MASK_ROWS), self._n_hidden), HIDDEN_DROPOUT)
        masks, self._masks = self._masks[:n_states], self._masks[n_states:]
        return masks

    def begin_update(self, states: Sequence[object]) -> tuple[numpy.ndarray, Backprop]:
        return self(states, True)

    def predict(self, states: Sequence[object]) -> numpy.ndarray:
        return self(states, False)[0]

    def __call__(self, states: Sequence[object], is_train: bool) -> tuple[numpy.ndarray, Backprop]:
        rows = self._reader.get_token_ids(states) * self._n_features + self._row_of_token_zero
        sums = self._ones @ self._table.take(rows, axis=0)
        hidden, best_pieces = HOST_OPS.maxout(sums.reshape(-1, self._n_hidden, self._n_pieces))
        upper, upper_bias = self._weights.upper, self._weights.upper_bias
        gates = self._next_masks(len(rows)) if is_train and upper is not None else numpy.ones_like(hidden)
        if self._n_pieces == 1:
            # With one piece spaCy trains through a ReLU.
            gates = gates * (hidden >= 0)
        hidden *= gates
        scores = hidden.copy() if upper is None else hidden @ upper.T + upper_bias
        if self._unseen_classes:
            scores[:, self._unseen_classes] = numpy.nanmin(scores)
        return scores, lambda d_scores: self._scored.append(
            _Scored(rows, best_pieces, gates, hidden, d_scores)
        )

    def finish_steps(self, golds: object) -> Array:
        if self._scored:
            rows, d_sums = self._upload_pair(*self._backprop_on_host())
            d_vectors = backprop_table(self._model, self._weights, self._vectors, rows, d_sums)
        else:
            d_vectors = self._device.zeros(self._vectors.shape, F32)
        self._backprop_vectors(Batch.of(self._device, d_vectors))
        return d_vectors

    def _upload_pair(self, rows: numpy.ndarray, d_sums: numpy.ndarray) -> tuple[Array, Array]:
        """Both hold 4-byte values, so they go up as one array. The floats go first, to be aligned."""
        packed = self._device.upload(numpy.concatenate([d_sums.ravel(), rows.ravel().view(F32)]))
        return packed[d_sums.size :].view(I32), packed[: d_sums.size].reshape(len(rows), -1)

    def _backprop_on_host(self) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Gives the table's rows that each state read, and the gradient of their sum."""
        scored = _Scored(*map(numpy.concatenate, zip(*self._scored, strict=True)))
        d_hidden: Any = scored.d_scores
        d_hidden[:, self._unseen_classes] = 0
        if upper := upper_of(self._model):
            upper.inc_grad("b", d_hidden.sum(axis=0))
            upper.inc_grad("W", d_hidden.T @ scored.hidden)
            d_hidden = d_hidden @ self._weights.upper
        return scored.table_rows, HOST_OPS.backprop_maxout(
            d_hidden * scored.gates, scored.best_pieces, self._n_pieces
        )

    def clear_memory(self) -> None:
        vars(self).clear()
