"""The lemmas of spaCy's generic `rule_lemmatize`, and a stand-in for the token that a lemmatizer reads."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from spacy.parts_of_speech import NAMES
from spacy.pipeline import Lemmatizer
from spacy.tokens import MorphAnalysis, Token
from spacy.vocab import Vocab

from .lemma_tables import RULE_TABLES, IndexSets

# For a POS and a MORPH, the part of speech's name in the tables, or None if such words are not inflected.
Paradigms = dict[tuple[int, int], str | None]
_MOST_PARADIGMS = 10_000


class Word:
    """All that the lemmatizers in the registry read of a token. It spares making a doc."""

    __slots__ = ("_morph", "_sent_start", "lower", "orth", "pos", "vocab")

    def __init__(self, vocab: Vocab, orth: int, pos: int = 0, morph: int = 0, lower: int = 0, start: int = 0):
        self.vocab, self.orth, self.pos, self.lower = vocab, orth, pos, lower
        self._morph, self._sent_start = morph, start

    @property
    def text(self) -> str:
        return self.vocab.strings[self.orth]

    @property
    def pos_(self) -> str:
        return NAMES[self.pos]

    @property
    def morph(self) -> MorphAnalysis:
        return MorphAnalysis.from_id(self.vocab, self._morph)

    def has_morph(self) -> bool:
        return self._morph != 0

    @property
    def is_sent_start(self) -> bool | None:
        return self._sent_start == 1 if self._sent_start else None


class _Inflections(NamedTuple):
    """The entries of the tables for one part of speech."""

    known_lemmas: Container[str]
    exceptions: Mapping[str, Sequence[str]]
    endings: Iterable[Sequence[str]]

    def lemmas_of(self, word: str) -> list[str]:
        """Exceptions come first, then known lemmas, then stems that are not all letters."""
        lower = word.lower()
        stems = [lower[: len(lower) - len(old)] + new for old, new in self.endings if lower.endswith(old)]
        if not stems and lower not in self.exceptions:
            return [word]
        stems = list(filter(None, stems))
        likely = dict.fromkeys([stem for stem in stems if stem in self.known_lemmas])
        likely.update(dict.fromkeys([stem for stem in stems if not stem.isalpha()]))
        irregular = [lemma for lemma in dict.fromkeys(self.exceptions.get(lower, ())) if lemma not in likely]
        return [*reversed(irregular), *likely] or stems or [word]


class RuleLemmas:
    """Reads each entry of the tables once, so use it for one batch. It fills spaCy's cache as spaCy would.

    Asking spaCy takes four times as long, since it reads the tables and the morphology anew for each word.
    """

    def __init__(self, lemmatizer: Lemmatizer, index_sets: IndexSets, paradigms: Paradigms) -> None:
        if len(paradigms) > _MOST_PARADIGMS:
            paradigms.clear()
        self._lemmatizer, self._index_sets, self._paradigms = lemmatizer, index_sets, paradigms
        self._cache, self._strings = lemmatizer.cache, lemmatizer.vocab.strings
        self._inflections: dict[str, _Inflections | None] = {}

    def lemma(self, orth: int, pos: int, morph: int) -> str:
        if (forms := self._cache.get((orth, pos, morph))) is not None:
            return forms[0]
        if (name := self._paradigms.get((pos, morph), "")) == "":
            name = self._paradigms[pos, morph] = self._paradigm_of(
                Word(self._lemmatizer.vocab, orth, pos, morph)
            )
        text = self._strings[orth]
        if name and (inflections := self._inflections_of(name)):
            forms = self._cache[orth, pos, morph] = inflections.lemmas_of(text)
            return forms[0]
        return text if name == "propn" else text.lower()

    def _paradigm_of(self, word: Word) -> str | None:
        """In the languages that use the generic rules, `is_base_form` reads only the POS and the MORPH."""
        name = word.pos_.lower()
        return None if name in ("eol", "space") or self._lemmatizer.is_base_form(cast(Token, word)) else name

    def _inflections_of(self, name: str) -> _Inflections | None:
        if name not in self._inflections:
            get_table = self._lemmatizer.lookups.get_table
            index, exceptions, endings = (get_table(table, {}).get(name, {}) for table in RULE_TABLES)
            found = _Inflections(self._index_sets.lazy_set(name, index), exceptions, endings)
            self._inflections[name] = found if index or exceptions or endings else None
        return self._inflections[name]
