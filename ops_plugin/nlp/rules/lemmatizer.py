"""The rule and lookup lemmatizers. Each distinct input is worked out once, in the docs' order.

The order matters: several languages cache by less than their answer depends on, so the first token decides.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import islice
from typing import Any, ClassVar, cast

import numpy
import spacy.pipeline
from spacy.attrs import LEMMA, MORPH, ORTH, POS, SENT_START
from spacy.tokens import Doc, Token
from spacy.vocab import Vocab
from thinc.types import Ints2d

from ...upstream.spacy_internals import check_tables
from ..registry import LEMMATIZERS
from ..tokens.batch import Attribute, DocBatch, is_one_short_doc
from ..tokens.columns import places_of, write_columns
from ..tokens.id_table import UNKNOWN, IdTable
from .lemma_rules import Inputs, Paradigms, RuleLemmas
from .lemma_tables import IndexSets, outline_of
from .rule_component import FastRules, Remainder

_MODES = "rule", "lookup", "pos_lookup"
# The most lemmas that are remembered, here and in spaCy's own cache, which has no bound of its own.
MOST_REMEMBERED = 150_000
# Checking all the sets takes about as long as spaCy takes to search its lists for this many words.
_WORDS_WORTH_THE_SETS = 4
# Odd numbers that spread each attribute over all 64 bits of a key. spaCy's ids are such hashes themselves.
_MIXERS = numpy.array([1, 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], "uint64")


class _Lemmas:
    """One form suits whole columns of keys, and the other a short doc's inputs, token by token."""

    def __init__(self) -> None:
        self.by_key, self.by_inputs = IdTable(MOST_REMEMBERED), dict[Inputs, int]()
        self.paradigms: Paradigms = {}


class _Memory:
    """Lemmas from earlier batches. Like spaCy's cache they outlast a change to one entry of a table."""

    def __init__(self) -> None:
        self.index_sets = IndexSets()
        self._lemmas = _Lemmas()
        self._outline: list[tuple[object, int]] = []
        self._cache: dict[Any, Any] | None = None
        self._cache_size = 0
        # The newest item in spaCy's cache. It is gone if that was emptied, even if it has since grown again.
        self._witnesses: list[tuple[object, object]] = []

    def lemmas_for(self, lemmatizer: spacy.pipeline.Lemmatizer) -> _Lemmas:
        """Starts afresh if the tables have changed, or the user has emptied spaCy's cache."""
        outline, cache = outline_of(lemmatizer.lookups), lemmatizer.cache
        is_current = outline == self._outline and cache is self._cache and len(cache) >= self._cache_size
        is_current = is_current and all(cache.get(key) is forms for key, forms in self._witnesses)
        if not is_current:
            self._lemmas, self._outline, self._cache = _Lemmas(), outline, cache
        return self._lemmas

    def rules_of(self, lemmatizer: spacy.pipeline.Lemmatizer) -> RuleLemmas:
        return RuleLemmas(lemmatizer, self.index_sets, self._lemmas.paradigms)

    def note_cache(self, lemmatizer: spacy.pipeline.Lemmatizer) -> None:
        cache = lemmatizer.cache
        self._cache_size = len(cache)
        # Another thread may add to the cache at any moment, which ends an iterator over it.
        with suppress(RuntimeError):
            self._witnesses = list(islice(reversed(cache.items()), 1))


