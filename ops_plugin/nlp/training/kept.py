"""The corpus files that stay in memory between passes, how their texts were tokenized, and the bounds."""

import hashlib
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from spacy.attrs import NORM, ORTH, SPACY
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from ..tokens.tokenizer import batch_tokenizer_of
from .doc_file import DocFile

# This holds about 1.8 million fully annotated words.
MOST_BYTES_PER_CORPUS = 256 * 2**20
# Training reads two. Each has its own room, so that a large training corpus cannot crowd out the dev corpus.
MOST_CORPORA = 3
# The room that is set aside for tokenizations is enough for twice as many tokens as the gold docs have.
_BYTES_PER_GOLD_TOKEN, _BYTES_PER_TOKENIZATION, _MOST_TOKENS_PER_GOLD_TOKEN = 20, 700, 2
# What Python's objects take for a file with no docs.
_BYTES_PER_FILE = 2000


class Source(NamedTuple):
    """A corpus's files, and the settings that decide how their docs are cut."""

    path: Path
    gold_preproc: bool
    max_length: int


class Rules(NamedTuple):
    """All that decides what `nlp.make_doc` makes of a text."""

    tokenizer_state: weakref.ref[object]
    longest_text: int


def rules_of(nlp: Language) -> Rules | None:
    """None for a custom tokenizer, which may split the same text differently each time."""
    state = batch_tokenizer_of(nlp)
    if state is None or getattr(nlp.tokenizer, "vocab", None) is not nlp.vocab:
        return None
    return Rules(weakref.ref(state), nlp.max_length)


class Tokenization:
    """Besides words and spaces, spaCy's tokenizer sets only norms and the first token's sentence start."""

    __slots__ = "_first_start", "_lexeme_norms", "_own_norms", "_spaces", "_words", "rules"

    def __init__(self, doc: Doc, rules: Rules) -> None:
        self.rules = rules
        words, spaces, norms = doc.to_array([ORTH, SPACY, NORM]).T
        self._words, self._spaces = words.copy(), spaces.astype(bool)
        lexeme_norms = Doc(doc.vocab, words.tolist()).to_array(NORM)
        self._lexeme_norms = hash(lexeme_norms.tobytes())
        places = (norms != lexeme_norms).nonzero()[0]
        self._own_norms = places, norms[places]
        self._first_start = doc[0].is_sent_start

    def fill(self, doc: Doc, vocab: Vocab) -> bool:
        """Initializes a doc that has only been allocated. Gives False if the text must be tokenized again."""
        Doc.__init__(doc, vocab, self._words.tolist(), self._spaces.tolist())
        # A special case's norm that equalled its lexeme's was not noted, so no lexeme may have changed.
        if hash(doc.to_array(NORM).tobytes()) != self._lexeme_norms:
            return False
        places, norms = self._own_norms
        for place, norm in zip(places.tolist(), norms.tolist(), strict=True):
            doc[place].norm_ = vocab.strings[norm]
        if not self._first_start:
            doc[0].is_sent_start = self._first_start
        return True


class CorpusFile:
    """A file's docs, with what has been learned of each in making examples of it."""

    def __init__(self, docs: DocFile, digest: bytes = b"") -> None:
        self.docs, self.digest = docs, digest
        lengths = self.docs.lengths
        tokenizations = _BYTES_PER_GOLD_TOKEN * sum(lengths) + _BYTES_PER_TOKENIZATION * len(lengths)
        self.n_bytes = _BYTES_PER_FILE + self.docs.count_bytes() + tokenizations
        self.is_kept = False
        # The sentences of a doc that was cut are kept as if they were a file of their own.
        self.sentences: dict[int, CorpusFile] = {}
        self._tokenizations: dict[int, Tokenization] = {}

    def tokenization(self, number: int, rules: Rules | None) -> Tokenization | None:
        known = self._tokenizations.get(number)
        return known if known and known.rules == rules else None

    def remember(self, number: int, predicted: Doc, rules: Rules | None) -> None:
        fits = 0 < len(predicted) <= _MOST_TOKENS_PER_GOLD_TOKEN * self.docs.lengths[number]
        # The strings of words that are new in a memory zone go with it.
        if rules and fits and self.is_kept and not predicted.vocab.in_memory_zone:  # type: ignore[attr-defined]
            self._tokenizations[number] = Tokenization(predicted, rules)


class KeptCorpus:
    """The first files that fit stay. Passes go round in a circle, so newer ones would never be met again."""

    def __init__(self) -> None:
        self._files: dict[Path, CorpusFile] = {}
        self._n_bytes = 0

    def keep_only(self, paths: Collection[Path]) -> None:
        for path in self._files.keys() - paths:
            self._drop(path)

    def open(self, path: Path) -> CorpusFile:
        # A size and a time of change can both stay the same when a file is rewritten.
        contents = path.read_bytes()
        digest = hashlib.sha256(contents).digest()
        if (file := self._files.get(path)) and file.digest == digest:
            return file
        self._drop(path)
        file = CorpusFile(DocFile(DocBin().from_bytes(contents)), digest)
        if self._reserve(file.n_bytes):
            self._files[path], file.is_kept = file, True
        return file

    def keep_sentences(self, file: CorpusFile, number: int, sentences: CorpusFile) -> None:
        if file.is_kept and self._reserve(sentences.n_bytes):
            file.n_bytes += sentences.n_bytes
            file.sentences[number], sentences.is_kept = sentences, True

    def _reserve(self, n_bytes: int) -> bool:
        has_room = self._n_bytes + n_bytes <= MOST_BYTES_PER_CORPUS
        if has_room:
            self._n_bytes += n_bytes
        return has_room

    def _drop(self, path: Path) -> None:
        if file := self._files.pop(path, None):
            self._n_bytes -= file.n_bytes
            file.is_kept = False


# For each pipeline, its corpora, from the least to the most recently read.
_KEPT: WeakKeyDictionary[Language, dict[Source, KeptCorpus]] = WeakKeyDictionary()


def kept_corpus(nlp: Language, source: Source) -> KeptCorpus:
    corpora = _KEPT.setdefault(nlp, {})
    corpus = corpora[source] = corpora.pop(source, KeptCorpus())
    for oldest in list(corpora)[:-MOST_CORPORA]:
        corpora.pop(oldest, None)
    return corpus


def forget_corpora(nlp: Language) -> None:
    _KEPT.pop(nlp, None)


def forget_all_corpora() -> None:
    _KEPT.clear()
