"""Tokenizes a batch of texts into columns, and asks spaCy's tokenizer once about each distinct chunk."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter, is_
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy
from spacy import attrs
from spacy.attrs import IDX, LENGTH, NORM, SENT_START, SPACY
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc

from ...arrays import offsets_of
from ...upstream.sources import source_obstacle
from ...upstream.spacy_internals import TOKENIZER_SETTINGS, makes_docs_as_spacy_does
from .chunks import ChunkTable, Tokenized
from .docs import Attribute, Columns
from .special_cases import Cases, SpecialCases

# Below this many characters, spaCy's tokenizer is done sooner than a batch is set up.
FEWEST_CHARACTERS = 2_000
# Each batch compares the special cases, so it needs that many characters for this many of them.
_RULES_COMPARED = 1_500
# Reading a special case takes about as long as spaCy needs for 50 characters. The rules are read once spaCy
# has spent twice that on them, so a change of rules never costs more than half as much again.
CHARACTERS_PER_RULE = 100
# spaCy's own cache takes the lone texts. By default it stops growing before it has the words that recur.
# A larger one gains little more, and each `add_special_case` walks through all its slots.
_DEFAULT_CACHE_SIZE, _CACHE_SIZE = 10_000, 39_000
# These belong to a token and not to its lexeme. A new doc has none of the annotations among them.
_OF_TOKENS = {IDX, NORM, SENT_START, SPACY} | {
    attrs.IDS[name]
    for name in ["TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE", "ENT_ID", "ENT_KB_ID"]
}
_settings_of = attrgetter(*TOKENIZER_SETTINGS)
Result = TypeVar("Result")


class TextSource:
    """Tokenized texts as the source of `Tokens`. It reads the lexemes when asked, so edits to them count."""

    def __init__(self, batch: Tokenized, texts: list[str]) -> None:
        self._batch, self._texts = batch, texts
        self.lengths, self.vocabs = batch.lengths, [batch.words.vocab]

    def text(self, place: int) -> str:
        return self._texts[place]

    def read(self, attributes: Sequence[Attribute]) -> Columns:
        lexical = [each for each in attributes if each not in _OF_TOKENS]
        columns = {each: self._of_tokens(each) for each in attributes if each not in lexical}
        if lexical:
            values = self._batch.words.to_array(lexical).reshape(-1, len(lexical)).T
            columns.update(zip(lexical, values.take(self._batch.word_of_token, axis=1), strict=True))
        return columns

    def _of_tokens(self, attribute: Attribute) -> numpy.ndarray:
        batch = self._batch
        if attribute == NORM:
            return batch.norms[batch.word_of_token]
        if attribute == SPACY:
            return batch.spaces.astype("uint64")
        if attribute == IDX:
            starts = offsets_of(self.read([LENGTH])[LENGTH] + batch.spaces)
            return (starts[:-1] - starts[offsets_of(self.lengths)[:-1]].repeat(self.lengths)).view("uint64")
        column = numpy.zeros(len(batch.spaces), "uint64")
        if attribute == SENT_START:
            is_marked = self.lengths > 0
            is_marked[batch.unmarked] = False
            column[offsets_of(self.lengths)[:-1][is_marked]] = 1
        return column

    def docs(self) -> list[Doc]:
        batch, vocab, offsets = self._batch, self.vocabs[0], offsets_of(self.lengths)
        orths, spaces = batch.orths.astype(object)[batch.word_of_token].tolist(), batch.spaces.tolist()
        bounds = offsets.tolist()
        docs = [Doc(vocab, orths[each], spaces[each]) for each in map(slice, bounds, bounds[1:])]
        tokens = numpy.flatnonzero(batch.has_own_norm[batch.word_of_token])
        places, norms = offsets.searchsorted(tokens, "right") - 1, batch.norms[batch.word_of_token[tokens]]
        for place, i, norm in zip(
            places.tolist(), (tokens - offsets[places]).tolist(), norms.tolist(), strict=True
        ):
            docs[place][i].norm_ = vocab.strings[norm]
        for place in batch.unmarked:
            docs[place][0].is_sent_start = None
        return docs


class BatchTokenizer:
    """It is for one state of a tokenizer's rules."""

    def __init__(self, tokenizer: Tokenizer, earlier_cases: Cases) -> None:
        self._tokenizer, self._settings = tokenizer, _settings_of(tokenizer)
        self._listed, self._rules = tokenizer.rules, list(tokenizer.rules.values())
        self._all_cases = {**earlier_cases, **tokenizer.rules}
        self._characters_until_ready = CHARACTERS_PER_RULE * len(self._all_cases)
        self._cases: SpecialCases | None = None
        self._table: ChunkTable | None = None
        self._in_use = threading.Lock()

    def fits(self, tokenizer: Tokenizer) -> bool:
        # spaCy makes a new list whenever it loads a case. Equal ones may share dicts that were edited since.
        rules = tokenizer.rules
        is_same = tokenizer is self._tokenizer and _settings_of(tokenizer) == self._settings
        return is_same and len(rules) == len(self._rules) and all(map(is_, rules.values(), self._rules))

    def cases_left_in(self, tokenizer: Tokenizer) -> Cases | None:
        """Those that may still be in force, since spaCy drops cases only when `rules` is assigned."""
        return self._all_cases if tokenizer.rules is self._listed else None

    def read(self, texts: list[str]) -> TextSource | None:
        """None leaves these texts to spaCy's tokenizer, which also raises the error for a faulty one."""
        # These texts count half, since ours is no quicker than spaCy while all chunks are new.
        if self._characters_until_ready > (n_characters := sum(map(len, texts))) / 2 or not n_characters:
            self._characters_until_ready -= n_characters
            return None
        self._characters_until_ready = 0
        batch = self._with_table(lambda table: table.tokenize(texts))
        return batch and TextSource(batch, texts)

    def expect_many_texts(self) -> None:
        self._characters_until_ready = 0

    def prefetch(self, items: Sequence[object], longest: int) -> None:
        """Starts on those items that are texts. It changes no result, and refuses no input."""
        texts = [item for item in items if type(item) is str and len(item) <= longest]
        if self._table and any(texts):
            # A text on which the tokenizer fails meets the error again in its own batch.
            with suppress(Exception):
                self._with_table(lambda table: table.find(texts))

    def _with_table(self, work: Callable[[ChunkTable], Result | None]) -> Result | None:
        """The table starts again unless the work gives a result. A second thread gets None at once."""
        if not self._in_use.acquire(blocking=False):
            return None
        try:
            self._cases = self._cases or SpecialCases(self._tokenizer, self._all_cases)
            if self._cases.has_unlisted:
                return None
            table, self._table = self._table or ChunkTable(self._tokenizer, self._cases), None
            result = work(table)
            if result and not table.is_full:
                self._table = table
            return result
        except UnicodeEncodeError:
            return None
        finally:
            self._in_use.release()


