"""Quicker forms of a rule lemmatizer's tables, and a way to tell that the tables have changed."""

from collections.abc import Container
from copy import copy

from spacy.lookups import Lookups, Table
from spacy.pipeline import Lemmatizer

# These have an entry for each part of speech.
_INDEX = "lemma_index"
RULE_TABLES = _INDEX, "lemma_exc", "lemma_rules"
# By the key in the table: a copy of the list, and its words as a set.
_Sets = dict[object, tuple[list[str], frozenset[str]]]


def outline_of(lookups: Lookups) -> list[object]:
    """Changes whenever a table, or an entry of a rule table, is replaced, grows or shrinks.

    It holds the objects and not their ids, which Python gives out again. Comparing them is quick, since the
    same object is equal at once.
    """
    names = lookups.tables
    parts = list(map(lookups.get_table, names))
    for name in RULE_TABLES:
        parts += lookups.get_table(name).values() if name in names else ()
    return [names, parts, list(map(len, parts))]


def longest_index(lookups: Lookups) -> int:
    return max(map(len, lookups.get_table(_INDEX, {}).values()), default=0)


class _LazySet:
    """A list of words that is searched as a set. Checking that the set is current takes time, so it waits."""

    def __init__(self, sets: _Sets, key: object, words: list[str]) -> None:
        self._sets, self._key, self._words = sets, key, words
        self._set: frozenset[str] | None = None

    def __len__(self) -> int:
        return len(self._words)

    def __contains__(self, word: object) -> bool:
        if self._set is None:
            known = self._sets.get(self._key)
            if known is None or known[0] != self._words:
                known = self._sets[self._key] = list(self._words), frozenset(self._words)
            self._set = known[1]
        return word in self._set


class IndexSets:
    """spaCy keeps each part of speech's known lemmas in a list, and searches that for every new word."""

    def __init__(self) -> None:
        self._sets: _Sets = {}

    def lazy_set(self, key: object, words: Container[str]) -> Container[str]:
        """Use it for one batch."""
        return _LazySet(self._sets, key, words) if type(words) is list else words

    def with_sets(self, lemmatizer: Lemmatizer) -> Lemmatizer:
        """A lemmatizer that gives the same answers sooner, and shares the cache. Use it for one batch."""
        lookups = lemmatizer.lookups
        if _INDEX not in lookups:
            return lemmatizer
        quick = copy(lemmatizer)
        quick.lookups = Lookups()
        for name in lookups.tables:
            quick.lookups.set_table(name, lookups.get_table(name))
        sets = {key: self.lazy_set(key, words) for key, words in lookups.get_table(_INDEX).items()}
        quick.lookups.set_table(_INDEX, Table(data=sets))
        return quick
