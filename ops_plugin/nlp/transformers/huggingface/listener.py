"""The layers that turn each doc's `TransformerData` into a vector for each token."""

from collections.abc import Callable, Sequence
from typing import Any

from spacy.tokens import Doc
from spacy_transformers.data_classes import TransformerData
from spacy_transformers.layers.trfs2arrays import forward as pooling_forward
from thinc.api import Model

from ....device.base import Device
from ....fusion.exchange import Value
from ....fusion.planner import kind_at
from ....fusion.record import own_forward
from ....fusion.step import Step, Unfused
from ....upstream.spacy_internals import listened_batch
from ...tokens.columns import Tokens, as_docs
from ..pooling import ListenerInput, PieceRows, PoolingListener, shared_by_batch
from .outputs import DataRealigner, DocData, gradients_like, read_pieces


def _input_in(
    device: Device, data: Sequence[TransformerData], backprop: Callable[[Any], Value]
) -> ListenerInput | None:
    pieces = (type(data) is DocData and data.pieces) or read_pieces(device, data)
    if type(data) is DocData:
        data.pieces = pieces
    return (
        ListenerInput(pieces, lambda d_rows: backprop(gradients_like(device, d_rows, data)))
        if pieces
        else None
    )


class Listener(PoolingListener):
    """A `TransformerListener`, and the `trfs2arrays` behind it."""

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        if kind_at(nodes, 1) is not pooling_forward:
            return Unfused(nodes[0], "no trfs2arrays follows it")
        return cls(nodes[:2], nodes[1].layers[0])

    def _input_for(self, docs: Tokens | Sequence[Doc], is_train: bool) -> ListenerInput | None:
        if is_train:
            if listened_batch(self.node)[0] is None:
                # A frozen transformer leaves its output on the docs.
                DataRealigner().follow_tokens(as_docs(docs))
            return _input_in(self.device, *own_forward(self.node)(self.node, as_docs(docs), is_train=True))
        return shared_by_batch(docs, self._read_docs)

    def _read_docs(self, docs: Sequence[Doc]) -> PieceRows | None:
        DataRealigner().follow_tokens(docs)
        return read_pieces(self.device, [doc._.trf_data for doc in docs])


class Pooling(PoolingListener):
    """A `trfs2arrays` whose transformer is inside the same model. Its input is the data, not the docs."""

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        return cls(nodes[:1], nodes[0].layers[0])

    @property
    def is_recordable(self) -> bool:
        return False

    def takes(self, X: Value, is_train: bool) -> bool:
        return isinstance(X, list)

    def _input_for(self, docs: Value, is_train: bool) -> ListenerInput | None:
        return _input_in(self.device, docs, lambda gradients: gradients)
