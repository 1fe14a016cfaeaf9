"""Turns the vectors of pieces into those of tokens, once for all the listeners that pool alike."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy
from spacy.tokens import Doc
from thinc.api import Model

from ...device.array_types import Array
from ...device.base import Device
from ...fusion.batch import Batch, Form, Layout, Lengths, Ownership
from ...fusion.exchange import Value, adopt, export, gradient_rows, is_batch
from ...fusion.parameters import resident
from ...fusion.planner import plan_for
from ...fusion.record import kind_of
from ...fusion.step import Plan, Result, Step, no_backprop
from ...ops.ends import take_rows
from ...ops.support.checks import F32
from ...ops.tables import add_rows
from ...upstream.thinc_internals import thinc_forward
from ..layers.listener import record_copy
from ..tokens.columns import Tokens, as_docs, has_tokens
from ..tokens.padded_tokens import PaddedTokens

# These give zeros for a token that has no pieces.
_SUMS = [thinc_forward(f"reduce_{name}") for name in ("mean", "sum")]
# These have no weights or settings, so any two of a kind give the same result.
_PLAIN = [*_SUMS, *(thinc_forward(f"reduce_{name}") for name in ("max", "first", "last"))]
# The tokens' vectors, and the function from their gradient to that of the pieces' rows.
_Pooled = tuple[Array, Callable[[Array], Array]]


class PieceRows:
    """A batch's last hidden state, doc after doc, and which of its rows belong to each token."""

    def __init__(
        self,
        device: Device,
        rows: Array,
        tokens_per_doc: numpy.ndarray,
        rows_per_token: numpy.ndarray,
        members: numpy.ndarray | None = None,
    ) -> None:
        """`members` lists each token's rows in turn. None means that those are all the rows, in order."""
        self._device, self._rows, self._members = device, rows, members
        self._docs = Layout(Form.LIST, Lengths(device, tokens_per_doc))
        self._tokens = Layout(Form.RAGGED, Lengths(device, rows_per_token))
        self._pooled: dict[object, _Pooled] = {}

    @property
    def has_bare_tokens(self) -> bool:
        return not self._tokens.lengths.on_host.all()

    def pool(self, plan: Plan, kind: object | None, is_train: bool) -> Result:
        """Poolings of one `kind` share their result. The backprop gives a gradient for all the rows."""
        device, key = self._device, (kind, is_train)
        vectors, backprop = self._pooled.get(key) or self._pool_afresh(plan, is_train)
        if kind:
            self._pooled[key] = vectors, backprop
        shape = vectors.shape
        pooled = Batch(device, vectors, shape, self._docs, Ownership.BORROWED)
        return pooled, lambda dY: backprop(gradient_rows(device, dY, shape))

    def _pool_afresh(self, plan: Plan, is_train: bool) -> _Pooled:
        device, rows, lengths = self._device, self._rows, self._tokens.lengths.on_host
        shape = rows.shape
        if not lengths.any():
            return device.zeros((len(lengths), shape[1]), F32), lambda dY: device.zeros(shape, F32)
        members = None if self._members is None else device.upload(self._members)
        rows = rows if members is None else take_rows(device, rows, members)
        gathered_shape = rows.shape
        vectors, backprop = plan.run(
            Batch(device, rows, rows.shape, self._tokens, Ownership.BORROWED), is_train
        )

        def spread(dY: Array) -> Array:
            d_gathered = gradient_rows(device, backprop(dY), gathered_shape)
            if members is None:
                return d_gathered
            d_rows = device.zeros(shape, F32)
            add_rows(device, d_rows, d_gathered, members)
            return d_rows

        # A prediction's backprop would keep the gathered rows alive.
        return resident(device, export(vectors)), spread if is_train else no_backprop


def joined(device: Device, matrices: Sequence[object]) -> Array | None:
    """None unless they are all float32 on the device, and of one width."""
    batch, first = adopt(device, list(matrices)), matrices[0]
    if is_batch(batch, Form.LIST):
        return batch.rows
    # Docs of whitespace have no rows at all.
    is_empty = all(
        isinstance(each, device.array_type) and each.ndim == 2 and not len(each) for each in matrices
    )
    return first if is_empty and isinstance(first, device.array_type) else None


class ListenerInput(NamedTuple):
    """What a listener has for one batch."""

    pieces: PieceRows
    # Sends the rows' gradient back to the transformer.
    send: Callable[[Array], Value] = no_backprop


class PoolingListener(Step):
    """The layers that fetch a transformer's output for some docs, and pool it."""

    gives, records = Form.LIST, True

    def __init__(self, nodes: Sequence[Model], pooling: Model) -> None:
        super().__init__(nodes)
        self._pooling = plan_for(pooling)
        self._kind = kind_of(pooling) if kind_of(pooling) in _PLAIN else None
        self.parts = [self._pooling]

    @property
    def is_recordable(self) -> bool:
        return self._kind is not None

    @property
    def makes_new_rows(self) -> bool:
        return True

    def _input_for(self, docs: Tokens | Sequence[Doc], is_train: bool) -> ListenerInput | None:
        """None leaves these docs to the layers' own functions. It changes nothing."""
        raise NotImplementedError

    def _finish_prediction(self) -> None:
        """Lets go of what the listener was handed."""

    def takes(self, X: Value, is_train: bool) -> bool:
        return isinstance(X, PaddedTokens) or has_tokens(X)

    def run(self, X: Tokens | Sequence[Doc] | PaddedTokens, is_train: bool) -> Result:
        if isinstance(X, PaddedTokens):
            return self._record(X), no_backprop
        given = self._input_for(X, is_train)
        if given is None or (self._kind not in _SUMS and given.pieces.has_bare_tokens):
            return self.run_unfused(X, is_train)
        vectors, backprop = given.pieces.pool(self._pooling, self._kind, is_train)
        if not is_train:
            self._finish_prediction()
            return vectors, lambda dY: []
        device, factor, send = self.device, self.nodes[-1].attrs["grad_factor"], given.send

        def backprop_to_transformer(dY: Value) -> Value:
            d_rows = backprop(dY)
            return send(d_rows if factor == 1 else device.compute("multiply", d_rows, F32.type(factor)))

        return vectors, backprop_to_transformer

    def _record(self, padded: PaddedTokens) -> Batch:
        """The transformer is no part of the recording, so each replay starts by pooling as usual."""
        key = type(self), self._kind
        if key not in padded.vectors:
            padded.vectors[key] = record_copy(
                padded, self.node.get_dim("nO"), partial(self.match, self.nodes)
            )
        return padded.vectors[key]


def shared_by_batch(
    X: Tokens | Sequence[Doc], read: Callable[[Sequence[Doc]], PieceRows | None]
) -> ListenerInput | None:
    """Reads the docs' `trf_data` only if no other listener has since it may last have changed."""
    pieces = X.pieces if isinstance(X, Tokens) else None
    if not isinstance(pieces, PieceRows):
        pieces = read(as_docs(X))
        if isinstance(X, Tokens):
            X.pieces = pieces
    return ListenerInput(pieces) if pieces else None
