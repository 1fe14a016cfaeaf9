"""The pieces of a batch's spans, from the pipeline's own tokenizer, and which belong to each token."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy
from spacy.attrs import LENGTH, SPACY
from spacy_transformers.data_classes import WordpieceBatch
from thinc.types import Ragged
from transformers import PreTrainedTokenizerFast

from ....arrays import count_true, lengths_of, offsets_of, ranges
from ....ops.support.checks import F32, I32, I64
from ...tokens.columns import Tokens

# For each doc, the tokens of each of its spans.
DocSpans = Sequence[Sequence[range]]


def cover_their_docs(spans: DocSpans, tokens: Tokens) -> bool:
    """Whether each doc comes once, and its spans have tokens and run from its start to its end."""
    return not tokens.has_repeated_docs and all(
        all(own) and own[0].start == 0 and own[-1].stop == length if own else not length
        for own, length in zip(spans, tokens.lengths.tolist(), strict=True)
    )


class BatchText:
    """Where tokens and spans lie in the text of all the docs. Tokens are numbered across the batch."""

    def __init__(self, tokens: Tokens, spans: DocSpans) -> None:
        self.token_offsets, self.spans_per_doc = tokens.offsets, lengths_of(spans)
        bounds = numpy.array([(span.start, span.stop) for own in spans for span in own], I64)
        # Each span's first token, and the one after its last.
        self.span_firsts, self.span_ends = bounds.T + self.token_offsets[:-1].repeat(self.spans_per_doc)
        lengths, spaces = (column.view(I64) for column in tokens.columns([LENGTH, SPACY]))
        # Each token's first character, and the one after its last.
        self.token_starts = offsets_of(lengths + spaces)[:-1]
        self.token_stops = self.token_starts + lengths
        self._text = "".join(map(tokens.text, range(len(tokens))))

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
    """Each span is padded to the longest of its group, and a slot is a place among all the padded rows.

    Pieces beyond the model's longest input are cut off.
    """

    def __init__(self, names: "PieceNames", text: BatchText, group_of_doc: numpy.ndarray) -> None:
        tokenizer, texts, groups = names.tokenizer, text.span_texts(), group_of_doc.repeat(text.spans_per_doc)
        encoded = tokenizer(texts, return_attention_mask=False, return_offsets_mapping=True, padding=False)
        uncut, longest = lengths_of(encoded["input_ids"]), numpy.zeros(len(group_of_doc), I64)
        numpy.maximum.at(longest, groups, uncut)
        # A tokenizer that has no limit states one that is too large for an array.
        limit = min(tokenizer.model_max_length, int(uncut.max()) + 1)
        self.lengths, self.widths = numpy.minimum(uncut, limit), numpy.minimum(longest[groups], limit)
        self.is_cut, self.slot_offsets = self.widths == limit, offsets_of(self.widths)
        self.slots, self.n_slots = ranges(self.slot_offsets[:-1], self.lengths), int(self.slot_offsets[-1])
        kept = ranges(offsets_of(uncut)[:-1], self.lengths)
        self.ids = _joined(encoded["input_ids"])[kept]
        self.types = _joined(encoded["token_type_ids"])[kept] if "token_type_ids" in encoded else None
        offsets = _joined(chain.from_iterable(encoded["offset_mapping"])).reshape(-1, 2)
        self.aligned_slots, self.slots_per_token = self._align(text, *offsets.take(kept, axis=0).T)

        ids = self._padded(self.ids, tokenizer.pad_token_id)
        types = None if self.types is None else self._padded(self.types, tokenizer.pad_token_type_id)
        self._by_slot = names.of(ids), ids, self._padded(1, 0, F32), types
        # Once the package has had to cut a group, it counts the padding too.
        counts = count_true(ids != tokenizer.pad_token_id, self.slot_offsets)
        self._counts = numpy.where(self.is_cut, self.widths, counts).tolist()

    def _padded(self, values: numpy.ndarray | int, padding: int, dtype: numpy.dtype = I64) -> numpy.ndarray:
        padded = numpy.full(self.n_slots, padding, dtype)
        padded[self.slots] = values
        return padded

    def _align(self, text: BatchText, starts: numpy.ndarray, stops: numpy.ndarray) -> tuple[Any, Any]:
        """For each token, the slots of all the pieces that share a character with it, and their number.

        Each piece's `starts` and `stops` count characters from the start of its span.
        """
        span_firsts, span_ends = text.span_firsts.repeat(self.lengths), text.span_ends.repeat(self.lengths)
        origins = text.token_starts[span_firsts]
        starts, stops = origins + starts, origins + stops
        firsts = text.token_stops.searchsorted(starts, "right")
        counts = numpy.minimum(text.token_starts.searchsorted(stops), span_ends) - firsts
        # A piece that is only the space after a token goes to that token.
        is_space = (counts <= 0) & (span_firsts < firsts) & (firsts <= span_ends)
        is_space &= text.token_stops[firsts - 1] == starts
        counts = numpy.where(starts < stops, numpy.maximum(counts, is_space), 0)
        tokens = ranges(firsts - is_space, counts)
        slots = self.slots.repeat(counts)[tokens.argsort(kind="stable")]
        return slots, numpy.bincount(tokens, minlength=len(text.token_starts)).astype(I32)

    def batch(self, spans: slice) -> WordpieceBatch:
        """The spans must be of one group."""
        slots = slice(self.slot_offsets[spans.start], self.slot_offsets[spans.stop])
        shape = spans.stop - spans.start, -1
        rows: list[Any] = [None if each is None else each[slots].reshape(shape) for each in self._by_slot]
        strings, ids, mask, types = rows
        return WordpieceBatch(strings.tolist(), ids, mask, self._counts[spans], types)

    def alignment(self, first_span: int, aligned: slice, tokens: slice) -> Ragged:
        """It counts slots from that span's first. Cutting a group leaves the package's slots as int64."""
        slots = self.aligned_slots[aligned] - self.slot_offsets[first_span]
        return Ragged(slots.astype(I64 if self.is_cut[first_span] else I32), self.slots_per_token[tokens])


def _joined(lists: Iterable[Sequence[int]]) -> numpy.ndarray:
    return numpy.fromiter(chain.from_iterable(lists), I64)


class PieceNames:
    """The string of each id that has come so far. There are no more of them than the tokenizer has."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._table = numpy.empty(0, object), numpy.empty(0, bool)

    def of(self, ids: numpy.ndarray) -> numpy.ndarray:
        names, is_known = self._table
        if ids.max() >= len(names):
            size = max(len(self.tokenizer), int(ids.max()) + 1)
            names, is_known = self._table = numpy.empty(size, object), numpy.zeros(size, bool)
        if len(new := numpy.unique(ids[~is_known[ids]])):
            names[new] = list(map(self.tokenizer.backend_tokenizer.id_to_token, new.tolist()))
            is_known[new] = True
        return names[ids]
