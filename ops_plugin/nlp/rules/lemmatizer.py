"""The rule and lookup lemmatizers. Each distinct input is worked out once, in the docs' order.

The order matters: several languages cache by less than their answer depends on, so the first token decides.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from itertools import islice
from typing import ClassVar

import numpy
import spacy.pipeline
from spacy.attrs import LEMMA, LOWER, MORPH, ORTH, POS, SENT_START

from ...upstream.sources import LEMMATIZERS, PYMORPHY_LEMMATIZERS
from ...upstream.spacy_internals import ANALYZER_METHODS, analyzer_of, check_tables
from ..tokens.columns import Attribute, Tokens
from ..tokens.distinct import Memo, hash_inputs, once_each
from .caching import CachingStage
from .lemma_rules import Paradigms, RuleLemmas, Word
from .lemma_tables import IndexSets, longest_index, outline_of

_LOOKUP_MODES = "lookup", "pos_lookup"
_MODES = "rule", *_LOOKUP_MODES
_PYMORPHY_MODES = "pymorphy2", "pymorphy2_lookup", "pymorphy3", "pymorphy3_lookup"
# spaCy's cache has no bound of its own, so we empty it at this size.
_MOST_CACHED = 150_000
# With fewer tokens spaCy's loop is quicker. We remember only the lemmas of its generic rules.
_FEWEST_TOKENS, _FEWEST_FOR_OTHER_METHODS = 6, 150
# The microseconds that spaCy takes for a token, from its tables or cache and from pymorphy.
_TOKEN_COST, _PYMORPHY_COST = 1.4, 100
# The same for each entry of a list that it searches.
_ENTRY_COST = 0.01


class _Lemmas:
    """The lemmas of one set of tables. Like spaCy's cache they outlast a change to one word's entry."""

    def __init__(self, lemmatizer: spacy.pipeline.Lemmatizer, index_sets: IndexSets) -> None:
        self.index_sets, self.memo = index_sets, Memo()
        self.paradigms: Paradigms = {}
        # pymorphy's lemma for each input. These are strings, so they outlast a memory zone.
        self.analyzed: dict[tuple[int, ...], str] = {}
        self._analyzer = analyzer_of(lemmatizer)
        self._outline, self._cache = outline_of(lemmatizer.lookups), lemmatizer.cache
        self._n_cached, self._search_cost = len(self._cache), _ENTRY_COST * longest_index(lemmatizer.lookups)
        self.note_cache()
        # The places in spaCy's cache of what was worked out for docs that have not yet gone out.
        self.ahead = slice(0, 0)

    def note_cache(self) -> None:
        """Its newest item is gone if the cache was emptied, even if it has since grown again."""
        # Another thread may add to the cache at any moment, which ends an iterator over it.
        with suppress(RuntimeError):
            self._newest = list(islice(reversed(self._cache.items()), 1))

    def cost_of_new_words(self) -> float:
        """spaCy searches a list for each. We expect as many as its cache has gained since the last call."""
        n_before, self._n_cached = self._n_cached, len(self._cache)
        return max(self._n_cached - n_before, 0) * self._search_cost

    def still_hold(self, lemmatizer: spacy.pipeline.Lemmatizer) -> bool:
        cache = lemmatizer.cache
        if cache is not self._cache or any([cache.get(key) is not forms for key, forms in self._newest]):
            return False
        if outline_of(lemmatizer.lookups) == self._outline and analyzer_of(lemmatizer) is self._analyzer:
            return True
        # spaCy would not have met these words yet, so it would look them up in the new tables.
        for key in list(cache)[self.ahead] if self.ahead.start < self.ahead.stop else ():
            cache.pop(key, None)
        return False


class _FastLemmatizer(CachingStage[_Lemmas], spacy.pipeline.Lemmatizer):  # type: ignore[misc]
    _restated_methods: ClassVar[Collection[str]] = ("is_base_form",)
    _modes: ClassVar[Collection[str]] = _MODES
    # All that the language's code reads of a token, in the order of `Word`'s arguments.
    _inputs: ClassVar[list[Attribute]] = [ORTH, POS, MORPH]
    _usual_writes = (LEMMA,)

    def _method(self) -> Callable[..., list[str]]:
        return getattr(type(self), f"{self.mode}_lemmatize")

    def _has_generic_rules(self) -> bool:
        return self.mode == "rule" and type(self).rule_lemmatize is spacy.pipeline.Lemmatizer.rule_lemmatize

    def _obstacle(self) -> str | None:
        if self.mode not in self._modes:
            return f"its mode is {self.mode}"
        if self.lemmatize != self._method().__get__(self):
            return "its method lemmatize has been replaced"
        return super()._obstacle()

    def _is_too_small(self, n_tokens: int) -> bool:
        return n_tokens < (_FEWEST_TOKENS if self._has_generic_rules() else _FEWEST_FOR_OTHER_METHODS)

    def _spacys_cost(self, n_tokens: int) -> float:
        if not self._has_generic_rules():
            # We call these methods too, and so save only the repeats.
            return (_PYMORPHY_COST if self.mode in _PYMORPHY_MODES else _TOKEN_COST / 2) * n_tokens
        return _TOKEN_COST * n_tokens + (self._unsaved.value or self._lemmas()).cost_of_new_words()

    def _pays_on_docs(self, n_tokens: int, n_docs: int) -> bool:
        # spaCy reads lookup tables for each doc, and nothing shows that the caller has edited an entry.
        return (n_docs == 1 or self.mode not in _LOOKUP_MODES) and super()._pays_on_docs(n_tokens, n_docs)

    def _takes(self, tokens: Tokens) -> bool:
        if len(self.cache) > _MOST_CACHED:
            self.cache.clear()
        if not super()._takes(tokens) or tokens.vocab is not self.vocab:
            return False
        # spaCy warns about each token that has no part of speech.
        return not self._has_generic_rules() or numpy.count_nonzero(tokens.column(POS)) == tokens.n_tokens

    def _lemmas(self) -> _Lemmas:
        lemmas = self._unsaved.value
        if lemmas is None or not lemmas.still_hold(self):
            lemmas = self._unsaved.value = _Lemmas(self, lemmas.index_sets if lemmas else IndexSets())
        return lemmas

    def _version(self) -> object:
        return self._obstacle() or (self._lemmas(), self.overwrite)

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        check_tables(self)
        lemmas = self._lemmas()
        old, *columns = tokens.columns([LEMMA, *self._inputs])
        inputs = numpy.array(columns)
        chosen = numpy.arange(len(old)) if self.overwrite else (old == 0).nonzero()[0]
        keys = hash_inputs(inputs)[chosen]

        def compute(places: numpy.ndarray) -> list[int]:
            return self._look_up(tokens, chosen[places], inputs, lemmas)

        new = old.copy()
        if self._has_generic_rules():
            # A string that is made in a memory zone dies with the zone.
            new[chosen] = lemmas.memo.get(keys, compute, keeps=not self.vocab.in_memory_zone)  # type: ignore[attr-defined]
        else:
            # The other methods read their tables afresh for some tokens, so their answers may change.
            new[chosen] = once_each(keys, compute)
        tokens.write(LEMMA, new)

    def _look_up(
        self, tokens: Tokens, asked: numpy.ndarray, inputs: numpy.ndarray, lemmas: _Lemmas
    ) -> list[int]:
        """The lemmas of some tokens, which are in order."""
        cache, add, found = self.cache, self.vocab.strings.add, []
        # The size of spaCy's cache before each token, and after the last.
        sizes = [len(cache)]
        for lemma in self._each_lemma(inputs[:, asked].tolist(), lemmas):
            found.append(add(lemma))
            sizes.append(len(cache))
        lemmas.note_cache()
        if len(tokens) > 1 and sizes[0] < sizes[-1]:
            lemmas.ahead, n_asked = slice(sizes[0], sizes[-1]), asked.searchsorted(tokens.bounds[1:]).tolist()
            tokens.defer(lambda place, doc: setattr(lemmas, "ahead", slice(sizes[n_asked[place]], sizes[-1])))
        return found

    def _each_lemma(self, columns: list[list[int]], lemmas: _Lemmas) -> Iterator[str]:
        if self._has_generic_rules():
            return map(RuleLemmas(self, lemmas.index_sets, lemmas.paradigms).lemma, *columns[:3])
        quick, method = lemmas.index_sets.with_sets(self), self._method()
        return (method(quick, word)[0] for word in map(partial(Word, self.vocab), *columns))


class _PymorphyLemmatizer(_FastLemmatizer):
    """Russian and Ukrainian ask pymorphy about each token, which is slow, and keep none of its answers."""

    _restated_methods = *_FastLemmatizer._restated_methods, *ANALYZER_METHODS
    _modes = *_MODES, *_PYMORPHY_MODES

    def _is_too_small(self, n_tokens: int) -> bool:
        return self.mode not in _PYMORPHY_MODES and super()._is_too_small(n_tokens)

    def _each_lemma(self, columns: list[list[int]], lemmas: _Lemmas) -> Iterator[str]:
        if self.mode not in _PYMORPHY_MODES:
            yield from super()._each_lemma(columns, lemmas)
            return
        known, method = lemmas.analyzed, self._method()
        for key in zip(*columns, strict=True):
            if (lemma := known.get(key)) is None:
                if len(known) >= _MOST_CACHED:
                    known.clear()
                lemma = known[key] = method(self, Word(self.vocab, *key))[0]
            yield lemma


# What some languages read of a token beyond its ORTH, POS and MORPH.
_MORE_INPUTS = {
    "DutchLemmatizer": [LOWER],
    "GreekLemmatizer": [LOWER],
    "SpanishLemmatizer": [LOWER, SENT_START],
}


@cache
def _fast_class(name: str) -> type:
    stock = getattr(import_module(LEMMATIZERS[name]), name)
    inputs = _FastLemmatizer._inputs + _MORE_INPUTS.get(name, [])
    base = _PymorphyLemmatizer if name in PYMORPHY_LEMMATIZERS else _FastLemmatizer
    return type(name, (base, stock), {"__module__": __name__, "_inputs": inputs})


def __getattr__(name: str) -> type:
    """Each language's fast class is made on first use, so that no other language is imported."""
    if name not in LEMMATIZERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _fast_class(name)
