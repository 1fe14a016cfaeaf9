"""Pretrained word vectors, projected to the encoder's width."""

from collections.abc import Sequence

from spacy.tokens import Doc
from spacy.vectors import Vectors

from ...device.array_types import Array
from ...fusion.batch import Batch, Form, Layout, Lengths
from ...fusion.exchange import Value, gradient_rows
from ...fusion.parameters import gradient, parameter, parameter_shape
from ...fusion.step import Result, Step, no_backprop
from ...ops.dropout import KEEP_ALL, draw
from ...ops.fused.embed import mask_columns
from ...ops.gemm import matmul
from ..tokens.columns import Tokens, as_tokens, has_tokens
from ..tokens.padded_tokens import PaddedTokens
from .vector_lookup import lookup_for, record_lookup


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
        device, node = self.device, self.node
        W = parameter(device, node, "W")
        dropout = draw(node.attrs.get("dropout_rate")) if is_train else KEEP_ALL

        def project(V: Array, is_known: Array | int | None) -> Array:
            return mask_columns(device, matmul(device, V, W, trans_b=True, tf32=self.tf32), dropout, is_known)

        if isinstance(X, PaddedTokens):
            return Batch.of(device, project(*record_lookup(X)), X.layout(Form.RAGGED)), no_backprop
        tokens = as_tokens(X)
        look_up = lookup_for(device, tokens)
        shape, layout = (tokens.n_tokens, len(W)), Layout(Form.RAGGED, Lengths(device, tokens.lengths))
        if not is_train:
            Y = Batch(device, lambda start, stop: project(*look_up(start, stop)), shape, layout)
            return Y, no_backprop
        V, is_known = look_up(0, tokens.n_tokens)

        def backprop(dY: Value) -> list[object]:
            dY = mask_columns(device, gradient_rows(device, dY, shape), dropout)
            matmul(
                device, dY, V, trans_a=True, out=gradient(device, node, "W"), accumulate=True, tf32=self.tf32
            )
            return []

        return Batch.of(device, project(V, is_known), layout), backprop
