"""The lemmas of spaCy's generic `rule_lemmatize`, worked out from words and not from token objects."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from spacy.pipeline import Lemmatizer
from spacy.tokens import Token

from .lemma_tables import RULE_TABLES, IndexSets

# A token's ORTH, POS and MORPH. It is also the key in spaCy's cache.
Inputs = tuple[int, int, int]
# For a POS and a MORPH, the part of speech's name in the tables, or None if such words are not inflected.
Paradigms = dict[tuple[int, int], str | None]
_MOST_PARADIGMS = 10_000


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
    """Reads each entry of the tables once, so use it for one batch. It fills spaCy's cache as spaCy would."""

    def __init__(self, lemmatizer: Lemmatizer, index_sets: IndexSets, paradigms: Paradigms) -> None:
        if len(paradigms) > _MOST_PARADIGMS:
            paradigms.clear()
        self._lemmatizer, self._index_sets, self._paradigms = lemmatizer, index_sets, paradigms
        self._inflections: dict[str, _Inflections | None] = {}

    def find(self, tokens: Iterable[Inputs], token_at: Callable[[int], Token]) -> list[str]:
        """`token_at` takes a place in `tokens`. It is needed once for each new POS and MORPH."""
        lemmatizer: Any = self._lemmatizer
        cache, strings, lemmas = lemmatizer.cache, lemmatizer.vocab.strings, list[str]()
        for place, inputs in enumerate(tokens):
            orth, pos, morph = inputs
            if inputs in cache or not pos:
                # spaCy warns about a token with no part of speech.
                lemmas.append(lemmatizer.rule_lemmatize(token_at(place))[0])
                continue
            if (name := self._paradigms.get((pos, morph), "")) == "":
                name = self._paradigms[pos, morph] = self._paradigm_of(token_at(place))
            word = strings[orth]
            if name and (inflections := self._inflections_of(name)):
                forms = cache[inputs] = inflections.lemmas_of(word)
                lemmas.append(forms[0])
            else:
                lemmas.append(word if name == "propn" else word.lower())
        return lemmas

    def _paradigm_of(self, token: Token) -> str | None:
        """In the languages that use the generic rules, `is_base_form` reads only the POS and the MORPH."""
        name = token.pos_.lower()
        return None if name in ("eol", "space") or self._lemmatizer.is_base_form(token) else name

    def _inflections_of(self, name: str) -> _Inflections | None:
        if name not in self._inflections:
            get_table = self._lemmatizer.lookups.get_table
            index, exceptions, endings = (get_table(table, {}).get(name, {}) for table in RULE_TABLES)
            found = _Inflections(self._index_sets.as_set(name, index), exceptions, endings)
            self._inflections[name] = found if any(found) else None
        return self._inflections[name]
