"""Where a batch's tokens and spans lie in its text, which is that of all its docs end to end."""

from collections.abc import Sequence

import numpy
from spacy.attrs import LENGTH, ORTH, SPACY
from spacy.tokens import Doc, Span

from ....arrays import lengths_of, offsets_of
from ....ops.support.checks import I64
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
    """Tokens are numbered across the batch."""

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
