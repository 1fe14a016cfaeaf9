"""Pretrained word vectors, projected to the encoder's width."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any
from weakref import ref

import numpy
from spacy.tokens import Doc
from spacy.vectors import Mode, Vectors

from ...device.array_types import Array
from ...device.recorder import NotRecordable
from ...fusion.batch import Batch, Form, Layout, Lengths
from ...fusion.exchange import Value, gradient_rows, is_float_matrix
from ...fusion.parameters import gradient, parameter, parameter_shape, resident
from ...fusion.step import Result, Step, no_backprop
from ...ops.dropout import KEEP_ALL, draw
from ...ops.ends import take_rows
from ...ops.fused.embed import mask_columns
from ...ops.gemm import matmul
from ...ops.support.checks import I64
from ..tokens.columns import Tokens, as_tokens, has_tokens
from ..tokens.padded_tokens import PaddedTokens

_UNKNOWN_ROW = -1


class StaticVectors(Step):
    """As in spaCy, the whole batch uses the vectors of its first doc's vocabulary."""

    gives, records = Form.RAGGED, True

    def takes(self, X: Value, is_train: bool) -> bool:
        if type(X) is not PaddedTokens and not has_tokens(X):
            return False
        vectors = (X[0] if isinstance(X, list | tuple) else X).vocab.vectors
        has_table = type(vectors) is Vectors and vectors.data.size > 0
        return has_table and parameter_shape(self.device, self.node, "W")[1:] == vectors.shape[1:]

    def run(self, X: Tokens | Sequence[Doc] | PaddedTokens, is_train: bool) -> Result:
        if isinstance(X, PaddedTokens):
            return self._record(X), no_backprop
        tokens = as_tokens(X)
        device, node, vectors = self.device, self.node, tokens.vocab.vectors
        keys, W = tokens.column(vectors.attr), parameter(device, node, "W")
        shape, layout = (len(keys), len(W)), Layout(Form.RAGGED, Lengths(device, tokens.lengths))
        dropout = draw(node.attrs.get("dropout_rate")) if is_train else KEEP_ALL

        def project(V: Array, is_known: Array | None) -> Array:
            return mask_columns(device, matmul(device, V, W, trans_b=True, tf32=self.tf32), dropout, is_known)

        if not is_train:
            return Batch(
                device, lambda start, stop: project(*self._look_up(vectors, keys[start:stop])), shape, layout
            ), no_backprop
        V, is_known = self._look_up(vectors, keys)

        def backprop(dY: Value) -> list[object]:
            dY = mask_columns(device, gradient_rows(device, dY, shape), dropout)
            matmul(
                device, dY, V, trans_a=True, out=gradient(device, node, "W"), accumulate=True, tf32=self.tf32
            )
            return []

        return Batch.of(device, project(V, is_known), layout), backprop

    def _record(self, padded: PaddedTokens) -> Batch:
        device, vocab = padded.recorder, padded.vocab
        vectors: Any = vocab.vectors
        if vectors.mode != Mode.default or not is_float_matrix(device, vectors.data):
            raise NotRecordable
        padded.require_unwritten([attribute := vectors.attr])
        rows, is_known = device.input((padded.n_rows,), I64), device.input((padded.n_rows,), "uint8")
        table = ref(vectors.data)

        def has_same_table() -> bool:
            now = vocab.vectors
            return type(now) is Vectors and now.data is table() and now.attr == attribute

        def load(given: Tokens) -> bool:
            if given.vocab is not vocab or not has_same_table():
                return False
            found = _rows_of(vocab.vectors, given.column(attribute))
            n_vectors = len(vocab.vectors.data)
            rows.on_host[: len(found)] = found % n_vectors
            is_known.on_host[: len(found)] = found != _UNKNOWN_ROW
            return found.max() < n_vectors

        padded.loaders.append(load)
        padded.conditions.append(has_same_table)
        V = take_rows(device, device.dense(vectors.data), rows.address, padded.n_rows)
        Y = matmul(device, V, parameter(device, self.node, "W"), trans_b=True, tf32=self.tf32)
        return Batch.of(
            device, mask_columns(device, Y, KEEP_ALL, is_known.address), padded.layout(Form.RAGGED)
        )

    def _look_up(self, vectors: Any, keys: numpy.ndarray) -> tuple[Array, Array | None]:
        """The keys' vectors, and whether each is known. As in spaCy, an unknown key reads the last row."""
        device = self.device
        if vectors.mode != Mode.default:
            return resident(device, vectors.get_batch(keys.tolist())), None
        rows = _rows_of(vectors, keys)
        is_known, table = device.upload((rows != _UNKNOWN_ROW).astype("uint8")), vectors.data
        if not is_float_matrix(device, table) or rows.max() >= len(table):
            return resident(device, table[rows]), is_known
        return take_rows(device, device.dense(table), device.upload(rows % len(table))), is_known


def _rows_of(vectors: Any, keys: numpy.ndarray) -> numpy.ndarray:
    return numpy.fromiter(map(vectors.key2row.get, keys.tolist(), repeat(_UNKNOWN_ROW)), I64, len(keys))
