"""What spaCy's text classifiers put under `with_cpu`, only because thinc has no kernel for it."""

from collections.abc import Sequence
from typing import Any

import numpy
from spacy.attrs import IDS
from spacy.ml.extract_ngrams import forward as ngrams_forward
from spacy.tokens import Doc
from thinc.api import Model

from ...arrays import lengths_of, split_on_host
from ...fusion.batch import Form
from ...fusion.exchange import Value, export, is_batch
from ...fusion.planner import CHAIN, RESIZABLE
from ...fusion.record import own_forward, replacement_of
from ...fusion.residence import SPARSE_LINEAR, move_with_state
from ...fusion.step import Result, Step, Unfused
from ...fusion.steps.sparse_linear import multiply
from ...upstream.thinc_internals import thinc_forward
from ..host_ops import HOST_OPS
from ..tokens.columns import Tokens

_ACTIVATIONS = thinc_forward("logistic"), thinc_forward("softmax_activation")


class WithCpu(Step):
    """The bag of words: n-grams, and a sparse linear layer over them."""

    gives = Form.MATRIX

    def __init__(self, nodes: Sequence[Model], ngrams: Model, linear: Model) -> None:
        super().__init__(nodes)
        self._ngrams, self._linear = ngrams, linear

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        inner = nodes[0].layers[0]
        if own_forward(inner) in _ACTIVATIONS:
            return _Activation(nodes[:1])
        layers = [
            layer for layer in inner.walk(order="dfs_pre") if own_forward(layer) not in (CHAIN, RESIZABLE)
        ]
        if list(map(own_forward, layers)) == [ngrams_forward, SPARSE_LINEAR] and replacement_of(layers[1]):
            return cls(nodes[:1], *layers)
        return Unfused(nodes[0], "it asks for the CPU")

    def takes(self, X: Value, is_train: bool) -> bool:
        return isinstance(X, Tokens | list | tuple) and len(X) > 0

    def run(self, X: Tokens | Sequence[Doc], is_train: bool) -> Result:
        if self._linear.ops.name != self.node.ops.name:
            move_with_state(self._linear, self.node.ops)
        keys = [self._keys_of(words) for words in self._words_by_doc(X)]
        return multiply(self.device, self._linear, numpy.concatenate(keys), None, lengths_of(keys))

    def _words_by_doc(self, X: Tokens | Sequence[Doc]) -> list[numpy.ndarray]:
        attribute = self._ngrams.attrs["attr"]
        if not isinstance(X, Tokens):
            return [doc.to_array([attribute]) for doc in X]
        return split_on_host(
            X.column(IDS[attribute.upper()] if isinstance(attribute, str) else attribute), X.lengths
        )

    def _keys_of(self, words: numpy.ndarray) -> numpy.ndarray:
        # thinc's ngrams fails on a doc that is shorter than they are.
        sizes = range(2, min(self._ngrams.attrs["ngram_size"], len(words)) + 1)
        longer: list[Any] = [HOST_OPS.ngrams(size, words) for size in sizes]
        return numpy.concatenate([words, *longer]) if longer else words


class _Activation(Step):
    """A layer without weights, which can as well use the backend of the `with_cpu` around it."""

    def takes(self, X: Value, is_train: bool) -> bool:
        return is_batch(X, Form.MATRIX)

    def run(self, X: Value, is_train: bool) -> Result:
        Y, backprop = own_forward(self.node.layers[0])(self.node, export(X), is_train)
        return Y, lambda dY: backprop(export(dY))
