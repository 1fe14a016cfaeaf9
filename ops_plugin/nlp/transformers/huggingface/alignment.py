"""Which pieces belong to each token, by their characters, for a whole batch at once."""

from typing import Any

import numpy
from thinc.types import Ragged

from ....arrays import ranges
from ....ops.support.checks import I32, I64
from .texts import BatchText
from .wordpieces import Wordpieces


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
