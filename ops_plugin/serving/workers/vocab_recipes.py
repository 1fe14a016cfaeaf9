"""How to send a vocabulary and its parts. spaCy's own pickle leaves out the lexemes, and with them every
flag that the user has changed, as well as some settings of the vocabulary and of its vectors."""

import tempfile
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.lexeme import Lexeme
from spacy.morphology import Morphology
from spacy.strings import StringStore
from spacy.tokens import MorphAnalysis
from spacy.vectors import Vectors
from spacy.vocab import Vocab

from ...upstream import private_state
from .recipes import Recipe, construct, get_attributes, set_attributes

_read_lexeme = attrgetter("orth", "norm", "flags", "rank", "lower", "shape", "prefix", "suffix", "lang")
# Setting the lookups wraps one of the getters, so the getters come after them.
_VOCAB_STATE = ("vectors", "lookups", "lex_attr_getters", "cfg", "writing_system", "get_noun_chunks")
_VECTOR_OPTIONS = ("strings", "name", "mode", "attr", "minn", "maxn", "hash_count", "hash_seed", "bow", "eow")


class _Entries(NamedTuple):
    lexemes: numpy.ndarray
    # spaCy's pickle looks for analyses among the store's strings, and this one's is a built-in symbol.
    has_empty_analysis: bool


def _entries_of(vocab: Vocab) -> _Entries:
    lexemes = numpy.array([_read_lexeme(lexeme) for lexeme in vocab], numpy.uint64)
    return _Entries(lexemes, bool(vocab.morphology.get(vocab.strings[Morphology.EMPTY_MORPH])))


def _add_entries(vocab: Any, entries: _Entries) -> None:
    if entries.has_empty_analysis:
        vocab.morphology.add(Morphology.EMPTY_MORPH)
    # Without the getters each lexeme starts empty, which is much quicker.
    getters, vocab.lex_attr_getters = vocab.lex_attr_getters, {}
    for orth, norm, *values in entries.lexemes.tolist():
        word: Any = Lexeme(vocab, orth)
        word.flags, word.rank, word.lower, word.shape, word.prefix, word.suffix, word.lang = values
        # Assigning the norm would also write it to the lookups.
        word.set_attrs(NORM=norm)
    vocab.lex_attr_getters = getters


def for_vocab(vocab: Vocab) -> Recipe:
    arguments = (vocab.strings, vocab.morphology, _entries_of(vocab))
    return Recipe(_build_vocab, arguments, state=get_attributes(vocab, _VOCAB_STATE))


def _build_vocab(cls: type[Vocab], strings: StringStore, morphology: Morphology, entries: _Entries) -> Vocab:
    vocab = private_state.vocab_around(strings, morphology) if cls is Vocab else _copy(cls, morphology)
    _add_entries(vocab, entries)
    return vocab


def omitted_from_vocab(vocab: Vocab) -> tuple[Callable[..., None], object]:
    return _complete_vocab, (_entries_of(vocab), get_attributes(vocab, ("cfg", "writing_system")))


def _complete_vocab(vocab: Vocab, state: tuple[_Entries, dict[str, object]]) -> None:
    _add_entries(vocab, state[0])
    set_attributes(vocab, state[1])


def _copy(cls: type[Vocab], morphology: Morphology) -> Vocab:
    """spaCy gives a subclass no way to adopt a store, so it gets a copy of the strings and analyses."""
    vocab = construct(cls, Vocab)
    for string in morphology.strings:
        if morphology.get(vocab.strings.add(string)):
            vocab.morphology.add(string)
    return vocab


def for_vectors(vectors: Vectors) -> Recipe:
    options = get_attributes(vectors, ("data", *_VECTOR_OPTIONS))
    return Recipe(fill=_fill_vectors, state=(options, vectors.key2row, vectors.is_full))


def _fill_vectors(vectors: Vectors, state: tuple[dict[str, object], dict[int, int], bool]) -> None:
    options, key2row, is_full = state
    Vectors.__init__(vectors, **options)
    vectors.key2row = key2row
    if not is_full:
        private_state.find_free_rows(vectors)


def omitted_from_vectors(vectors: Vectors) -> tuple[Callable[..., None], object]:
    return _complete_vectors, get_attributes(vectors, _VECTOR_OPTIONS)


def _complete_vectors(vectors: Vectors, options: dict[str, object]) -> None:
    # Only the constructor sets the attribute that the keys are of.
    _fill_vectors(vectors, (options | {"data": vectors.data}, vectors.key2row, vectors.is_full))


def for_lexeme(lexeme: Any) -> Recipe:
    return Recipe(_build_lexeme, (lexeme.vocab, lexeme.text))


def _build_lexeme(cls: type[Lexeme], vocab: Vocab, text: str) -> Lexeme:
    return construct(cls, Lexeme, vocab, vocab.strings.add(text))


def for_analysis(analysis: Any) -> Recipe:
    return Recipe(_build_analysis, (analysis.vocab, analysis.vocab.strings[analysis.key]))


def _build_analysis(cls: type[MorphAnalysis], vocab: Vocab, features: str) -> MorphAnalysis:
    # A token that has no analysis differs from one whose analysis is empty.
    return construct(cls, MorphAnalysis, vocab, features) if features else cls.from_id(vocab, 0)


def for_knowledge_base(kb: KnowledgeBase) -> Recipe:
    """For a user's own kind, whose contents are its attributes."""
    return Recipe(construct, (KnowledgeBase, kb.vocab, kb.entity_vector_length))


def for_lookup_knowledge_base(kb: InMemoryLookupKB) -> Recipe:
    # Its `to_bytes` writes JSON, which rounds the vectors and probabilities. Its file is exact.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "contents")
        InMemoryLookupKB.write_contents(kb, path)
        contents = path.read_bytes()
    arguments = (InMemoryLookupKB, kb.vocab, kb.entity_vector_length)
    return Recipe(construct, arguments, _read_contents, contents)


def _read_contents(kb: InMemoryLookupKB, contents: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "contents")
        path.write_bytes(contents)
        InMemoryLookupKB.read_contents(kb, path)
