"""What spaCy's text classifiers put under `with_cpu`, only because thinc has no kernel for it."""

from collections.abc import Sequence

import numpy
from spacy.attrs import IDS
from spacy.ml.extract_ngrams import forward as ngrams_forward
from spacy.tokens import Doc
from thinc.api import Model

from ...arrays import lengths_of, offsets_of, ranges
from ...device.recorder import NotRecordable
from ...fusion.batch import Batch, Form
from ...fusion.exchange import Value
from ...fusion.planner import CHAIN, RESIZABLE
from ...fusion.record import own_forward, replacement_of
from ...fusion.residence import SPARSE_LINEAR, move_with_state
from ...fusion.step import Result, Step, Unfused, no_backprop
from ...fusion.steps.single_kernels import Sigmoid, Softmax
from ...fusion.steps.sparse_linear import multiply, weights_of
from ...ops.fused.sparse import sparse_product
from ...ops.support.checks import I64
from ...upstream.thinc_internals import thinc_forward
from ..host_ops import HOST_OPS
from ..tokens.columns import Attribute, Tokens
from ..tokens.padded_tokens import PaddedTokens

# These layers have no weights, so they can as well use the backend of the `with_cpu` around them.
_ACTIVATIONS = thinc_forward("logistic"), thinc_forward("softmax_activation")


class WithCpu(Step):
    """The bag of words: n-grams, and a sparse linear layer over them."""

    gives, records = Form.MATRIX, True

    def __init__(self, nodes: Sequence[Model], ngrams: Model, linear: Model) -> None:
        super().__init__(nodes)
        self._ngrams, self._linear = ngrams, linear

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        inner = nodes[0].layers[0]
        for kind, step in zip(_ACTIVATIONS, (Sigmoid, Softmax), strict=True):
            if own_forward(inner) is kind:
                return step(nodes[:1])
        layers = [
            layer for layer in inner.walk(order="dfs_pre") if own_forward(layer) not in (CHAIN, RESIZABLE)
        ]
        if list(map(own_forward, layers)) == [ngrams_forward, SPARSE_LINEAR] and replacement_of(layers[1]):
            return cls(nodes[:1], *layers)
        return Unfused(nodes[0], "it asks for the CPU")

    def takes(self, X: Value, is_train: bool) -> bool:
        return type(X) is PaddedTokens or (isinstance(X, Tokens | list | tuple) and len(X) > 0)

    def run(self, X: Tokens | Sequence[Doc] | PaddedTokens, is_train: bool) -> Result:
        if isinstance(X, PaddedTokens):
            return self._record(X), no_backprop
        if self._linear.ops.name != self.node.ops.name:
            move_with_state(self._linear, self.node.ops)
        attribute, size = _settings_of(self._ngrams)
        if isinstance(X, Tokens):
            words, lengths = X.column(attribute), X.lengths
        else:
            parts = [doc.to_array([attribute]) for doc in X]
            words, lengths = numpy.concatenate(parts), lengths_of(parts)
        keys, counts = _ngrams_of(words, lengths, size)
        return multiply(self.device, self._linear, keys, None, counts)

    def _record(self, padded: PaddedTokens) -> Batch:
        device, ngrams, n_docs = padded.recorder, self._ngrams, padded.n_docs
        if self._linear.ops.name != self.node.ops.name:
            raise NotRecordable
        attribute, size = _settings_of(ngrams)
        padded.require_unwritten([attribute])
        keys, offsets = device.input((padded.n_rows * size,), "uint64"), device.input((n_docs + 1,), I64)

        def load(given: Tokens) -> bool:
            found, counts = _ngrams_of(given.column(attribute), given.lengths, size)
            keys.on_host[: len(found)] = found
            offsets.on_host.fill(len(found))
            offsets.on_host[: len(counts) + 1] = offsets_of(counts)
            return True

        padded.loaders.append(load)
        padded.conditions.append(lambda: _settings_of(ngrams) == (attribute, size))
        W, b, shape = weights_of(device, self._linear)
        inputs = keys.address, None, offsets.address, *map(int, shape)
        return Batch.of(device, sparse_product(device, W, b, (n_docs, len(b)), *inputs))


def _settings_of(ngrams: Model) -> tuple[Attribute, int]:
    """The attribute that the layer reads, and the size of its longest n-grams."""
    attribute, size = ngrams.attrs["attr"], max(ngrams.attrs["ngram_size"], 1)
    return IDS[attribute.upper()] if isinstance(attribute, str) else attribute, size


def _ngrams_of(
    words: numpy.ndarray, lengths: numpy.ndarray, size: int
) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The keys of each text's n-grams up to this size, end to end, and how many each text has."""
    # thinc's ngrams fails on fewer words than that.
    size = min(size, lengths.max())
    if size <= 1:
        return words, lengths
    # The whole batch is hashed at once. The n-grams that would cross into the next text are then left out.
    by_size = [words, *(HOST_OPS.ngrams(n, numpy.ascontiguousarray(words)) for n in range(2, size + 1))]
    starts = offsets_of(lengths)[:-1, None] + offsets_of(lengths_of(by_size))[:-1]
    counts = numpy.maximum(lengths[:, None] - numpy.arange(size), 0)
    return numpy.concatenate(by_size)[ranges(starts.ravel(), counts.ravel())], counts.sum(axis=1)
