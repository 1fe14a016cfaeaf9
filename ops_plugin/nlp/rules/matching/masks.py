"""For each token, a mask with a bit for each position whose test the token passes."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from operator import and_
from typing import cast

import numpy
from spacy.attrs import ORTH, SENT_START
from spacy.matcher import Matcher
from spacy.tokens import Doc
from spacy.util import minibatch
from thinc.types import Ints2d

from ...tokens.batch import Attribute, DocBatch
from ...tokens.columns import read_column
from ...tokens.id_table import UNKNOWN, IdTable
from .patterns import Among, Condition, Outside, Position, Predicate

WORD_BITS = 64
# The most values of one attribute whose verdicts are kept.
_MOST_VERDICTS = 100_000
# The most whose masks are kept as integers too.
_MOST_RECENT = 10_000
_JUDGED = 1
# A predicate, and the positions that have it.
_SharedTest = tuple[Predicate, list[int]]


def bits_at(places: Iterable[int]) -> int:
    return sum(1 << place for place in set(places))


def as_rows(masks: Iterable[int], n_words: int) -> numpy.ndarray:
    """A row of 64-bit words for each mask, lowest bits first."""
    packed = b"".join([mask.to_bytes(8 * n_words, "little") for mask in masks])
    return numpy.frombuffer(packed, "<u8").reshape(-1, n_words)


def as_integer(row: numpy.ndarray) -> int:
    return int.from_bytes(row.tobytes(), "little")


def _values_for_matching(docs: DocBatch, attribute: Attribute) -> numpy.ndarray:
    (values,) = docs.columns([attribute])
    # To a pattern, a token either starts a sentence or does not.
    return (values == 1).astype("uint64") if attribute == SENT_START else values


class _ValueTable:
    """The masks for the conditions on one attribute that name their values."""

    def __init__(self, conditions: dict[int, Condition], n_bits: int, n_words: int) -> None:
        among = bits_at(bit for bit, condition in conditions.items() if type(condition) is Among)
        for_unnamed = ((1 << n_bits) - 1) & ~among
        # Naming a value sets a bit that `Among` had cleared, or clears one that `Outside` had left set.
        by_value: dict[int, int] = {}
        for bit, condition in conditions.items():
            for value in condition.values if isinstance(condition, Among | Outside) else ():
                by_value[value] = by_value.get(value, for_unnamed) ^ 1 << bit
        self._by_value, self._for_unnamed, values = by_value, for_unnamed, sorted(by_value)
        # One more value at the end gives every search a place to land.
        self._values = numpy.array([*values, 2**64 - 1], "uint64")
        self._masks = as_rows([*map(by_value.__getitem__, values), for_unnamed], n_words)

    def masks(self, docs: DocBatch, values: numpy.ndarray) -> numpy.ndarray:
        places = self._values.searchsorted(values)
        places[self._values[places] != values] = len(self._values) - 1
        return self._masks.take(places, axis=0)

    def integer_masks(self, docs: DocBatch, values: numpy.ndarray) -> Iterable[int]:
        return map(self._by_value.get, values.tolist(), repeat(self._for_unnamed))


class _Verdicts:
    """The masks for some predicates on one attribute. spaCy is asked once about each distinct value.

    A verdict has a bit for each predicate, which is also its key in the matcher, and `_JUDGED`.
    """

    def __init__(
        self, attribute: Attribute, tests: Sequence[_SharedTest], n_bits: int, n_words: int, matcher: Matcher
    ) -> None:
        self._attribute, self._matcher, self._known = attribute, matcher, IdTable(_MOST_VERDICTS)
        self._bits = [bits_at(bits) for _, bits in tests]
        self._bits_if_none_pass = (1 << n_bits) - 1 - sum(self._bits)
        self._masks = as_rows(self._bits, n_words)
        self._if_none_pass = as_rows([self._bits_if_none_pass], n_words)
        self._recent: dict[int, int] = {}
        for key, (predicate, _) in enumerate(tests, 1):
            matcher.add(key, [[dict(predicate.spec)]])

    def masks(self, docs: DocBatch, values: numpy.ndarray) -> numpy.ndarray:
        verdicts = self._known.get(values)
        if len(tokens := numpy.flatnonzero(verdicts == UNKNOWN)):
            distinct, firsts, places = numpy.unique(values[tokens], return_index=True, return_inverse=True)
            new = self._judge(docs, tokens[firsts], distinct)
            self._known.add(distinct, new)
            verdicts[tokens] = new[places]
        masks = self._if_none_pass.repeat(len(values), axis=0)
        if len(passing := numpy.flatnonzero(verdicts != _JUDGED)):
            passes = verdicts[passing, None] >> numpy.arange(1, len(self._masks) + 1, dtype="uint64") & 1
            # No two predicates share a position, so the sum of their masks is their union.
            masks[passing] |= passes @ self._masks
        return masks

    def integer_masks(self, docs: DocBatch, values: numpy.ndarray) -> Iterable[int]:
        try:
            return list(map(self._recent.__getitem__, values.tolist()))
        except KeyError:
            masks = self._judge_short_doc(docs, values.tolist())
            if len(self._recent) >= _MOST_RECENT:
                self._recent.clear()
            self._recent.update(zip(values.tolist(), masks, strict=True))
            return masks

    def _judge_short_doc(self, docs: DocBatch, values: list[int]) -> list[int]:
        masks = [self._bits_if_none_pass] * len(values)
        for key, place, _ in self._matcher(docs[0], allow_missing=True):
            masks[place] |= self._bits[key - 1]
        return masks

    def _judge(self, docs: DocBatch, tokens: numpy.ndarray, values: numpy.ndarray) -> numpy.ndarray:
        """spaCy judges copies of the tokens, in one doc. What belongs to a word comes along with that."""
        sample = Doc(docs[0].vocab, read_column(docs, ORTH)[tokens].tolist())
        sample.from_array([self._attribute], cast(Ints2d, values))
        verdicts = [_JUDGED] * len(tokens)
        for key, place, _ in self._matcher(sample, allow_missing=True):
            verdicts[place] |= 1 << key
        return numpy.array(verdicts, "uint64")


class _Searches(_Verdicts):
    """Predicates that are all regular expressions. Searching a new string costs less than asking spaCy."""

    def __init__(
        self, attribute: Attribute, tests: Sequence[_SharedTest], n_bits: int, n_words: int, matcher: Matcher
    ) -> None:
        super().__init__(attribute, tests, n_bits, n_words, matcher)
        self._searches = [re.compile(str(predicate.regex)).search for predicate, _ in tests]

    def _passed(self, docs: DocBatch, value: int) -> list[int]:
        """The numbers of the predicates that hold, from 0."""
        text = docs[0].vocab.strings[value]
        return [number for number, search in enumerate(self._searches) if search(text)]

    def _judge_short_doc(self, docs: DocBatch, values: list[int]) -> list[int]:
        masks = []
        for value in values:
            if (mask := self._recent.get(value)) is None:
                mask = self._bits_if_none_pass + sum([self._bits[i] for i in self._passed(docs, value)])
            masks.append(mask)
        return masks

    def _judge(self, docs: DocBatch, tokens: numpy.ndarray, values: numpy.ndarray) -> numpy.ndarray:
        passed = [self._passed(docs, value) for value in values.tolist()]
        return numpy.array([_JUDGED + (bits_at(each) << 1 if each else 0) for each in passed], "uint64")


def _shared_tests(predicates: dict[int, Predicate]) -> list[_SharedTest]:
    """Many patterns have the same test, which spaCy need only judge once."""
    by_spec: dict[str, _SharedTest] = {}
    for bit, predicate in predicates.items():
        by_spec.setdefault(repr(predicate.spec), (predicate, []))[1].append(bit)
    return list(by_spec.values())


class TokenTests:
    """A token's test is a conjunction over attributes, so its mask is the AND of one mask for each."""

    def __init__(self, positions: Sequence[Position], new_matcher: Callable[[], Matcher]) -> None:
        n_bits = len(positions)
        self.n_words = n_words = -(-n_bits // WORD_BITS)
        self._all_bits = (1 << n_bits) - 1
        self._negated_bits = bits_at(i for i, each in enumerate(positions) if each.is_negated)
        self._everything, self._negated = as_rows([self._all_bits, self._negated_bits], n_words)[:, None]
        self._judges: list[tuple[Attribute, _ValueTable | _Verdicts]] = []
        self.attributes = sorted({attribute for position in positions for attribute in position.conditions})
        for attribute in self.attributes:
            tests = {
                i: each.conditions[attribute]
                for i, each in enumerate(positions)
                if attribute in each.conditions
            }
            predicates = {bit: test for bit, test in tests.items() if type(test) is Predicate}
            if len(predicates) < len(tests):
                self._judges.append((attribute, _ValueTable(tests, n_bits, n_words)))
            for group in minibatch(_shared_tests(predicates), size=WORD_BITS - 1):
                kind = _Searches if all(test.regex is not None for test, _ in group) else _Verdicts
                self._judges.append((attribute, kind(attribute, group, n_bits, n_words, new_matcher())))

    def masks(self, docs: DocBatch, n_tokens: int) -> numpy.ndarray:
        """(tokens, words)"""
        docs.columns(self.attributes)
        masks = self._everything.repeat(n_tokens, axis=0)
        for attribute, judge in self._judges:
            masks &= judge.masks(docs, _values_for_matching(docs, attribute))
        masks ^= self._negated
        return masks

    def integer_masks(self, docs: DocBatch, n_tokens: int) -> list[int]:
        """The same for a batch of one short doc, as an integer for each token."""
        docs.columns(self.attributes)
        masks: Iterable[int] = repeat(self._all_bits, n_tokens)
        for attribute, judge in self._judges:
            masks = map(and_, masks, judge.integer_masks(docs, _values_for_matching(docs, attribute)))
        return [mask ^ self._negated_bits for mask in masks]
