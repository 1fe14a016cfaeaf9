"""Finds on columns what one of spaCy's matchers would find on docs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy
from spacy.attrs import SENT_START
from spacy.matcher import Matcher
from spacy.matcher.levenshtein import levenshtein_compare

from ....upstream.pattern_log import PatternLog
from ....upstream.private_state import fuzzy_compare_of
from ...tokens.columns import Tokens
from .automaton import Automaton, Step
from .conditions import NeedsSpacy, is_fuzzy
from .patterns import Position, build_trie, positions_of

# A matcher's key, and the tokens at which a match starts and ends.
Match = tuple[int, int, int]

# An automaton starts again once its tables have this many entries.
_MOST_ENTRIES = 200_000
# With `*` or `+` the matches can grow with the square of a text's length. Past either of these bounds, the
# texts that have attempts still under way are left to spaCy, which takes one at a time.
_MOST_STEPS, _MOST_LONG_MATCHES = 32, 30_000
# They are also left to it once the steps have taken half as long as spaCy would. These are twice the work of
# a step, and of each attempt in it.
_WORK_PER_STEP, _WORK_PER_ATTEMPT, _FEWEST_STEPS = 4000, 30, 3
# What spaCy does for every token takes as long as trying this many patterns on it.
_WORK_PER_TOKEN = 4


def spacys_work(n_tokens: int, n_patterns: int) -> int:
    """The time that spaCy's matcher takes, in attempts of one pattern at one token."""
    return n_tokens * (n_patterns + _WORK_PER_TOKEN)


class Matches(NamedTuple):
    """Tokens are numbered across the batch."""

    automaton: Automaton
    # The state of an attempt at each token, after that token alone.
    first_states: numpy.ndarray
    # The matches of two tokens or more.
    longer: list[Step]
    # The places of the texts in which not all matches have been found.
    unfinished: set[int]

    def each_longer(self) -> Iterator[Match]:
        keys = self.automaton.keys
        for length, starts, states in self.longer:
            for start, state in zip(starts.tolist(), states.tolist(), strict=True):
                yield from [(key, start, start + length) for key in keys[state]]


class MatchesByText:
    """Keeps the matches as arrays until a text's turn comes."""

    def __init__(self, matches: Matches, tokens: Tokens) -> None:
        first = Step(1, numpy.arange(tokens.n_tokens), matches.first_states)
        steps = [matches.automaton.matches_in(first), *matches.longer]
        rows = numpy.concatenate([[starts, starts + length, states] for length, starts, states in steps], 1)
        self._rows = rows.T[rows[0].argsort()]
        self._firsts = self._rows[:, 0].searchsorted(tokens.offsets).tolist()
        self._keys, self._bounds = matches.automaton.keys, tokens.bounds

    def __getitem__(self, place: int) -> set[Match]:
        """Tokens are numbered within the text."""
        rows, offset = self._rows[self._firsts[place] : self._firsts[place + 1]].tolist(), self._bounds[place]
        return {
            (key, start - offset, end - offset) for start, end, state in rows for key in self._keys[state]
        }


class BatchMatcher:
    def __init__(self, matcher: Matcher, log: PatternLog) -> None:
        self._vocab, compare = matcher.vocab, fuzzy_compare_of(matcher)  # type: ignore[attr-defined]
        # The patterns that columns cannot express, which need each doc.
        self.others = Matcher(self._vocab, validate=False, fuzzy_compare=compare)
        by_key, ours = log.patterns(), list[tuple[int, list[Position]]]()
        for key, pattern in ((key, pattern) for key, patterns in by_key.items() for pattern in patterns):
            try:
                positions = positions_of(pattern, self._vocab)
                # The user's own comparison need not give the same answer each time.
                if compare is not levenshtein_compare and any(
                    is_fuzzy(condition) for position in positions for condition in position.conditions
                ):
                    raise NeedsSpacy
                ours.append((key, positions))
            except NeedsSpacy:
                self.others.add(key, [pattern])
        self.keys, self._n_patterns, self._root = list(by_key), len(ours), build_trie(ours)
        conditions = (each for _, positions in ours for position in positions for each in position.conditions)
        self._attributes = sorted({condition.attribute for condition in conditions})
        self._automaton = Automaton(self._root, self._attributes, self._vocab)

    def _columns(self, tokens: Tokens) -> numpy.ndarray:
        columns = numpy.array(tokens.columns(self._attributes), "uint64").reshape(-1, tokens.n_tokens)
        if SENT_START in self._attributes:
            # To a pattern, a token either starts a sentence or does not.
            row = self._attributes.index(SENT_START)
            columns[row] = columns[row] == 1
        return columns

    def find(self, tokens: Tokens) -> Matches:
        automaton = self._automaton
        if automaton.size > _MOST_ENTRIES:
            automaton = self._automaton = Automaton(self._root, self._attributes, self._vocab)
        budget = spacys_work(tokens.n_tokens, self._n_patterns)
        steps = automaton.steps(self._columns(tokens), tokens.bounds)
        matches, n_matches = Matches(automaton, next(steps).states, [], set()), 0
        for step in steps:
            matches.longer.append(automaton.matches_in(step))
            n_matches += len(matches.longer[-1].starts)
            budget -= _WORK_PER_STEP + _WORK_PER_ATTEMPT * len(step.starts)
            if (
                step.length >= (_MOST_STEPS if budget > 0 else _FEWEST_STEPS)
                or n_matches > _MOST_LONG_MATCHES
            ):
                matches.unfinished.update(tokens.texts_of(automaton.under_way(step)).tolist())
                break
        return matches
