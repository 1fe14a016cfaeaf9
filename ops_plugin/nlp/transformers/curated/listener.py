"""The listeners to a curated transformer."""

from collections.abc import Sequence
from typing import Any

from spacy.tokens import Doc
from spacy_curated_transformers.models.listeners import ListenerStateUtils
from spacy_curated_transformers.models.output import DocTransformerOutput
from spacy_curated_transformers.models.pooling import with_ragged_last_layer_forward
from thinc.api import Model

from ....device.array_types import Array
from ....fusion.exchange import Value
from ....fusion.record import device_of, own_forward
from ....fusion.step import Result, Step, Unfused
from ...tokens.columns import Tokens, as_docs, batch_id
from ..pooling import ListenerInput, PieceRows, PoolingListener, shared_by_batch
from .outputs import OutputRealigner, PackedOutput, read_pieces, split_like


class LastLayerListener(PoolingListener):
    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        joining = nodes[0].layers[0]
        if own_forward(joining) is not with_ragged_last_layer_forward:
            return Unfused(nodes[0], "its layers have been rearranged")
        return cls(nodes[:1], joining.layers[0])

    @property
    def _reads_docs(self) -> bool:
        """After `replace_listeners`, it is handed its transformer's output in prediction too."""
        return ListenerStateUtils.use_doc_annotations_for_prediction(self.node)

    def _input_for(self, docs: Tokens | Sequence[Doc], is_train: bool) -> ListenerInput | None:
        if self._reads_docs and not is_train:
            return shared_by_batch(docs, self._read_docs)
        node, output = self.node, ListenerStateUtils.get_output(self.node)
        if output is None or ListenerStateUtils.get_batch_id(node) != batch_id(docs):
            return None
        states: Any = output.last_hidden_layer_states
        pieces = output.pieces if type(output) is PackedOutput else read_pieces(self.device, states)
        backprop: Any = ListenerStateUtils.get_backprop(node)

        def send(d_rows: Array) -> Value:
            by_doc = [[ragged] for ragged in split_like(self.device, d_rows, states)]
            d_docs = backprop(by_doc, outputs_to_backprop=(-1,))
            ListenerStateUtils.clear_state(node)
            return d_docs

        return ListenerInput(pieces, send) if pieces else None

    def _finish_prediction(self) -> None:
        if not self._reads_docs:
            ListenerStateUtils.clear_state(self.node)

    def _read_docs(self, docs: Sequence[Doc]) -> PieceRows | None:
        OutputRealigner(self.node.ops).follow_tokens(docs)
        outputs = [doc._.trf_data for doc in docs]
        if set(map(type, outputs)) != {DocTransformerOutput}:
            return None
        return read_pieces(self.device, [output.last_hidden_layer_state for output in outputs])


class AllLayersListener(Unfused):
    """The package's own function does the work, once each doc's `trf_data` has followed its tokens."""

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        step = cls(nodes[0], "it reads every layer of the transformer")
        step.device = device_of(step.node)
        return step

    def run(self, X: Tokens | Sequence[Doc], is_train: bool) -> Result:
        if not is_train and ListenerStateUtils.use_doc_annotations_for_prediction(self.node):
            OutputRealigner(self.node.ops).follow_tokens(as_docs(X))
        return self.run_unfused(X, is_train)
