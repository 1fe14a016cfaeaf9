"""Quicker forms of a rule lemmatizer's tables, and a way to tell that the tables have changed."""

from collections.abc import Container, Mapping
from copy import copy
from typing import Any

from spacy.lookups import Lookups, Table
from spacy.pipeline import Lemmatizer

# These have an entry for each part of speech.
_INDEX = "lemma_index"
RULE_TABLES = _INDEX, "lemma_exc", "lemma_rules"


def outline_of(lookups: Lookups) -> list[tuple[object, int]]:
    """Changes whenever a rule table, or one of its entries, is replaced, grows or shrinks.

    It holds the objects and not their ids, which Python gives out again. Comparing them is quick, since the
    same object is equal at once.
    """
    tables = [lookups.get_table(name, {}) for name in RULE_TABLES]
    entries = [entry for table in tables for entry in table.values()]
    return [(list(table), len(table)) for table in tables] + [(entry, len(entry)) for entry in entries]


class _Tables:
    """What lemmatizers use of spaCy's `Lookups`, with some of the tables replaced."""

    def __init__(self, lookups: Lookups, replaced: Mapping[str, object]) -> None:
        self._lookups, self._replaced = lookups, replaced

    def get_table(self, name: str, *default: Any) -> object:
        return self._replaced[name] if name in self._replaced else self._lookups.get_table(name, *default)

    def __contains__(self, name: str) -> bool:
        return name in self._lookups

    def has_table(self, name: str) -> bool:
        return name in self._lookups


class IndexSets:
    """spaCy keeps each part of speech's known lemmas in a list, and searches that for every new word."""

    def __init__(self) -> None:
        # By the key in the table: a copy of the list, and its words as a set.
        self._known: dict[object, tuple[list[str], frozenset[str]]] = {}

    def as_set(self, key: object, words: Container[str]) -> Container[str]:
        if type(words) is not list:
            return words
        known = self._known.get(key)
        if known is None or known[0] != words:
            known = self._known[key] = list(words), frozenset(words)
        return known[1]

    def quick_twin(self, lemmatizer: Lemmatizer) -> Lemmatizer:
        """A lemmatizer that gives the same answers sooner, and shares the cache. Use it for one batch."""
        lookups, replaced = lemmatizer.lookups, dict[str, object]()
        if _INDEX in lookups:
            sets = {key: self.as_set(key, words) for key, words in lookups.get_table(_INDEX).items()}
            replaced[_INDEX] = Table(data=sets)
        twin: Any = copy(lemmatizer)
        twin.lookups = _Tables(lookups, replaced)
        return twin
