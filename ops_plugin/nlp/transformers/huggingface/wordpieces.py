"""The pieces of a batch's spans, from the pipeline's own tokenizer: end to end, and padded."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy
from spacy_transformers.data_classes import WordpieceBatch
from transformers import PreTrainedTokenizerFast

from ....arrays import lengths_of, ranges
from ....ops.support.checks import F32, I64


def tokenizer_obstacle(tokenizer: Any) -> str | None:
    if tokenizer is None:
        return "it has no weights yet"
    if not isinstance(tokenizer, PreTrainedTokenizerFast):
        return "its tokenizer gives no offsets"
    if tokenizer.padding_side != "right" or tokenizer.pad_token_id is None:
        return "its tokenizer does not pad on the right"
    return None


class Wordpieces:
    """Those beyond the model's longest input are cut off. A slot is a place among the padded rows."""

    def __init__(self, tokenizer: Any, texts: list[str]) -> None:
        encoded = tokenizer(texts, return_attention_mask=False, return_offsets_mapping=True, padding=False)
        uncut = lengths_of(encoded["input_ids"])
        self.width = min(int(uncut.max()), tokenizer.model_max_length)
        self.lengths = numpy.minimum(uncut, self.width)
        self.is_cut = self.width == tokenizer.model_max_length
        self.ids = self._joined(encoded["input_ids"])
        self.types = self._joined(encoded["token_type_ids"]) if "token_type_ids" in encoded else None
        pairs = chain.from_iterable(offsets[: self.width] for offsets in encoded["offset_mapping"])
        # Each piece's characters, counted from the start of its span.
        self.starts, self.stops = numpy.fromiter(chain.from_iterable(pairs), I64).reshape(-1, 2).T
        self.slots = ranges(numpy.arange(len(texts)) * self.width, self.lengths)

    @property
    def n_slots(self) -> int:
        return len(self.lengths) * self.width

    def _joined(self, spans: Sequence[list[int]]) -> numpy.ndarray:
        return numpy.fromiter(chain.from_iterable(span[: self.width] for span in spans), I64)

    def _padded(self, values: numpy.ndarray | int, padding: int, dtype: numpy.dtype = I64) -> Any:
        padded = numpy.full(self.n_slots, padding, dtype)
        padded[self.slots] = values
        return padded.reshape(-1, self.width)

    def as_batch(self, tokenizer: Any, names: "PieceNames") -> WordpieceBatch:
        ids = self._padded(self.ids, tokenizer.pad_token_id)
        # Once the package has had to cut a batch, it counts the padding too.
        counted = (ids != tokenizer.pad_token_id) | self.is_cut
        return WordpieceBatch(
            strings=names.of(ids),
            input_ids=ids,
            attention_mask=self._padded(1, 0, F32),
            lengths=counted.sum(axis=1).tolist(),
            token_type_ids=None
            if self.types is None
            else self._padded(self.types, tokenizer.pad_token_type_id),
        )


class PieceNames:
    """The string of each id that has come so far. There are no more of them than the tokenizer has."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._table = numpy.empty(0, object), numpy.empty(0, bool)

    def of(self, ids: numpy.ndarray) -> list[list[str]]:
        names, is_known = self._table
        if ids.max() >= len(names):
            size = max(len(self.tokenizer), int(ids.max()) + 1)
            names, is_known = self._table = numpy.empty(size, object), numpy.zeros(size, bool)
        if len(new := numpy.unique(ids[~is_known[ids]])):
            names[new] = list(map(self.tokenizer.backend_tokenizer.id_to_token, new.tolist()))
            is_known[new] = True
        return names[ids].tolist()
