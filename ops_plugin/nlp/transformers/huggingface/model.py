"""The whole of a `TransformerModel`, from docs to a `FullTransformerBatch`."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import torch
from spacy.tokens import Doc
from spacy_transformers.data_classes import FullTransformerBatch
from spacy_transformers.layers import transformer_model
from spacy_transformers.layers.hf_shim import HFShim
from thinc.api import Model
from transformers.utils import ModelOutput

from ....fusion.exchange import Value
from ....fusion.record import own_forward, record_of
from ....fusion.step import Note, Result, Step, no_backprop
from ....upstream.thinc_internals import thinc_forward
from ...tokens.columns import Tokens, as_docs, as_tokens, has_tokens
from ..encoder.formats import redone_on_overflow
from ..encoder.packed import PackedEncoder, warn_of_own_code
from ..encoder.slabs import Spans
from ..encoder.tensors import working_on
from ..internals import has_own_converters, module_of
from .modules import config_obstacle, output_of, read_network
from .outputs import as_rows, split_by_doc
from .wordpieces import BatchText, PieceNames, Wordpieces, align, cover_their_docs, tokenizer_obstacle


class HuggingFaceModel(Step):
    """Aligns and splits in bulk for any module. One that has no packed form runs its own code in between."""

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._wrapper = self.node.layers[0]
        self._encoder = PackedEncoder(self._wrapper, read_network, record_of(self.node).precision)
        self._names = PieceNames(None)

    @property
    def _tokenizer(self) -> Any:
        return cast(transformer_model.TransformerModel, self.node).tokenizer

    def _obstacle(self) -> str | None:
        if "logger" in self.node.attrs:
            return "it logs the card's memory (delete `logger` from its model's attrs)"
        if self.node.attrs.get("flush_cache_chance"):
            return "it flushes the card's memory (set `flush_cache_chance` in its model's attrs to 0)"
        return tokenizer_obstacle(self._tokenizer)

    def _packing_obstacle(self) -> str | None:
        wrapper = self._wrapper
        is_plain = (
            own_forward(wrapper) is thinc_forward("pytorchwrapper") and type(wrapper.shims[0]) is HFShim
        )
        if not is_plain or not has_own_converters(wrapper, transformer_model.__name__):
            return "its wrapper has been changed"
        return self._encoder.obstacle() or config_obstacle(module_of(wrapper))

    def describe(self) -> Iterator[Note]:
        if obstacle := self._obstacle():
            yield Note(self.node, obstacle)
        elif obstacle := self._packing_obstacle():
            yield from (Note(self.node, None, "aligning in bulk"), Note(self._wrapper, obstacle))
        else:
            yield Note(self.node, None, self._encoder.describe())

    def takes(self, X: Value, is_train: bool) -> bool:
        if obstacle := self._obstacle():
            self._encoder.note_obstacle(obstacle)
        return not obstacle and has_tokens(X) and len(as_tokens(X).vocabs) == 1

    def run(self, X: Tokens | Sequence[Doc], is_train: bool) -> Result:
        X = as_docs(X)
        tokenizer, spans = self._tokenizer, self.node.attrs["get_spans"](X)
        if not cover_their_docs(spans, X):
            warn_of_own_code("its spans do not cover this batch's docs, or the batch has a doc twice")
            return self.run_unfused(X, is_train)
        # The package draws a number in each pass, for whether to flush the card's memory. The parser and NER
        # cut long docs by the next ones.
        random.random()
        if self._names.tokenizer is not tokenizer:
            self._names = PieceNames(tokenizer)
        text = BatchText(X, spans)
        pieces = Wordpieces(tokenizer, text.span_texts())
        wordpieces, alignment = pieces.as_batch(tokenizer, self._names), align(text, pieces)

        def batch_of(output: ModelOutput) -> FullTransformerBatch:
            by_doc = split_by_doc(self.node.ops, self.device, text, wordpieces, output, alignment)
            return FullTransformerBatch(spans, wordpieces, output, alignment, by_doc)

        backward: Callable[[ModelOutput], object]
        if obstacle := self._packing_obstacle():
            self._encoder.note_obstacle(obstacle)
            with working_on(self.device):
                output, backward = self._wrapper(wordpieces, is_train)
        elif is_train:
            output, backward = self._begin_update(pieces)
        else:
            return redone_on_overflow(lambda: batch_of(self._predict(pieces))), no_backprop

        def backprop(gradient: FullTransformerBatch) -> Sequence[Doc]:
            with working_on(self.device):
                backward(gradient.model_output)
            return X

        return batch_of(output), backprop

    @property
    def _gives_all_layers(self) -> bool:
        return bool(module_of(self._wrapper).config.output_hidden_states)

    def _padded_output(self, pieces: Wordpieces, states: list[torch.Tensor]) -> ModelOutput:
        """The rows of padding are zeros."""
        padded = [state.view(len(pieces.lengths), pieces.width, -1) for state in states]
        with working_on(self.device), torch.no_grad():
            return output_of(module_of(self._wrapper), padded)

    def _predict(self, pieces: Wordpieces) -> ModelOutput:
        return self._padded_output(pieces, self._encoder.predict(_spans_of(pieces), self._gives_all_layers))

    def _begin_update(self, pieces: Wordpieces) -> tuple[ModelOutput, Callable[[ModelOutput], None]]:
        states, backward = self._encoder.begin_update(_spans_of(pieces), self._gives_all_layers)
        return self._padded_output(pieces, states), partial(_backward_from_last_layer, backward, len(states))


def _spans_of(pieces: Wordpieces) -> Spans:
    return Spans(pieces.lengths, pieces.ids, pieces.types, pieces.slots, None, pieces.n_slots)


def _backward_from_last_layer(backward: Callable[..., None], n_states: int, gradient: ModelOutput) -> None:
    """As in the package, no other output has a gradient."""
    (d_last,) = map(as_rows, gradient.values())
    backward([*[torch.zeros_like(d_last)] * (n_states - 1), d_last])
