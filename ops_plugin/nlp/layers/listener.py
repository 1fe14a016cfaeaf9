"""A listener, which hands on the vectors that a shared tok2vec has made."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy
from spacy.pipeline.tok2vec import forward as listener_forward
from spacy.tokens import Doc

from ...arrays import lengths_of
from ...device.array_types import Array, EitherArray
from ...fusion.batch import Batch, Form, Ownership
from ...fusion.exchange import Value, adopt, export, is_batch
from ...fusion.record import own_forward
from ...fusion.step import Result, Step, no_backprop
from ...ops.support.checks import F32, host_array
from ...upstream.spacy_internals import listened_batch
from ..tokens.columns import Tokens, as_docs, batch_id
from ..tokens.padded_tokens import PaddedTokens


class StableTensors(list[Array]):
    """Vectors for a component's only listener. No other layer can reach them before its backward pass.

    They are views of `batch`, and the backprop that comes with them takes a `Batch`.
    """

    def __init__(self, views: Sequence[Array], whole: Batch) -> None:
        super().__init__(views)
        self.batch = Batch(whole.device, whole.matrix, whole.shape, whole.layout, Ownership.STABLE)

    def __reduce__(self) -> tuple[type, tuple[list[Array]]]:
        return list, (list(self),)


def record_copy(padded: PaddedTokens, width: int, make_listener: Callable[[], Step]) -> Batch:
    """For vectors that are no part of the recording. Each replay starts by copying those of a listener."""
    device, rows = padded.recorder.device, padded.recorder.empty((padded.n_rows, width), F32)

    def load(given: Tokens) -> bool:
        tensors = adopt(device, make_listener().run(given, False)[0])
        if not is_batch(tensors, Form.LIST) or tensors.width != width:
            return False
        if not numpy.array_equal(tensors.lengths, given.lengths):
            return False
        device.assign(rows[: given.n_tokens], tensors.rows)
        return True

    padded.loaders.append(load)
    return Batch.of(padded.recorder, rows, padded.layout(Form.LIST))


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

    def run(self, X: Tokens | Sequence[Doc] | PaddedTokens, is_train: bool) -> Result:
        if isinstance(X, PaddedTokens):
            if Listener not in X.vectors:
                X.vectors[Listener] = record_copy(X, self.node.get_dim("nO"), partial(Listener, self.nodes))
            return X.vectors[Listener], no_backprop
        if isinstance(X, Tokens) and not is_train:
            return self._vectors_of(X), no_backprop
        tensors, backprop = self._listen(X, is_train)
        if type(tensors) is StableTensors:
            if tensors.batch.device is self.device and self.is_fused:
                return tensors.batch, backprop
            tensors = list(tensors)
        vectors = adopt(self.device, tensors)
        if type(vectors) is not Batch:
            vectors = self._on_device(tensors)
        return vectors, lambda dY: backprop(export(dY))

    def _vectors_of(self, tokens: Tokens) -> Value:
        if not self.is_fused:
            return self.run(tokens.export(), False)[0]
        if tokens.vectors is not None and tokens.vectors.device is self.device:
            return tokens.vectors
        vectors = self.run(tokens.docs(), False)[0]
        # The next listener can have these too, if they are the docs' own memory and no copy.
        if type(vectors) is Batch and vectors.ownership is Ownership.SHARED:
            tokens.vectors = vectors
        return vectors

    def _listen(self, X: Tokens | Sequence[Doc], is_train: bool) -> Result:
        if is_train and self.is_fused:
            # spaCy's own check of the batch makes an object of each token.
            number, tensors, backprop = listened_batch(self.node)
            if number is not None and number == batch_id(X):
                return tensors, backprop
        docs = as_docs(X)
        tensors, backprop = own_forward(self.node)(self.node, docs, is_train=is_train)
        if self.is_fused and list(map(len, tensors)) != list(map(len, docs)):
            tensors = list(map(_rows_of_tokens, tensors, docs))
        return tensors, backprop

    def _on_device(self, tensors: Sequence[EitherArray]) -> Sequence[EitherArray]:
        """Tensors on the host go up together."""
        if not any(isinstance(tensor, numpy.ndarray) for tensor in tensors):
            return tensors
        # An empty doc's tensor comes from the listener itself. Fetching it would be a wait for nothing.
        filled = [host_array(self.device, tensor) for tensor in tensors if len(tensor)]
        rows = self.device.upload(numpy.concatenate(filled or [host_array(self.device, tensors[0])]))
        return self.device.split(rows, lengths_of(tensors).cumsum().tolist())
