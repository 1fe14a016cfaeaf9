"""The pieces of a batch's spans, from the pipeline's own tokenizer, and which belong to each token."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy
from spacy.attrs import LENGTH, ORTH, SPACY
from spacy.tokens import Doc, Span
from spacy_transformers.data_classes import WordpieceBatch
from thinc.types import Ragged
from transformers import PreTrainedTokenizerFast

from ....arrays import lengths_of, offsets_of, ranges
from ....ops.support.checks import F32, I32, I64
from ...tokens.columns import as_tokens

_AFTER_WORD = numpy.array(["", " "], object)


def cover_their_docs(spans: Sequence[Sequence[Span]], docs: Sequence[Doc]) -> bool:
    """Whether each doc's spans have tokens, are its own, and run from its start to its end."""
    if len(spans) != len(docs) or len(set(map(id, docs))) < len(docs):
        return False
    return all(
        all([span.doc is doc and span.start < span.end for span in own])
        and own[0].start == 0
        and own[-1].end == len(doc)
        if len(own)
        else not len(doc)
        for own, doc in zip(spans, docs, strict=True)
    )


class BatchText:
    """Where tokens and spans lie in the text of all the docs. Tokens are numbered across the batch."""

    def __init__(self, docs: Sequence[Doc], spans: Sequence[Sequence[Span]]) -> None:
        self.token_offsets, self.span_offsets = offsets_of(lengths_of(docs)), offsets_of(lengths_of(spans))
        bounds = numpy.array([(span.start, span.end) for own in spans for span in own], I64)
        # Each span's first token, and the one after its last.
        self.span_firsts, self.span_ends = bounds.T + self.token_offsets[:-1].repeat(
            numpy.diff(self.span_offsets)
        )
        words, lengths, spaces = as_tokens(docs).columns([ORTH, LENGTH, SPACY])
        lengths, spaces = lengths.astype(I64), spaces.astype(I64)
        # Each token's first character, and the one after its last.
        self.token_starts = offsets_of(lengths + spaces)[:-1]
        self.token_stops = self.token_starts + lengths
        parts = [""] * (2 * len(words))
        parts[::2] = map(docs[0].vocab.strings.__getitem__, words.tolist())
        parts[1::2] = _AFTER_WORD[spaces].tolist()
        self._text = "".join(parts)

    def span_texts(self) -> list[str]:
        starts, stops = self.token_starts[self.span_firsts], self.token_stops[self.span_ends - 1]
        return [self._text[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def tokenizer_obstacle(tokenizer: Any) -> str | None:
    if tokenizer is None:
        return "it has no weights yet"
    if not isinstance(tokenizer, PreTrainedTokenizerFast):
        return "its tokenizer gives no offsets"
    if tokenizer.padding_side != "right" or tokenizer.pad_token_id is None:
        return "its tokenizer does not pad on the right"
    return None


class Wordpieces:
    """Pieces beyond the model's longest input are cut off. A slot is a place among the padded rows."""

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


def align(text: BatchText, pieces: Wordpieces) -> Ragged:
    """For each token, the slots of all the pieces that share a character with it, in any span."""
    span_firsts, span_ends = text.span_firsts.repeat(pieces.lengths), text.span_ends.repeat(pieces.lengths)
    origins = text.token_starts[span_firsts]
    starts, stops = origins + pieces.starts, origins + pieces.stops
    firsts = text.token_stops.searchsorted(starts, "right")
    counts = numpy.minimum(text.token_starts.searchsorted(stops), span_ends) - firsts
    # A piece that is only the space after a token goes to that token.
    is_space = (counts <= 0) & (span_firsts < firsts) & (firsts <= span_ends)
    is_space &= text.token_stops[firsts - 1] == starts
    counts = numpy.where(starts < stops, numpy.maximum(counts, is_space), 0)
    tokens = ranges(firsts - is_space, counts)
    # Cutting a batch leaves the package's slots as int64.
    slots: Any = pieces.slots.repeat(counts)[tokens.argsort(kind="stable")].astype(
        I64 if pieces.is_cut else I32
    )
    lengths: Any = numpy.bincount(tokens, minlength=len(text.token_starts)).astype(I32)
    return Ragged(slots, lengths)
