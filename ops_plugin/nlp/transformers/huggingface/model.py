"""The whole of a `TransformerModel`, from docs to a `FullTransformerBatch`."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy
import torch
from spacy.tokens import Doc
from spacy_transformers.data_classes import FullTransformerBatch
from spacy_transformers.layers import transformer_model
from spacy_transformers.layers.hf_shim import HFShim
from spacy_transformers.span_getters import get_doc_spans, get_strided_spans
from spacy_transformers.util import batch_by_length
from thinc.api import Model
from transformers.utils import ModelOutput

from ....fusion.exchange import Value
from ....fusion.record import own_forward, record_of
from ....fusion.step import Note, Result, Step, no_backprop
from ....ops.support.checks import I64
from ....upstream.thinc_internals import thinc_forward
from ...tokens.columns import Tokens, as_docs, as_tokens, has_tokens
from ..encoder.formats import redone_on_overflow
from ..encoder.packed import PackedEncoder, warn_of_own_code
from ..encoder.slabs import Spans
from ..encoder.tensors import as_array, as_tensor, working_on
from ..internals import has_own_converters, module_of
from ..pooling import PieceRows
from ..retokenizing import defer_data
from .modules import config_obstacle, output_of, read_network
from .outputs import LAST, DocData, as_rows, splitter
from .wordpieces import BatchText, PieceNames, Wordpieces, cover_their_docs, tokenizer_obstacle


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

    def _pieces_of(self, text: BatchText, group_of_doc: numpy.ndarray) -> Wordpieces:
        # The package draws a number for each group that has tokens, for whether to flush the card's memory.
        # The parser and NER cut long docs by the next ones.
        for _ in set(group_of_doc[text.spans_per_doc > 0].tolist()):
            random.random()
        if self._names.tokenizer is not self._tokenizer:
            self._names = PieceNames(self._tokenizer)
        return Wordpieces(self._names, text, group_of_doc)

    def takes_columns(self) -> bool:
        """Two of the package's span getters only measure and slice a doc, so a range can stand in for it."""
        get_spans = self.node.attrs["get_spans"]
        is_by_length = getattr(get_spans, "func", get_spans) in (get_strided_spans, get_doc_spans)
        return is_by_length and not (self._obstacle() or self._packing_obstacle())

    def annotate(self, tokens: Tokens, max_batch_items: int) -> bool:
        """Encodes at once all the groups that the component would make. False leaves the batch as it was."""
        docs = list(map(range, tokens.lengths.tolist()))
        if not cover_their_docs(spans := self.node.attrs["get_spans"](docs), tokens):
            return False
        text, group_of_doc = BatchText(tokens, spans), numpy.empty(len(docs), I64)
        for group, places in enumerate(batch_by_length(docs, max_batch_items)):
            group_of_doc[places] = group
        pieces, ops = self._pieces_of(text, group_of_doc), self.node.ops
        output = self._predict(pieces)
        rows, lengths = as_array(ops, as_rows(output[LAST])), pieces.slots_per_token.astype(I64)
        tokens.pieces = PieceRows(self.device, rows, tokens.lengths, lengths, pieces.aligned_slots)
        defer_data(tokens, splitter(ops, text, pieces, output))
        return True

    def run(self, X: Tokens | Sequence[Doc], is_train: bool) -> Result:
        tokens, X = as_tokens(X), as_docs(X)
        spans = self.node.attrs["get_spans"](X)
        # A span of another doc counts as empty.
        bounds = [
            [range(span.start, span.end if span.doc is doc else 0) for span in own]
            for own, doc in zip(spans, X, strict=False)
        ]
        if len(spans) != len(X) or not cover_their_docs(bounds, tokens):
            warn_of_own_code("its spans do not cover this batch's docs, or the batch has a doc twice")
            return self.run_unfused(X, is_train)
        text = BatchText(tokens, bounds)
        pieces = self._pieces_of(text, numpy.zeros(len(X), I64))
        wordpieces = pieces.batch(slice(0, len(pieces.lengths)))

        def batch_of(output: ModelOutput) -> FullTransformerBatch:
            by_doc = DocData(map(splitter(self.node.ops, text, pieces, output), range(len(X))))
            alignment = pieces.alignment(0, slice(None), slice(None))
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
        """The rows of padding are zeros. Spans of several widths stay end to end, as one matrix."""
        device, widths = self.device, pieces.widths
        with working_on(device), torch.no_grad():
            if (widths == widths[0]).all():
                states = [state.view(len(widths), widths[0], -1) for state in states]
                first_rows = states[-1][:, 0]
            else:
                first_slots = as_tensor(device, device.upload(pieces.slot_offsets[:-1]))
                first_rows = states[-1].index_select(0, first_slots)
            return output_of(module_of(self._wrapper), states, first_rows)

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
