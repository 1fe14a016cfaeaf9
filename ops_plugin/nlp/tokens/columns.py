"""Token attributes of a whole batch of docs, as arrays with a row for each token.

These functions take any sequence of docs. A `DocBatch` spares them most of the reading.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, compress
from typing import cast

import numpy
from spacy.attrs import MORPH, ORTH
from spacy.tokens import Doc, MorphAnalysis, Token
from spacy.vocab import Vocab
from thinc.types import Ints2d

from ...fusion.batch import lengths_of
from ...fusion.exchange import split_on_host
from .batch import Attribute, DocBatch

__all__ = ["Attribute"]


def has_tokens(docs: object) -> bool:
    """Whether these are docs, and not all of them empty. Some of spaCy's layers take spans too."""
    if not isinstance(docs, list | tuple):
        return False
    return all([issubclass(kind, Doc) for kind in set(map(type, docs))]) and any(map(len, docs))


def read_per_doc(docs: Sequence[Doc], attributes: Sequence[Attribute]) -> list[numpy.ndarray]:
    """A single attribute gives arrays of one dimension."""
    columns = list(attributes)
    return [doc.to_array(columns) for doc in docs]


def read_in_parts(docs: Sequence[Doc], attributes: Sequence[Attribute]) -> list[numpy.ndarray]:
    """Arrays whose rows, end to end, are the batch's tokens. This saves a copy if they get joined anyway."""
    return [read_columns(docs, attributes)] if type(docs) is DocBatch else read_per_doc(docs, attributes)


def read_columns(docs: Sequence[Doc], attributes: Sequence[Attribute]) -> numpy.ndarray:
    if type(docs) is DocBatch:
        return numpy.array(docs.columns(attributes)).T
    parts = read_per_doc(docs, attributes)
    return (parts[0] if len(parts) == 1 else numpy.concatenate(parts)).reshape(-1, len(attributes))


def read_column(docs: Sequence[Doc], attribute: Attribute) -> numpy.ndarray:
    """Do not write to the result."""
    return docs.columns([attribute])[0] if type(docs) is DocBatch else read_columns(docs, [attribute])[:, 0]


def write_columns(docs: Sequence[Doc], attributes: Sequence[Attribute], values: numpy.ndarray) -> None:
    columns, parts = list(attributes), [values] if len(docs) == 1 else split_on_host(values, lengths_of(docs))
    for doc, rows in zip(docs, parts, strict=True):
        doc.from_array(columns, cast(Ints2d, rows))
    if type(docs) is DocBatch:
        docs.note_written(attributes, values)


def fill_columns(docs: Sequence[Doc], attributes: Sequence[Attribute], values: numpy.ndarray) -> None:
    """Writes only where a token has no value yet."""
    old = read_columns(docs, attributes).reshape(values.shape)
    write_columns(docs, attributes, numpy.where(old, old, values))


def write_morphology(docs: DocBatch, keys: numpy.ndarray) -> None:
    """`from_array` would parse each token's analysis. The docs' one vocabulary must know the new ones."""
    has_changed = keys != read_column(docs, MORPH)
    new_keys = keys[has_changed].tolist()
    analyses = {key: MorphAnalysis.from_id(docs[0].vocab, key) for key in set(new_keys)}
    tokens: Iterable[Token] = compress(chain.from_iterable(docs), has_changed.tolist())
    for token, key in zip(tokens, new_keys, strict=False):
        token.morph = analyses[key]
    docs.note_written([MORPH], keys)


def forget_columns(docs: Sequence[Doc], attributes: Iterable[Attribute] | None = None) -> None:
    """For after a change that did not go through this module. None means that anything may have changed."""
    if type(docs) is DocBatch:
        docs.forget(attributes)


def work_for_the_wait(docs: Sequence[Doc]) -> Callable[[], None] | None:
    """What the host can do while the device works on these docs."""
    return docs.prepare_next if type(docs) is DocBatch else None


def places_of(docs: Sequence[Doc], tokens: numpy.ndarray) -> tuple[list[int], list[int]]:
    """For tokens that are numbered across the batch, each one's doc and its place in there."""
    lengths = lengths_of(docs)
    ends = lengths.cumsum()
    numbers = ends.searchsorted(tokens, "right")
    return numbers.tolist(), (tokens - (ends - lengths)[numbers]).tolist()


def vocabularies_of(docs: Sequence[Doc]) -> list[Vocab]:
    """The docs of one batch need not share a vocabulary, with each other or with the pipeline."""
    return list(dict.fromkeys([doc.vocab for doc in docs]))


def batch_id(docs: Sequence[Doc]) -> int:
    """The number by which a listener knows its batch, without making an object of each token."""
    return sum(read_column(docs, ORTH).tolist()) if len(docs) else 0
