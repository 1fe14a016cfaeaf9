"""The sentencizer, which starts a sentence at the first word after a full stop or its like."""

import numpy
import spacy.pipeline
from spacy.attrs import IS_PUNCT, ORTH, SENT_START
from spacy.strings import get_string_id

from ...fusion.batch import lengths_of
from ...ops.support.sequences import offsets_of
from ..tokens.batch import DocBatch
from ..tokens.columns import fill_columns, write_columns
from .rule_component import FastRules, Remainder

# The closing characters, and their ids in order.
_Closers = tuple[frozenset[str], numpy.ndarray]


class Sentencizer(FastRules[_Closers], spacy.pipeline.Sentencizer):
    _writes = (SENT_START,)
    _restated_methods = "predict", "set_annotations"
    _fewest_tokens = 120

    def _obstacle(self) -> str | None:
        if not isinstance(self.punct_chars, set | frozenset):
            return "its punct_chars are not a set"
        return super()._obstacle()

    def _closer_ids(self) -> numpy.ndarray:
        known = self._prepared.value
        if known is None or known[0] != self.punct_chars:
            ids = sorted(get_string_id(text) for text in self.punct_chars if isinstance(text, str))
            known = self._prepared.value = frozenset(self.punct_chars), numpy.array(ids, "uint64")
        return known[1]

    def _annotate(self, docs: DocBatch) -> Remainder:
        words, is_punctuation = docs.columns([ORTH, IS_PUNCT])
        lengths = lengths_of(docs)
        closes, is_first = numpy.isin(words, self._closer_ids()), numpy.zeros(len(words), bool)
        is_first[offsets_of(lengths)[:-1][lengths > 0]] = True
        is_word = ~closes & (is_punctuation == 0)
        # A word ends the wait for a new sentence, and so does the start of a doc that opens with no closer.
        is_waiting = _latest(closes) > _latest(is_word | (is_first & ~closes))
        starts = is_first.copy()
        starts[1:] |= is_word[1:] & is_waiting[:-1]
        values = numpy.where(starts, 1, -1).view("uint64")
        (write_columns if self.overwrite else fill_columns)(docs, [SENT_START], values)
        return {}


def _latest(flags: numpy.ndarray) -> numpy.ndarray:
    """For each token, the number from 1 of the last flagged one up to it, or 0 if there is none."""
    return numpy.maximum.accumulate(numpy.arange(1, len(flags) + 1) * flags)
