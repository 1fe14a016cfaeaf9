"""How to send the tokens of many docs as one table, so that each distinct value is dealt with only once."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy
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
    ORTH,
    POS,
    SENT_START,
    SPACY,
    TAG,
)
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.types import Ints2d

_LABELS = [DEP, NORM, LEMMA, TAG, MORPH, ENT_TYPE, ENT_ID, ENT_KB_ID]
_ANNOTATIONS = [*_LABELS, HEAD, POS, ENT_IOB, SENT_START]
_ATTRIBUTES = [ORTH, SPACY, *_ANNOTATIONS]


def strings_of(vocab: Vocab, keys: Iterable[int]) -> list[str]:
    """An annotation may be any number, so some keys have no string."""
    # spaCy's stub leaves out `in`.
    store: Any = vocab.strings
    return [store[key] for key in keys if key and key in store]


def add_strings(vocab: Vocab, strings: Iterable[str]) -> None:
    add = vocab.strings.add
    for string in strings:
        add(string)


class _Contents(NamedTuple):
    """The part of a table that is pickled. The receiver's vocabulary may lack any of the strings."""

    strings: list[str]
    word_ids: numpy.ndarray
    spaces: bytes
    names: list[int]
    annotations: numpy.ndarray  # a row for each name, and a column for each token


class OutgoingTable:
    """The tokens of docs that share a vocabulary, end to end. It arrives as an `IncomingTable`."""

    def __init__(self, docs: Sequence[Doc]) -> None:
        self._vocab = docs[0].vocab
        parts = [Doc.to_array(doc, _ATTRIBUTES) for doc in docs]
        self._columns = dict(zip(_ATTRIBUTES, numpy.concatenate(parts).T.copy(), strict=True))
        self._has_unlabelled_arcs = bool(self._columns[HEAD][self._columns[DEP] == 0].any())
        bounds = list(accumulate(map(len, parts), initial=0))
        self._bounds = {id(doc): (bounds[i], bounds[i + 1]) for i, doc in enumerate(docs)}

    def place_of(self, doc: Doc) -> tuple[int, int, bool]:
        """Where its tokens start and stop, and whether they are linked in a tree that has no labels."""
        start, stop = self._bounds[id(doc)]
        has_bare_tree = (
            self._has_unlabelled_arcs
            and not self._columns[DEP][start:stop].any()
            and any(token.n_lefts or token.n_rights for token in doc)
        )
        return start, stop, has_bare_tree

    def __reduce__(self) -> tuple[type, tuple[Vocab, _Contents]]:
        vocab, columns = self._vocab, self._columns
        # Annotations that are all zero stay behind, since a new doc has those, except for sentence starts.
        names = [name for name in _ANNOTATIONS if name == SENT_START or columns[name].any()]
        keys = _distinct([columns[ORTH], *(columns[name] for name in _LABELS if name in names)])
        contents = _Contents(
            strings=strings_of(vocab, keys),
            word_ids=columns[ORTH],
            spaces=columns[SPACY].astype("uint8").tobytes(),
            names=names,
            annotations=numpy.array([columns[name] for name in names]),
        )
        return IncomingTable, (vocab, contents)


def _distinct(columns: list[numpy.ndarray]) -> set[int]:
    return {key for column in columns for key in numpy.unique(column).tolist()}


class IncomingTable:
    """Teaches the receiver's vocabulary all that the docs need, and then gives each doc its tokens."""

    def __init__(self, vocab: Vocab, contents: _Contents) -> None:
        self._vocab, self._contents = vocab, contents
        add_strings(vocab, contents.strings)
        self._word_ids = contents.word_ids.tolist()

    def initialize(self, doc: Doc, start: int, stop: int, has_bare_tree: bool) -> None:
        """Takes a doc on which no constructor has run, and its place from `OutgoingTable.place_of`."""
        contents, tokens = self._contents, slice(start, stop)
        # Any sequence of truth values will do for the spaces.
        Doc.__init__(doc, self._vocab, self._word_ids[tokens], cast(list[bool], contents.spaces[tokens]))
        annotations = contents.annotations[:, tokens]
        _write(doc, contents.names, annotations.T)
        if has_bare_tree:
            _link_without_labels(doc)
        if HEAD in contents.names:
            # Linking the tree has set the sentence starts from it, and they need not agree with it.
            _write(doc, [SENT_START], annotations[contents.names.index(SENT_START)])


def _write(doc: Doc, names: list[int], values: numpy.ndarray) -> None:
    Doc.from_array(doc, cast(list[int | str], names), cast(Ints2d, values))


def _link_without_labels(doc: Doc) -> None:
    """`from_array` gives heads their children only if the arcs have labels, so they get some for a moment."""
    arcs = Doc.to_array(doc, [HEAD, DEP])
    _write(doc, [HEAD, DEP], arcs + numpy.array([0, DEP], numpy.uint64))
    _write(doc, [DEP], arcs[:, 1])
