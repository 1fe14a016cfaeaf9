"""Runs a group of patterns over a batch. All the partial matches advance together, one token at a time."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy
from spacy.attrs import LEMMA, LOWER, NORM, ORTH
from spacy.matcher import Matcher

from ....fusion.batch import lengths_of
from ....ops.support.checks import I64
from ....ops.support.sequences import offsets_of, ranges
from ...tokens.batch import DocBatch
from .masks import WORD_BITS, TokenTests, as_integer, as_rows, bits_at
from .patterns import Among, Position, Repeat

# The attributes in which a named value is rare.
_SELECTIVE = {ORTH, LOWER, NORM, LEMMA}
# One step with arrays takes about as long as a plain loop takes to advance this many partial matches.
_FEWEST_FOR_ARRAYS = 12
# The most sets of positions for which an automaton remembers where they lead.
_MOST_STATES = 4096
# A match's rule, and where it starts and ends.
Match = tuple[int, int, int]


class Matches(NamedTuple):
    """The same match may come more than once. Tokens are numbered across the batch."""

    rules: numpy.ndarray
    starts: numpy.ndarray
    ends: numpy.ndarray


def as_arrays(matches: Sequence[Match]) -> Matches:
    return Matches(*numpy.array(matches, I64).reshape(-1, 3).T)


def joined(parts: Sequence[Matches]) -> Matches:
    if len(parts) == 1:
        return parts[0]
    return Matches(
        *(numpy.concatenate([numpy.empty(0, I64), *(part[i] for part in parts)]) for i in range(3))
    )


class Automaton:
    """Takes each pattern's positions with the number of its rule. The positions are numbered end to end."""

    def __init__(
        self, patterns: Sequence[tuple[int, list[Position]]], new_matcher: Callable[[], Matcher]
    ) -> None:
        self._tests = TokenTests([position for _, each in patterns for position in each], new_matcher)
        first, followers, may_end, rules, landmarks = [], [], [], list[int](), []
        for rule, positions in patterns:
            base, n = len(rules), len(positions)
            first += [base + i for i in _reachable(positions, 0) if i < n]
            for i, position in enumerate(positions):
                after = _reachable(positions, i if position.repeat is Repeat.ANY_NUMBER else i + 1)
                followers.append([base + j for j in after if j < n])
                may_end.append(n in after)
            rules += [rule] * n
            landmark = _landmark(positions)
            landmarks += [base + i if landmark is None else base + landmark for i in range(n)]
        self._first_bits = bits_at(first)
        self._first, self._rules = as_rows([self._first_bits], self._tests.n_words), numpy.array(rules, I64)
        self._may_end, self._landmarks = numpy.array(may_end), numpy.array(landmarks, I64)
        self._n_followers = lengths_of(followers)
        self._first_follower = offsets_of(self._n_followers)[:-1]
        self._followers = numpy.array([follower for each in followers for follower in each], I64)
        steps = list(zip(rules, may_end, map(bits_at, followers), strict=True))
        self._outcome = lru_cache(_MOST_STATES)(partial(_outcome, steps))
        self._has_forks = bool(self._n_followers.max() > 1)
        self._has_distant_landmarks = any(landmarks[position] != position for position in first)

    def find(self, docs: DocBatch, lengths: numpy.ndarray) -> Matches:
        offsets, lengths = offsets_of(lengths[lengths > 0]), lengths[lengths > 0]
        masks = self._tests.masks(docs, int(offsets[-1]))
        may_start = self._first
        if self._has_distant_landmarks:
            may_start = (may_start & self._landmarks_in_docs(masks, offsets)).repeat(lengths, axis=0)
        starts, positions = _set_bits(masks & may_start)
        is_last = numpy.zeros(len(masks), bool)
        is_last[offsets[1:] - 1] = True
        found, length = [], 1
        while len(starts) >= _FEWEST_FOR_ARRAYS:
            ends = self._may_end[positions]
            found.append(Matches(self._rules[positions[ends]], starts[ends], starts[ends] + length))
            starts, positions = self._advance(masks, is_last, starts, positions, length)
            length += 1
        if len(starts):
            found.append(self._follow_each(masks, is_last, starts, positions, length))
        return joined(found)

    def find_in_short_doc(self, docs: DocBatch) -> list[Match]:
        """For a batch of one doc, with no arrays to set up."""
        masks, found = [*self._tests.integer_masks(docs, len(docs[0])), 0], []
        for start, mask in enumerate(masks):
            state, end = mask & self._first_bits, start + 1
            while state:
                rules, followers = self._outcome(state)
                for rule in rules:
                    found.append((rule, start, end))
                state, end = followers & masks[end], end + 1
        return found

    def _follow_each(
        self,
        masks: numpy.ndarray,
        is_last: numpy.ndarray,
        starts: numpy.ndarray,
        positions: numpy.ndarray,
        length: int,
    ) -> Matches:
        """All that a few partial matches lead to. With `*` or `+`, they may last for all of a long doc."""
        rows = []
        for start, first in zip(starts.tolist(), positions.tolist(), strict=True):
            state, end = 1 << first, start + length
            while state:
                rules, followers = self._outcome(state)
                rows += [(rule, start, end) for rule in rules]
                state, end = 0 if is_last[end - 1] else followers & as_integer(masks[end]), end + 1
        return as_arrays(rows)

    def _landmarks_in_docs(self, masks: numpy.ndarray, offsets: numpy.ndarray) -> numpy.ndarray:
        """For each doc, a mask of the positions whose pattern's landmark some token of the doc passes."""
        passed = numpy.bitwise_or.reduceat(masks, offsets[:-1], axis=0)
        bits = numpy.unpackbits(passed.view("uint8"), axis=1, bitorder="little")
        bits[:, : len(self._landmarks)] = bits[:, self._landmarks]
        return numpy.packbits(bits, axis=1, bitorder="little").view("<u8")

    def _advance(
        self,
        masks: numpy.ndarray,
        is_last: numpy.ndarray,
        starts: numpy.ndarray,
        positions: numpy.ndarray,
        length: int,
    ) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Of the partial matches that have this many tokens, those that can take one more."""
        counts = self._n_followers[positions]
        counts[is_last[starts + (length - 1)]] = 0
        goes_on = counts.nonzero()[0]
        starts, first_followers = starts[goes_on], self._first_follower[positions[goes_on]]
        if self._has_forks:
            starts, first_followers = starts.repeat(counts[goes_on]), ranges(first_followers, counts[goes_on])
        positions = self._followers[first_followers]
        word, bit = numpy.divmod(positions, WORD_BITS)
        passes = (masks[starts + length, word] >> bit.view("uint64") & 1).astype(bool)
        starts, positions = starts[passes], positions[passes]
        if not self._has_forks:
            return starts, positions
        # Paths that meet again go on as one, or their number would grow with every token.
        return numpy.divmod(numpy.unique(starts * len(self._rules) + positions), len(self._rules))


def _outcome(steps: Sequence[tuple[int, bool, int]], state: int) -> tuple[set[int], int]:
    """For a mask of positions that a token has passed: the rules that may end, and what may come next."""
    rules, followers = set(), 0
    while state:
        position = state.bit_length() - 1
        rule, may_end, after = steps[position]
        if may_end:
            rules.add(rule)
        state, followers = state ^ 1 << position, followers | after
    return rules, followers


def _reachable(positions: Sequence[Position], start: int) -> range:
    """The positions that can come next, skipping those that need no token. One past the last is the end."""
    stop = start
    while stop < len(positions) and positions[stop].repeat is not Repeat.ONCE:
        stop += 1
    return range(start, stop + 1)


def _landmark(positions: Sequence[Position]) -> int | None:
    """A position that every match passes and few tokens do. A doc without such a token has no match."""
    for i, (conditions, is_negated, repeat) in enumerate(positions):
        is_rare = any(type(conditions.get(attribute)) is Among for attribute in _SELECTIVE)
        if is_rare and repeat is Repeat.ONCE and not is_negated:
            return i
    return None


def _set_bits(masks: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The row and the place of each bit that is set."""
    flat = masks.reshape(-1)
    words = flat.nonzero()[0]
    values, numbers = flat[words], [numpy.empty(0, I64)]
    # Most words have a single bit, so a few rounds of taking each word's lowest one find them all.
    while len(words):
        rest = values & (values - 1)
        numbers.append(words * WORD_BITS + numpy.bitwise_count((values ^ rest) - 1))
        has_more = rest.nonzero()[0]
        words, values = words[has_more], rest[has_more]
    return numpy.divmod(numpy.concatenate(numbers), masks.shape[1] * WORD_BITS)
