"""For each token, a mask with a bit for each position whose test the token passes."""

from collections.abc import Callable, Iterable, Sequence

import numpy
from spacy.attrs import SENT_START
from spacy.matcher import Matcher

from ...docs.batch import Attribute, DocBatch
from ...docs.columns import places_of
from .patterns import Among, Condition, Outside, Position, Predicate

WORD_BITS = 64
# The most values of one attribute whose verdicts are kept.
_MOST_VERDICTS = 50_000


def bits_at(places: Iterable[int]) -> int:
    return sum(1 << place for place in set(places))


def as_rows(masks: Iterable[int], n_words: int) -> numpy.ndarray:
    """A row of 64-bit words for each mask, lowest bits first."""
    packed = b"".join([mask.to_bytes(8 * n_words, "little") for mask in masks])
    return numpy.frombuffer(packed, "<u8").reshape(-1, n_words)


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
        values = sorted(by_value)
        # One more value at the end gives every search a place to land.
        self._values = numpy.array([*values, 2**64 - 1], "uint64")
        self._masks = as_rows([*map(by_value.__getitem__, values), for_unnamed], n_words)

    def masks(self, docs: DocBatch, values: numpy.ndarray) -> numpy.ndarray:
        places = self._values.searchsorted(values)
        places[self._values[places] != values] = len(self._values) - 1
        return self._masks.take(places, axis=0)


class _Verdicts:
    """The masks for the predicates on one attribute. spaCy is asked once about each distinct value."""

    def __init__(self, predicates: dict[int, Predicate], n_bits: int, n_words: int, matcher: Matcher) -> None:
        self._matcher, self._n_words = matcher, n_words
        self._if_none_pass = ((1 << n_bits) - 1) & ~bits_at(predicates)
        self._known: dict[int, int] = {}
        # Many patterns have the same test, which spaCy need only judge once. Its keys start at 1.
        bits_by_spec: dict[str, list[int]] = {}
        for bit, predicate in predicates.items():
            bits_by_spec.setdefault(repr(predicate.spec), []).append(bit)
        self._bits_by_key = dict(enumerate(map(bits_at, bits_by_spec.values()), 1))
        for key, bits in enumerate(bits_by_spec.values(), 1):
            matcher.add(key, [[dict(predicates[bits[0]].spec)]])

    def masks(self, docs: DocBatch, values: numpy.ndarray) -> numpy.ndarray:
        if len(self._known) > _MOST_VERDICTS:
            self._known = {}
        distinct, first_tokens, places = numpy.unique(values, return_index=True, return_inverse=True)
        known, listed = self._known, distinct.tolist()
        new = [i for i, value in enumerate(listed) if value not in known]
        for i, doc, token in zip(new, *places_of(docs, first_tokens[new]), strict=True):
            matches = self._matcher(docs[doc][token : token + 1], allow_missing=True)
            known[listed[i]] = self._if_none_pass + sum(self._bits_by_key[key] for key, _, _ in matches)
        return as_rows(map(known.__getitem__, listed), self._n_words).take(places, axis=0)


class TokenTests:
    """A token's test is a conjunction over attributes, so its mask is the AND of one mask for each."""

    def __init__(self, positions: Sequence[Position], new_matcher: Callable[[], Matcher]) -> None:
        n_bits = len(positions)
        self.n_words = n_words = -(-n_bits // WORD_BITS)
        self._everything = as_rows([(1 << n_bits) - 1], n_words)
        self._negated = as_rows([bits_at(i for i, each in enumerate(positions) if each.is_negated)], n_words)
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
            if predicates:
                self._judges.append((attribute, _Verdicts(predicates, n_bits, n_words, new_matcher())))

    def masks(self, docs: DocBatch, n_tokens: int) -> numpy.ndarray:
        """(tokens, words)"""
        docs.columns(self.attributes)
        masks = self._everything.repeat(n_tokens, axis=0)
        for attribute, judge in self._judges:
            masks &= judge.masks(docs, _values_for_matching(docs, attribute))
        masks ^= self._negated
        return masks
