"""Stands in for one of spaCy's matchers, for as long as that has the same patterns."""

from functools import partial

import numpy
from spacy.attrs import DEP, LEMMA, MORPH, POS, TAG
from spacy.matcher import Matcher

from ....fusion.batch import lengths_of
from ....ops.support.sequences import offsets_of
from ....upstream.pattern_log import log_of
from ....upstream.spacy_internals import (
    attributes_tested_by,
    empty_matcher_like,
    has_match_hooks,
)
from ...tokens.batch import DocBatch, is_one_short_doc
from .automaton import Automaton, Match, Matches, as_arrays, joined
from .patterns import NeedsSpacy, Position, positions_of

# An automaton's tables grow with the square of its positions, so many patterns are shared among several.
_POSITIONS_PER_AUTOMATON = 512
# spaCy refuses to match a doc that has none of one of these, if a pattern tests it.
_REQUIRED_IF_TESTED = {TAG, POS, MORPH, LEMMA, DEP}
# Below this product of tokens and patterns, spaCy's own matcher is done before the arrays are set up.
_LEAST_WORK = 2500


def matcher_obstacle(matcher: object) -> str | None:
    if type(matcher) is not Matcher:
        return f"its matcher is a {type(matcher).__name__}"
    if (log := log_of(matcher)) is None:
        return "its patterns were added before `activate`, and may have been edited since"
    if not log.is_complete:
        return "one of its patterns cannot be copied"
    return "its matcher has callbacks or greedy patterns" if has_match_hooks(matcher) else None


class BatchMatcher:
    """A rule is all the patterns under one key. `keys` has them in the order of the rules' numbers."""

    def __init__(self, matcher: Matcher) -> None:
        log = log_of(matcher)
        assert log is not None
        self._matcher, self._log, self._version, by_key = matcher, log, log.version, log.patterns()
        self.keys, self._lists = list(by_key), list(by_key.values())
        self._counts = list(map(len, self._lists))
        new_matcher = partial(empty_matcher_like, matcher)
        # The patterns that arrays cannot express. Its keys are the rules' numbers from 1.
        self._others = new_matcher()
        groups: list[list[tuple[int, list[Position]]]] = []
        room = 0
        for rule, patterns in enumerate(self._lists):
            for pattern in patterns:
                try:
                    positions = positions_of(pattern)
                except NeedsSpacy:
                    self._others.add(rule + 1, [pattern])
                    continue
                if len(positions) > room:
                    groups.append([])
                    room = _POSITIONS_PER_AUTOMATON
                if positions:
                    groups[-1].append((rule, positions))
                room -= len(positions)
        self._automata = [Automaton(group, new_matcher) for group in groups if group]

    def stands_for(self, matcher: Matcher) -> bool:
        return matcher is self._matcher and self._log.version == self._version

    def is_worth_it(self, docs: DocBatch) -> bool:
        return sum(map(len, docs)) * sum(self._counts) >= _LEAST_WORK

    def find(self, docs: DocBatch) -> Matches:
        if is_one_short_doc(docs):
            return as_arrays(self.find_in_short_doc(docs))
        lengths = lengths_of(docs)
        found = [automaton.find(docs, lengths) for automaton in self._automata]
        if len(self._others):
            found.append(as_arrays(self._find_others(docs, offsets_of(lengths).tolist())))
        return joined(found)

    def find_in_short_doc(self, docs: DocBatch) -> list[Match]:
        found = self._find_others(docs, [0]) if len(self._others) else []
        for automaton in self._automata:
            found += automaton.find_in_short_doc(docs)
        return found

    def _find_others(self, docs: DocBatch, offsets: list[int]) -> list[Match]:
        return [
            (key - 1, offset + start, offset + end)
            for doc, offset in zip(docs, offsets, strict=False)
            for key, start, end in self._others(doc, allow_missing=True)
        ]

    def unannotated(self, docs: DocBatch) -> list[int]:
        """The places of the docs that lack an annotation which the patterns need."""
        lengths = lengths_of(docs)
        filled = numpy.flatnonzero(lengths)
        starts, is_lacking = offsets_of(lengths)[filled], numpy.zeros(len(filled), bool)
        for values in docs.columns(sorted(_REQUIRED_IF_TESTED & attributes_tested_by(self._matcher))):
            is_lacking |= numpy.maximum.reduceat(values, starts) == 0
        return filled[is_lacking].tolist()
