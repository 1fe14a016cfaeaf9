"""Reads columns out of docs, and writes columns to docs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import numpy
from spacy import attrs
from spacy.attrs import HEAD, MORPH, SENT_START
from spacy.tokens import Doc, MorphAnalysis, Token
from spacy.vocab import Vocab
from thinc.types import Ints2d

from ...arrays import lengths_of
from ...ops.support.checks import I64

# spaCy's type stubs name no type for the ids of attributes.
Attribute = Any
Columns = Mapping[Attribute, numpy.ndarray]

# The values of ENT_IOB.
IOB_UNKNOWN, IOB_INSIDE, IOB_OUTSIDE, IOB_START = range(4)
# What the stages of a published pipeline read. Another pass over short docs costs more than all these do.
USUAL_ATTRIBUTES = [
    attrs.IDS[name]
    for name in (
        *("ORTH", "NORM", "LOWER", "PREFIX", "SUFFIX", "SHAPE", "SPACY", "IS_SPACE", "SENT_START"),
        *("TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE", "ENT_KB_ID"),
    )
]
_set_morph = vars(Token)["morph"].__set__


def are_docs(items: object) -> bool:
    """Some of spaCy's layers take spans too, and a faulty component can pass on anything."""
    return isinstance(items, list | tuple) and all([issubclass(kind, Doc) for kind in set(map(type, items))])


class DocSource:
    """Docs as the source of `Tokens`. Its first pass over them also reads the `expected` attributes.

    A batch that holds anything but docs counts as having no tokens, so every stage leaves it to spaCy.
    """

    def __init__(self, docs: Sequence[Doc], expected: Collection[Attribute] = ()) -> None:
        self._docs, self._expected = docs, expected
        if are_docs(docs):
            self.lengths, self.vocabs = lengths_of(docs), list(dict.fromkeys([doc.vocab for doc in docs]))
        else:
            self.lengths, self.vocabs = numpy.zeros(len(docs), I64), []

    def read(self, attributes: Sequence[Attribute]) -> Columns:
        wanted, self._expected = list({*attributes, *self._expected}), ()
        parts = [doc.to_array(wanted) for doc in self._docs]
        rows = (parts[0] if len(parts) == 1 else numpy.concatenate(parts)).reshape(-1, len(wanted))
        return dict(zip(wanted, numpy.ascontiguousarray(rows.T), strict=True))

    def text(self, place: int) -> str:
        return self._docs[place].text

    def docs(self) -> Sequence[Doc]:
        return self._docs


def _analyses_of(keys: numpy.ndarray, vocab: Vocab) -> list[MorphAnalysis]:
    ordered = numpy.sort(keys)
    distinct = numpy.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    analyses = (MorphAnalysis.from_id(vocab, key) for key in distinct.tolist())
    return numpy.fromiter(analyses, object, len(distinct))[distinct.searchsorted(keys)].tolist()


class ColumnWriter:
    """Gives one doc after another its part of some columns, with one call of `from_array` for most."""

    def __init__(self, columns: Columns, vocab: Vocab) -> None:
        columns = dict(columns)
        # `from_array` would parse each token's analysis again.
        self._analyses = _analyses_of(columns.pop(MORPH), vocab) if MORPH in columns else []
        # spaCy derives sentence starts from a parse, so those of a later stage must come after it.
        later = {SENT_START: columns.pop(SENT_START)} if HEAD in columns and SENT_START in columns else {}
        self._groups = [
            (list(group), cast(Ints2d, numpy.array(list(group.values())).T))
            for group in (columns, later)
            if group
        ]

    def write(self, doc: Doc, start: int, end: int) -> None:
        for attributes, rows in self._groups:
            doc.from_array(attributes, rows[start:end])
        if self._analyses:
            list(map(_set_morph, doc, self._analyses[start:end]))
