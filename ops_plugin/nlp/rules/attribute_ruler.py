"""The attribute ruler. It finds all matches before it applies any, and later rules win."""

from operator import index

import numpy
import spacy.pipeline
from spacy.attrs import (
    DEP,
    ENT_ID,
    ENT_IOB,
    ENT_KB_ID,
    ENT_TYPE,
    HEAD,
    LEMMA,
    MORPH,
    NORM,
    POS,
    SENT_START,
    SPACY,
    TAG,
)
from spacy.parts_of_speech import NAMES
from spacy.vocab import Vocab

from ...fusion.batch import lengths_of
from ...ops.support.checks import I64
from ...ops.support.sequences import offsets_of, ranges
from ...upstream.spacy_internals import set_token_attributes
from ..tokens.batch import Attribute, DocBatch, is_one_short_doc
from ..tokens.columns import places_of, write_columns, write_morphology
from .matching.automaton import Matches
from .matching.batch_matcher import BatchMatcher, matcher_obstacle
from .rule_component import FastRuler, Remainder

# What can be read and written back as a column with no other effect.
_COLUMNS = LEMMA, POS, TAG, DEP, MORPH, ENT_TYPE, ENT_ID, ENT_KB_ID
# What else belongs to a single token. All other attributes belong to its word, wherever that stands.
_OF_ONE_TOKEN = {*_COLUMNS, NORM, HEAD, SPACY, ENT_IOB, SENT_START, "_"}
_NO_RULE = -1


def _fits_columns(attrs: dict[Attribute, int]) -> bool:
    """spaCy cuts an unknown part of speech down to 32 bits, so that is not read back as it was written."""
    return attrs.keys() <= set(_COLUMNS) and attrs.get(POS, 0) in NAMES


class _Rules:
    """A ruler's rules as arrays, each with an entry for every rule."""

    def __init__(self, ruler: spacy.pipeline.AttributeRuler) -> None:
        self.matcher = BatchMatcher(ruler.matcher)
        self._attrs, self._indices = [dict(attrs) for attrs in ruler.attrs], list(ruler.indices)
        # The matcher's keys spell the rules' numbers.
        numbers = [int(ruler.vocab.strings[key]) for key in self.matcher.keys]
        indices, needs_spacy = list(map(index, self._indices)), [not _fits_columns(a) for a in self._attrs]
        self.numbers, self.indices = numpy.array(numbers, I64), numpy.array(indices, I64)
        self.needs_spacy = numpy.array(needs_spacy, bool)
        # The same for a short doc, by the matcher's order. The index is None where spaCy is needed.
        self.numbers_and_indices = [(n, None if needs_spacy[n] else indices[n]) for n in numbers]
        self.changes_words = any(not attrs.keys() <= _OF_ONE_TOKEN for attrs in self._attrs)
        # For each attribute that is set: whether each rule sets it, and to what.
        self.settings = {
            attribute: (
                numpy.array(is_set),
                numpy.array([attrs.get(attribute, 0) for attrs in self._attrs], "uint64"),
            )
            for attribute in _COLUMNS
            if any(is_set := [attribute in attrs for attrs in self._attrs])
        }

    def are_those_of(self, ruler: spacy.pipeline.AttributeRuler) -> bool:
        return (
            ruler.indices == self._indices
            and ruler.attrs == self._attrs
            and self.matcher.stands_for(ruler.matcher)
        )


class AttributeRuler(FastRuler[_Rules], spacy.pipeline.AttributeRuler):
    # The batch is told of each column that is written, and forgets them all if spaCy takes a doc.
    _writes = ()
    _restated_methods = "match", "set_annotations"

    def _vocabulary(self) -> Vocab:
        return self.vocab

    def _obstacle(self) -> str | None:
        if obstacle := super()._obstacle() or matcher_obstacle(self.matcher):
            return obstacle
        try:
            rules = self._rules()
        except (TypeError, ValueError, OverflowError) as error:
            return f"a rule is faulty ({error})"
        if rules.changes_words:
            return "a rule changes a word for all docs, so each doc must see what the last one did"
        return None

    def _rules(self) -> _Rules:
        rules = self._prepared.value
        if rules is None or not rules.are_those_of(self):
            rules = self._prepared.value = _Rules(self)
        return rules

    def _annotate(self, docs: DocBatch) -> Remainder:
        # `_obstacle` has just brought them up to date.
        rules = self._prepared.value or self._rules()
        if is_one_short_doc(docs):
            return self._annotate_short_doc(docs, rules)
        if not rules.matcher.is_worth_it(docs):
            return self._leave_to_spacy(docs, range(len(docs)))
        matches = rules.matcher.find(docs)
        numbers = rules.numbers[matches.rules]
        targets = _targets(matches, rules.indices[numbers])
        # spaCy applies the rules that set anything else, and reports an index that is outside its match.
        is_odd = rules.needs_spacy[numbers] | (targets < matches.starts) | (targets >= matches.ends)
        left: list[int] = []
        if is_odd.any():
            left = sorted(set(places_of(docs, matches.starts[is_odd])[0]))
            is_ours = ~_tokens_of(docs, left)[matches.starts]
            numbers, targets = numbers[is_ours], targets[is_ours]
        _write(docs, _new_columns(docs, rules, numbers, targets))
        return self._leave_to_spacy(docs, left)

    def _annotate_short_doc(self, docs: DocBatch, rules: _Rules) -> Remainder:
        changes = []
        for rule, start, end in rules.matcher.find_in_short_doc(docs):
            number, place = rules.numbers_and_indices[rule]
            if place is None or not start - end <= place < end - start:
                return self._leave_to_spacy(docs, [0])
            changes.append((number, (end if place < 0 else start) + place))
        doc, attrs = docs[0], self.attrs
        for number, target in sorted(changes):
            set_token_attributes(doc[target], attrs[number])
        docs.forget(rules.settings)
        return {}


def _targets(matches: Matches, indices: numpy.ndarray) -> numpy.ndarray:
    """The token that each match changes. A negative index counts from the match's end."""
    return numpy.where(indices < 0, matches.ends, matches.starts) + indices


def _tokens_of(docs: DocBatch, places: list[int]) -> numpy.ndarray:
    """Whether each token of the batch is in one of these docs."""
    lengths = lengths_of(docs)
    offsets = offsets_of(lengths)
    flags = numpy.zeros(offsets[-1], bool)
    flags[ranges(offsets[places], lengths[places])] = True
    return flags


def _new_columns(
    docs: DocBatch, rules: _Rules, numbers: numpy.ndarray, targets: numpy.ndarray
) -> dict[Attribute, numpy.ndarray]:
    """The columns that the matches change, given each match's rule and token."""
    columns = {}
    for old, (attribute, (is_set, values)) in zip(
        docs.columns(list(rules.settings)), rules.settings.items(), strict=True
    ):
        applies = is_set[numbers].nonzero()[0]
        if len(applies):
            last_rule = numpy.full(len(old), _NO_RULE, I64)
            numpy.maximum.at(last_rule, targets[applies], numbers[applies])
            columns[attribute] = numpy.where(last_rule == _NO_RULE, old, values[last_rule])
    return columns


def _write(docs: DocBatch, columns: dict[Attribute, numpy.ndarray]) -> None:
    if MORPH in columns:
        write_morphology(docs, columns.pop(MORPH))
    if columns:
        write_columns(docs, list(columns), numpy.array(list(columns.values())).T)
