"""The attribute ruler. It finds all matches before it applies any, and later rules win."""

from collections.abc import Sequence
from functools import cached_property

import numpy
import spacy.pipeline
from spacy.attrs import DEP, ENT_ID, ENT_KB_ID, ENT_TYPE, IDS, LEMMA, MORPH, POS, TAG
from spacy.parts_of_speech import NAMES
from spacy.strings import get_string_id
from spacy.tokens import Doc

from ...ops.support.checks import I64
from ..component import Finish
from ..tokens.columns import Attribute, Tokens
from .matching.automaton import Automaton
from .matching.batch_matcher import Match, Matches
from .ruler import Patterns, Ruler

# What can be written as a column with no other effect.
_COLUMNS = {LEMMA, POS, TAG, DEP, MORPH, ENT_TYPE, ENT_ID, ENT_KB_ID}
# What else belongs to a single token. All other attributes belong to its word, wherever that stands.
_OF_ONE_TOKEN = {*_COLUMNS, *(IDS[name] for name in ("NORM", "HEAD", "SPACY", "ENT_IOB", "SENT_START")), "_"}


def _fits_columns(attrs: dict[Attribute, int], index: object) -> bool:
    """spaCy cuts an unknown part of speech down to 32 bits, so that is not read back as it was written."""
    are_ids = all(isinstance(value, int) and 0 <= value < 2**64 for value in attrs.values())
    return isinstance(index, int) and are_ids and attrs.keys() <= _COLUMNS and attrs.get(POS, 0) in NAMES


class _Effects:
    """What the rules do. A rank is a rule's number plus one, so the greatest wins and 0 is no rule.

    A row of ranks has one for each attribute that is set, and a last one for a rule that spaCy must apply.
    """

    def __init__(self, settings: list[dict[Attribute, int]], indices: list[int], keys: list[int]) -> None:
        rules = [
            (attrs, index) if _fits_columns(attrs, index) else ({}, None)
            for attrs, index in zip(settings, indices, strict=False)
        ]
        self.attributes = sorted({attribute for attrs, _ in rules for attribute in attrs})
        # By attribute and rank.
        self.values = numpy.array(
            [[0, *(attrs.get(attribute, 0) for attrs, _ in rules)] for attribute in self.attributes], "uint64"
        )
        self._left_to_spacy = [0] * len(self.attributes) + [1]
        # Each rule's index and ranks. The matcher's keys spell the rules' numbers.
        self._by_key: dict[int, tuple[int | None, list[int]]] = dict.fromkeys(keys, (None, []))
        for number, (attrs, index) in enumerate(rules):
            ranks = [(number + 1) * (attribute in attrs) for attribute in self.attributes]
            self._by_key[get_string_id(str(number))] = index, [*ranks, 0]
        self._by_state: tuple[Automaton | None, numpy.ndarray] = None, numpy.empty(0)

    def _of_match(self, key: int, start: int, end: int) -> tuple[int, list[int]]:
        """The token that a match changes, and the ranks. spaCy reports an index outside the match."""
        index, ranks = self._by_key[key]
        if index is None or not start - end <= index < end - start:
            return start, self._left_to_spacy
        return (end if index < 0 else start) + index, ranks

    def _of_states(self, automaton: Automaton) -> numpy.ndarray:
        """For each state, the ranks of all its matches together, if they are one token long."""
        owner, known = self._by_state
        nothing = [0] * len(self._left_to_spacy)
        if owner is not automaton:
            known = numpy.empty((len(nothing), 0), I64)
        if new_states := automaton.keys[known.shape[1] :]:
            rows = [
                list(map(max, nothing, nothing, *[self._of_match(key, 0, 1)[1] for key in keys]))
                for keys in new_states
            ]
            known = numpy.concatenate([known, numpy.array(rows, I64).T], 1)
            self._by_state = automaton, known
        return known

    def ranks(self, matches: Matches) -> numpy.ndarray:
        """(attributes + 1, tokens)"""
        ranks = self._of_states(matches.automaton).take(matches.first_states, axis=1)
        if longer := [self._of_match(*match) for match in matches.each_longer()]:
            targets, rows = zip(*longer, strict=True)
            numpy.maximum.at(ranks.T, list(targets), rows)
        return ranks


class _Rules(Patterns):
    """The patterns with what they set, which users can edit in place."""

    def __init__(self, ruler: "AttributeRuler") -> None:
        super().__init__(ruler)
        self.attrs, self.indices = list(map(dict.copy, ruler.attrs)), list(ruler.indices)
        if not _OF_ONE_TOKEN.issuperset(set().union(*self.attrs)):
            self.obstacle = "a rule changes a word for all docs, so each doc must see what the last one did"

    def are_those_of(self, ruler: Ruler) -> bool:
        assert isinstance(ruler, AttributeRuler)
        return super().are_those_of(ruler) and ruler.indices == self.indices and ruler.attrs == self.attrs

    @cached_property
    def effects(self) -> _Effects:
        return _Effects(self.attrs, self.indices, self.compiled.keys)


class AttributeRuler(Ruler, spacy.pipeline.AttributeRuler):  # type: ignore[misc]
    _restated_methods = "match", "set_annotations"
    _patterns_class = _Rules
    _least_work = 1000
    _usual_writes = TAG, POS, MORPH, LEMMA

    def _in_spacys_order(self, doc: Doc, matches: set[Match]) -> Sequence[object]:
        return sorted((int(self.vocab.strings[match[0]]), *match) for match in matches)

    def _run(self, tokens: Tokens, batch_size: int) -> Finish | None:
        rules, stock = self._checked_patterns, self._stock
        assert isinstance(rules, _Rules)
        if len(rules.compiled.others):
            return super()._run(tokens, batch_size)
        effects, matches = rules.effects, rules.compiled.find(tokens)
        ranks, left = effects.ranks(matches), matches.unfinished
        *is_set, needs_spacy = map(bool, ranks.max(axis=1))
        if needs_spacy or left:
            left.update(tokens.texts_of(ranks[-1].nonzero()[0]).tolist())
            for place in left:
                ranks[:, tokens.bounds[place] : tokens.bounds[place + 1]] = 0
        rows = [row for row, flag in enumerate(is_set) if flag]
        for row, old in zip(rows, tokens.columns([effects.attributes[row] for row in rows]), strict=True):
            tokens.write(
                effects.attributes[row], numpy.where(ranks[row], effects.values[row][ranks[row]], old)
            )
        return (lambda place, doc: stock.__call__(doc) if place in left else doc) if left else None
