"""Token attributes of a whole batch of docs, as arrays with a row for each token."""

from collections.abc import Sequence
from typing import Any, cast

import numpy
from spacy.attrs import ORTH
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.types import Ints2d

from ...fusion.batch import lengths_of
from ...fusion.exchange import split_on_host

# spaCy's type stubs name no type for the ids of attributes.
Attribute = Any


def has_tokens(docs: object) -> bool:
    """Whether these are docs, and not all of them empty. Some of spaCy's layers take spans too."""
    return (
        isinstance(docs, list | tuple) and all([isinstance(doc, Doc) for doc in docs]) and any(map(len, docs))
    )


def read_per_doc(docs: Sequence[Doc], attributes: Sequence[Attribute]) -> list[numpy.ndarray]:
    """A single attribute gives arrays of one dimension."""
    columns = list(attributes)
    return [doc.to_array(columns) for doc in docs]


def read_columns(docs: Sequence[Doc], attributes: Sequence[Attribute]) -> numpy.ndarray:
    parts = read_per_doc(docs, attributes)
    return (parts[0] if len(parts) == 1 else numpy.concatenate(parts)).reshape(-1, len(attributes))


def read_column(docs: Sequence[Doc], attribute: Attribute) -> numpy.ndarray:
    return read_columns(docs, [attribute])[:, 0]


def write_columns(docs: Sequence[Doc], attributes: Sequence[Attribute], values: numpy.ndarray) -> None:
    columns = list(attributes)
    for doc, rows in zip(docs, split_on_host(values, lengths_of(docs)), strict=True):
        doc.from_array(columns, cast(Ints2d, rows))


def fill_columns(docs: Sequence[Doc], attributes: Sequence[Attribute], values: numpy.ndarray) -> None:
    """Writes only where a token has no value yet."""
    old = read_columns(docs, attributes).reshape(values.shape)
    write_columns(docs, attributes, numpy.where(old, old, values))


def vocabularies_of(docs: Sequence[Doc]) -> list[Vocab]:
    """The docs of one batch need not share a vocabulary, with each other or with the pipeline."""
    return list(dict.fromkeys([doc.vocab for doc in docs]))


def batch_id(docs: Sequence[Doc]) -> int:
    """The number by which a listener knows its batch, without making an object of each token."""
    return sum(read_column(docs, ORTH).tolist()) if len(docs) else 0
