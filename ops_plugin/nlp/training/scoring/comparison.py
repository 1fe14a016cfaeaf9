"""The predicted and the gold docs of many examples as arrays, and how their tokens line up.

Tokens are numbered through all the docs of their side.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy
from spacy.attrs import DEP, ENT_IOB, HEAD, IDX, LEMMA, LENGTH, MORPH, ORTH, POS, SPACY, TAG
from spacy.tokens import Doc
from spacy.training import Example

from ....arrays import offsets_of
from ....ops.support.checks import I64
from ...tokens.columns import Attribute, Tokens
from ..alignment import gold_under_tokens

# A further pass over short docs costs more than all the columns do, so one pass reads whatever is scored.
_ATTRIBUTES = ORTH, LENGTH, SPACY, IDX, TAG, POS, MORPH, LEMMA, DEP, HEAD, ENT_IOB


class Side:
    """The predicted docs or the gold ones. They share a vocabulary."""

    def __init__(self, docs: list[Doc]) -> None:
        self.docs, self._tokens, self.strings = docs, Tokens.of(docs, _ATTRIBUTES), docs[0].vocab.strings
        lengths = list(map(len, docs))
        self.doc_starts = offsets_of(lengths)
        self.doc_of = numpy.repeat(numpy.arange(len(docs)), lengths)
        keys, self._word_of = numpy.unique(self.column(ORTH), return_inverse=True)
        self._words = [self.strings[key] for key in keys.tolist()]
        # The scores go by a token's text, and not by the flag that its vocabulary may have for this.
        self.is_space = numpy.array([word.isspace() for word in self._words], bool)[self._word_of]

    def __len__(self) -> int:
        return len(self.doc_of)

    def column(self, attribute: Attribute) -> numpy.ndarray:
        return self._tokens.column(attribute)

    def integers(self, attribute: Attribute) -> numpy.ndarray:
        """For an attribute that is a number, and not the key of a string."""
        return self.column(attribute).astype(I64)

    def spellings(self) -> list[numpy.ndarray]:
        """Each doc's words, lengths and whitespace flags, as `gold_under_tokens` takes them."""
        rows = numpy.stack([self.column(ORTH), self.column(LENGTH), self.is_space], axis=1)
        return [rows[start:end] for start, end in pairwise(self.doc_starts.tolist())]

    def text(self, start: int, end: int) -> str:
        """The text of these tokens, with the space after each that has one."""
        text, offsets = self._text_and_offsets
        return text[offsets[start] : offsets[end]]

    @cached_property
    def _text_and_offsets(self) -> tuple[str, list[int]]:
        forms = numpy.array([self._words, [f"{word} " for word in self._words]], object)
        has_space = self.integers(SPACY)
        text = "".join(forms[has_space, self._word_of].tolist())
        return text, offsets_of(self.integers(LENGTH) + has_space).tolist()


class Comparison:
    """Making one raises spaCy's ValueError if the two docs of an example have different texts."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.predicted = predicted = Side([example.predicted for example in examples])
        self.gold = gold = Side([example.reference for example in examples])
        counts, places = zip(
            *map(gold_under_tokens, examples, predicted.spellings(), gold.spellings()), strict=True
        )
        self._n_under = numpy.concatenate(counts)
        # The gold tokens under each predicted token in turn. The numbers never fall.
        self._under = numpy.concatenate(places) + numpy.repeat(gold.doc_starts[:-1], list(map(len, places)))
        self._under_starts = offsets_of(self._n_under)

    @cached_property
    def partners(self) -> numpy.ndarray:
        """For each predicted token the one gold token under it, or -1 if there are none or several."""
        partners, has_one = numpy.full(len(self.predicted), -1), self._n_under == 1
        partners[has_one] = self._under[self._under_starts[:-1][has_one]]
        return partners

    def words_with_partners(self) -> numpy.ndarray:
        """The predicted tokens that have a partner and are not whitespace."""
        return numpy.flatnonzero((self.partners >= 0) & ~self.predicted.is_space)

    def gold_under(self, start: int, end: int) -> list[int]:
        """The gold tokens under a run of predicted ones, in order. One that they share is repeated."""
        under, starts = self._under_as_lists
        return under[starts[start] : starts[end]]

    @cached_property
    def _under_as_lists(self) -> tuple[list[int], list[int]]:
        return self._under.tolist(), self._under_starts.tolist()