_BATCH_TOKENIZERS = WeakKeyDictionary[Language, BatchTokenizer]()


def tokenizer_obstacle(nlp: Language) -> str | None:
    """Why the pipeline's texts are tokenized one by one, if they are."""
    if type(nlp.tokenizer) is not Tokenizer:
        return f"{getattr(nlp.tokenizer, '__name__', type(nlp.tokenizer).__name__)} is not spaCy's Tokenizer"
    if obstacle := source_obstacle(["tokenizer.pyx"]):
        return obstacle
    return None if makes_docs_as_spacy_does(nlp) else "the pipeline has its own make_doc"


def batch_tokenizer_of(nlp: Language) -> BatchTokenizer | None:
    """The same object for as long as the rules stay the same."""
    if tokenizer_obstacle(nlp):
        return None
    tokenizer, known = nlp.tokenizer, _BATCH_TOKENIZERS.get(nlp)
    if known is None or not known.fits(tokenizer):
        earlier_cases = (known and known.cases_left_in(tokenizer)) or nlp.Defaults.tokenizer_exceptions
        known = _BATCH_TOKENIZERS[nlp] = BatchTokenizer(tokenizer, earlier_cases)
    return known


def tokenize(nlp: Language, texts: list[str]) -> TextSource | None:
    """None leaves these texts to `nlp.make_doc`."""
    own: Tokenizer = nlp.tokenizer
    n_rules = len(own.rules) if type(own) is Tokenizer else 0
    is_large = sum(map(len, texts)) >= FEWEST_CHARACTERS * max(1, n_rules / _RULES_COMPARED)
    tokenizer = batch_tokenizer_of(nlp) if is_large else None
    return tokenizer.read(texts) if tokenizer else None


def expect_many_texts(nlp: Language) -> None:
    """The present rules are then read at the first batch that is large enough."""
    if tokenizer := batch_tokenizer_of(nlp):
        tokenizer.expect_many_texts()


def prefetch(nlp: Language, items: Sequence[object]) -> None:
    if tokenizer := batch_tokenizer_of(nlp):
        tokenizer.prefetch(items, nlp.max_length)


def _resize_cache(tokenizer: Tokenizer, old_size: int, new_size: int) -> None:
    """A size that the user has chosen stays."""
    if type(tokenizer) is Tokenizer and tokenizer.max_cache_size == old_size:
        tokenizer.max_cache_size = new_size


def enlarge_cache(nlp: Language) -> None:
    _resize_cache(nlp.tokenizer, _DEFAULT_CACHE_SIZE, _CACHE_SIZE)


def restore_tokenizer(nlp: Language) -> None:
    _BATCH_TOKENIZERS.pop(nlp, None)
    _resize_cache(nlp.tokenizer, _CACHE_SIZE, _DEFAULT_CACHE_SIZE)
