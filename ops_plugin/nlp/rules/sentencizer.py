"""The sentencizer, which starts a sentence at the first word after a full stop or its like."""

from typing import NamedTuple

import numpy
import spacy.pipeline
from spacy.attrs import IS_PUNCT, ORTH, SENT_START
from spacy.strings import get_string_id

from ..tokens.columns import Tokens
from .caching import CachingStage

_FEWEST_TOKENS = 150
# The microseconds that spaCy takes for a token.
_TOKEN_COST = 0.35


class _Closers(NamedTuple):
    """The tokens that close a sentence."""

    texts: frozenset[str]
    # In order, with one more at the end that gives every search a place to land.
    ids: numpy.ndarray


class Sentencizer(CachingStage[_Closers], spacy.pipeline.Sentencizer):
    _restated_methods = "predict", "set_annotations"

    def _obstacle(self) -> str | None:
        if not isinstance(self.punct_chars, set | frozenset):
            return "its punct_chars are not a set"
        return super()._obstacle()

    def _is_too_small(self, n_tokens: int) -> bool:
        return n_tokens < _FEWEST_TOKENS

    def _spacys_cost(self, n_tokens: int) -> float:
        return _TOKEN_COST * n_tokens

    def _closers(self) -> _Closers:
        closers = self._unsaved.value
        if closers is None or closers.texts != self.punct_chars:
            ids = sorted(get_string_id(text) for text in self.punct_chars if isinstance(text, str))
            closers = _Closers(frozenset(self.punct_chars), numpy.array([*ids, 2**64 - 1], "uint64"))
            self._unsaved.value = closers
        return closers

    def _version(self) -> object:
        return self._obstacle() or (self._closers().texts, self.overwrite)

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        words, is_punctuation, old = tokens.columns([ORTH, IS_PUNCT, SENT_START])
        if not self.overwrite and old.all():
            return
        ids = self._closers().ids
        closes = ids[ids.searchsorted(words)] == words
        is_first = numpy.zeros(len(words) + 1, bool)
        is_first[tokens.offsets] = True
        starts = is_first[:-1]
        is_word = ~closes & (is_punctuation == 0)
        # A word ends the wait for a new sentence, and so does the start of a doc that opens with no closer.
        is_waiting = _latest(closes) > _latest(is_word | (starts & ~closes))
        starts[1:] |= is_word[1:] & is_waiting[:-1]
        tokens.write(SENT_START, numpy.where(starts, 1, -1).view("uint64"), overwrite=self.overwrite)


def _latest(flags: numpy.ndarray) -> numpy.ndarray:
    """For each token, the number from 1 of the last flagged one up to it, or 0 if there is none."""
    return numpy.maximum.accumulate(numpy.arange(1, len(flags) + 1) * flags)
