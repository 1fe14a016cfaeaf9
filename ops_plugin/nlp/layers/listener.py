"""A listener, which hands on the vectors that a shared tok2vec has made."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy
from spacy.pipeline.tok2vec import forward as listener_forward
from spacy.tokens import Doc

from ...device.arrays import Array
from ...fusion.batch import Batch, Form, Ownership, lengths_of
from ...fusion.exchange import Value, adopt, export, is_batch
from ...fusion.record import own_forward
from ...fusion.step import Result, Step, no_backprop
from ...ops.support.checks import F32, host_array
from ...upstream.spacy_internals import listened_batch
from ..runner.padded_docs import Docs, PaddedDocs
from ..tokens.columns import batch_id


class StableTensors(list[Array]):
    """Vectors for a component's only listener. No other layer can reach them before its backward pass."""


def record_copy(docs: PaddedDocs, width: int, make_listener: Callable[[], Step]) -> Batch:
    """For vectors that are no part of the recording. Each replay starts by copying those of a listener."""
    device, rows = docs.recorder.device, docs.recorder.empty((docs.n_rows, width), F32)

    def load(given: Docs) -> bool:
        tensors = adopt(device, make_listener().run(given.docs, False)[0])
        if not is_batch(tensors, Form.LIST) or tensors.width != width:
            return False
        if tensors.lengths.cumsum().tolist() != given.ends:
            return False
        device.assign(rows[: given.n_tokens], tensors.rows)
        return True

    docs.loaders.append(load)
    return Batch.of(docs.recorder, rows, docs.layout(Form.LIST))


def _rows_of_tokens(tensor: Array, doc: Doc) -> Array:
    """Each split leaves a spare row at the end of `doc.tensor`, which would shift the docs behind it."""
    if len(tensor) < len(doc):
        raise ValueError(f"a doc has {len(doc)} tokens, but its tensor has only {len(tensor)} rows")
    return tensor[: len(doc)]


class Listener(Step):
    gives, records = Form.LIST, True

    def takes(self, X: Value, is_train: bool) -> bool:
        return True

    @property
    def is_fused(self) -> bool:
        # A tok2vec with `host_tensors` also puts this step around functions that we do not know.
        return own_forward(self.node) is listener_forward

    def run(self, X: Sequence[Doc] | PaddedDocs, is_train: bool) -> Result:
        if isinstance(X, PaddedDocs):
            if Listener not in X.vectors:
                X.vectors[Listener] = record_copy(X, self.node.get_dim("nO"), partial(Listener, self.nodes))
            return X.vectors[Listener], no_backprop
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
        tensors, backprop = own_forward(self.node)(self.node, docs, is_train=is_train)
        if self.is_fused and list(map(len, tensors)) != list(map(len, docs)):
            tensors = list(map(_rows_of_tokens, tensors, docs))
        return tensors, backprop

    def _on_device(self, tensors: Sequence[Any]) -> Sequence[Any]:
        """Tensors on the host go up together."""
        if not any(isinstance(tensor, numpy.ndarray) for tensor in tensors):
            return tensors
        # An empty doc's tensor comes from the listener itself. Fetching it would be a wait for nothing.
        filled = [host_array(self.device, tensor) for tensor in tensors if len(tensor)]
        rows = self.device.upload(numpy.concatenate(filled or [host_array(self.device, tensors[0])]))
        return self.device.split(rows, lengths_of(tensors).cumsum().tolist())
