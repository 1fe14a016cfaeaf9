"""A listener, which hands on the vectors that a shared tok2vec has made."""

from collections.abc import Sequence
from typing import Any

import numpy
from spacy.pipeline.tok2vec import forward as listener_forward
from spacy.tokens import Doc

from ...device.arrays import Array
from ...fusion.batch import Batch, Form, Ownership, lengths_of
from ...fusion.exchange import Value, adopt, export
from ...fusion.record import own_forward
from ...fusion.step import Result, Step
from ...ops.support.checks import host_array
from ..docs.columns import batch_id
from ..spacy_internals import listened_batch


class StableTensors(list[Array]):
    """Vectors for a component's only listener. No other layer can reach them before its backward pass."""


class Listener(Step):
    gives = Form.LIST

    def takes(self, X: Value, is_train: bool) -> bool:
        return True

    @property
    def is_fused(self) -> bool:
        # A tok2vec with `host_tensors` also puts this step around functions that we do not know.
        return own_forward(self.node) is listener_forward

    def run(self, X: Sequence[Doc], is_train: bool) -> Result:
        tensors, backprop = self._listen(X, is_train)
        vectors = adopt(self.device, list(tensors) if type(tensors) is StableTensors else tensors)
        if type(vectors) is not Batch:
            vectors = self._on_device(tensors)
        elif vectors.ownership is Ownership.SHARED and type(tensors) is StableTensors:
            vectors.ownership = Ownership.STABLE
        return vectors, lambda dY: backprop(export(dY))

    def _listen(self, docs: Sequence[Doc], is_train: bool) -> Result:
        if is_train and self.is_fused:
            # spaCy's own check of the batch makes an object of each token.
            number, tensors, backprop = listened_batch(self.node)
            if number is not None and number == batch_id(docs):
                return tensors, backprop
        return own_forward(self.node)(self.node, docs, is_train=is_train)

    def _on_device(self, tensors: Sequence[Any]) -> Sequence[Any]:
        """Tensors on the host go up together."""
        if not any(isinstance(tensor, numpy.ndarray) for tensor in tensors):
            return tensors
        # An empty doc's tensor comes from the listener itself. Fetching it would be a wait for nothing.
        filled = [host_array(self.device, tensor) for tensor in tensors if len(tensor)]
        rows = self.device.upload(numpy.concatenate(filled or [host_array(self.device, tensors[0])]))
        return self.device.split(rows, lengths_of(tensors).cumsum().tolist())