class _FastLemmatizer(FastRules[_Memory]):
    __slots__ = ()
    # spaCy's stub of Vocab lacks `in_memory_zone`.
    vocab: Any
    mode: str
    overwrite: bool
    lemmatize: Any
    cache: dict[Any, Any]
    _writes = (LEMMA,)
    _restated_methods = ("is_base_form",)
    _fewest_tokens = 6
    # All that the language's code reads of a token.
    _inputs: ClassVar[tuple[Attribute, ...]] = ORTH, POS, MORPH

    def _vocabulary(self) -> Vocab:
        return self.vocab

    def _method(self) -> Callable[[Any, Token], list[str]] | None:
        return getattr(type(self), f"{self.mode}_lemmatize", None)

    def _obstacle(self) -> str | None:
        if self.mode not in _MODES:
            return f"its mode is {self.mode}"
        if (
            getattr(self.lemmatize, "__func__", None) is not self._method()
            or self.lemmatize.__self__ is not self
        ):
            return "its method lemmatize has been replaced"
        return super()._obstacle()

    def _start(self, docs: DocBatch) -> Remainder:
        if len(self.cache) > MOST_REMEMBERED:
            self.cache.clear()
        return super()._start(docs)

    def _annotate(self, docs: DocBatch) -> Remainder:
        lemmatizer: Any = self
        check_tables(lemmatizer)
        memory = self._prepared.value = self._prepared.value or _Memory()
        # The other modes and languages read their tables afresh for some tokens, so their answers may change.
        remembers = self._method() is spacy.pipeline.Lemmatizer.rule_lemmatize
        if is_one_short_doc(docs):
            if not remembers:
                return self._leave_to_spacy(docs, [0])
            self._annotate_short_doc(docs[0], memory)
            docs.forget([LEMMA])
            return {}
        old, *inputs = docs.columns([LEMMA, *self._inputs])
        tokens = numpy.arange(len(old)) if self.overwrite else numpy.flatnonzero(old == 0)
        keys = (_MIXERS[: len(inputs)] @ numpy.array(inputs))[tokens]
        known = memory.lemmas_for(lemmatizer).by_key if remembers else None
        found = known.get(keys) if known else numpy.full(len(keys), UNKNOWN, "uint64")
        if len(unknown := numpy.flatnonzero(found == UNKNOWN)):
            found[unknown] = self._ask(docs, tokens[unknown], keys[unknown], memory, known)
            memory.note_cache(lemmatizer)
        lemmas = old.copy()
        lemmas[tokens] = found
        write_columns(docs, [LEMMA], lemmas)
        return {}

    def _annotate_short_doc(self, doc: Doc, memory: _Memory) -> None:
        lemmatizer: Any = self
        known = memory.lemmas_for(lemmatizer).by_inputs
        if len(known) > MOST_REMEMBERED:
            known.clear()
        olds, *columns = doc.to_array([LEMMA, *self._inputs]).T.tolist()
        tokens = list(zip(*columns, strict=True))
        lemmas: list[Any] = [
            old if old and not self.overwrite else known.get(inputs)
            for old, inputs in zip(olds, tokens, strict=True)
        ]
        if asked := [place for place, lemma in enumerate(lemmas) if lemma is None]:
            was_in_zone, rules = self.vocab.in_memory_zone, memory.rules_of(lemmatizer)
            found = rules.find([tokens[place] for place in asked], lambda i: doc[asked[i]])
            for place, lemma in zip(asked, found, strict=True):
                lemmas[place] = self.vocab.strings.add(lemma)
            if self._outlasts(was_in_zone):
                known.update({tokens[place]: lemmas[place] for place in asked if tokens[place][1]})
            memory.note_cache(lemmatizer)
        doc.from_array([LEMMA], cast(Ints2d, numpy.array(lemmas, "uint64")))

    def _outlasts(self, was_in_zone: bool) -> bool:
        """Whether a string that was just added will stay. One from a memory zone dies with that."""
        return not (was_in_zone or self.vocab.in_memory_zone)

    def _ask(
        self,
        docs: DocBatch,
        tokens: numpy.ndarray,
        keys: numpy.ndarray,
        memory: _Memory,
        known: IdTable | None,
    ) -> numpy.ndarray:
        """The lemmas of these tokens, which `known` gains too."""
        distinct, firsts, places = numpy.unique(keys, return_index=True, return_inverse=True)
        order = firsts.argsort()
        was_in_zone, lemmas = self.vocab.in_memory_zone, numpy.empty(len(distinct), "uint64")
        lemmas[order] = list(
            map(self.vocab.strings.add, self._lemmatize(docs, tokens[firsts[order]], memory))
        )
        if known is not None and self._outlasts(was_in_zone):
            # spaCy warns each time about a token with no part of speech.
            has_pos = docs.columns([POS])[0][tokens[firsts]] != 0
            known.add(distinct[has_pos], lemmas[has_pos])
        return lemmas[places]

    def _lemmatize(self, docs: DocBatch, tokens: numpy.ndarray, memory: _Memory) -> list[str]:
        lemmatizer: Any = self
        method, (numbers, places) = self._method(), places_of(docs, tokens)
        assert method
        if method is spacy.pipeline.Lemmatizer.rule_lemmatize:
            inputs: Any = zip(
                *[column[tokens].tolist() for column in docs.columns(self._inputs)], strict=True
            )
            return memory.rules_of(lemmatizer).find(inputs, lambda i: docs[numbers[i]][places[i]])
        if self.mode == "rule" and len(tokens) >= _WORDS_WORTH_THE_SETS:
            lemmatizer = memory.index_sets.quick_twin(lemmatizer)
        return [method(lemmatizer, docs[doc][i])[0] for doc, i in zip(numbers, places, strict=True)]


@cache
def _fast_class(name: str) -> type:
    stock = getattr(import_module(LEMMATIZERS[name]), name)
    # Spanish also looks at whether a word starts its sentence.
    inputs = (*_FastLemmatizer._inputs, *([SENT_START] if name == "SpanishLemmatizer" else []))
    return type(name, (_FastLemmatizer, stock), {"__module__": __name__, "_inputs": inputs})


def __getattr__(name: str) -> type:
    """Each language's fast class is made on first use, so that no other language is imported."""
    if name not in LEMMATIZERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _fast_class(name)
