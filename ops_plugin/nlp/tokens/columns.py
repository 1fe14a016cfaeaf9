"""`Tokens`, a batch of texts as columns. A column has one attribute of every token in the batch."""

from collections.abc import Callable, Collection, Sequence
from itertools import accumulate
from operator import or_
from typing import Protocol

import numpy
from spacy.attrs import ORTH
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ...fusion.batch import Batch
from ...fusion.exchange import StandIn
from ...ops.support.checks import I64
from .docs import USUAL_ATTRIBUTES, Attribute, Columns, ColumnWriter, DocSource, are_docs
from .spans import FoundSpans, GroupWriter

__all__ = ["Attribute"]

# Takes a text's place in its batch and its doc, and gives the doc something that no column holds.
DocWriter = Callable[[int, Doc], object]


class Source(Protocol):
    """Where the tokens of a batch come from: docs, or the batch tokenizer."""

    # The number of tokens in each text.
    lengths: numpy.ndarray
    # The docs of one batch need not share a vocabulary, with each other or with the pipeline.
    vocabs: list[Vocab]

    def read(self, attributes: Sequence[Attribute]) -> Columns:
        """What `Doc.to_array` would give, end to end, for at least these attributes."""

    def text(self, place: int) -> str: ...

    def docs(self) -> Sequence[Doc]:
        """It is called once."""


class Tokens(StandIn):
    """Columns are read when a stage first asks for them. Nothing reaches a doc before `docs` is called."""

    def __init__(self, source: Source) -> None:
        # Does some of the host's work on the next batch. Call it when the card is busy for long.
        self.prefetch: Callable[[], None] | None = None
        self._start(source)

    def _start(self, source: Source) -> None:
        self._source, self.lengths, self.vocabs = source, source.lengths, source.vocabs
        # Where each text starts, and where the last one ends.
        self.bounds: list[int] = list(accumulate(self.lengths.tolist(), initial=0))
        self.n_tokens = self.bounds[-1]
        # What a tok2vec and a transformer leave for their listeners, on the card.
        self.vectors: Batch | None = None
        self.pieces: object = None
        # Where the first encoder has found the tokens' static vectors, for the others.
        self.static_entries: object = None
        # The span groups that stages have written, by their key. Docs may have others.
        self.spans: dict[str, FoundSpans] = {}
        self._docs: Sequence[Doc] | None = None
        self._known: dict[Attribute, numpy.ndarray] = {}
        self._unwritten: dict[Attribute, numpy.ndarray] = {}
        self._writers: list[DocWriter] = []
        self._cats: list[dict[str, float]] | None = None

    @classmethod
    def of(cls, docs: Sequence[Doc], expected: Collection[Attribute] = USUAL_ATTRIBUTES) -> "Tokens":
        return cls(DocSource(docs, expected))

    def __len__(self) -> int:
        """The number of texts."""
        return len(self.lengths)

    @property
    def vocab(self) -> Vocab:
        return self.vocabs[0]

    @property
    def offsets(self) -> numpy.ndarray:
        return numpy.array(self.bounds, I64)

    @property
    def has_docs(self) -> bool:
        return self._docs is not None or isinstance(self._source, DocSource)

    @property
    def has_repeated_docs(self) -> bool:
        return isinstance(self._source, DocSource) and len(set(map(id, self._source.docs()))) < len(self)

    @property
    def has_doc_subclasses(self) -> bool:
        return isinstance(self._source, DocSource) and set(map(type, self._source.docs())) != {Doc}

    def text(self, place: int) -> str:
        return self._source.text(place)

    def texts_of(self, tokens: numpy.ndarray) -> numpy.ndarray:
        """For tokens that are numbered across the batch, the place of each one's text."""
        return self.lengths.cumsum().searchsorted(tokens, "right")

    def columns(self, attributes: Sequence[Attribute]) -> list[numpy.ndarray]:
        """Arrays of uint64, which are shared: do not write to them."""
        known = self._known
        if missing := [attribute for attribute in attributes if attribute not in known]:
            known = self._known = {**self._source.read(missing), **known}
        return [known[attribute] for attribute in attributes]

    def column(self, attribute: Attribute) -> numpy.ndarray:
        found = self._known.get(attribute)
        return self.columns([attribute])[0] if found is None else found

    def rows(self, attributes: Sequence[Attribute]) -> numpy.ndarray:
        """A new matrix, with a row for each token."""
        return numpy.array(self.columns(attributes)).T

    def write(self, attribute: Attribute, column: numpy.ndarray, *, overwrite: bool = True) -> None:
        """The docs' vocabulary must know each MORPH. Only the parser may write HEAD."""
        if not overwrite and numpy.count_nonzero(old := self.column(attribute)):
            column = numpy.where(old, old, column)
        self._known[attribute] = self._unwritten[attribute] = column

    def derive(self, attribute: Attribute, column: numpy.ndarray) -> None:
        """For values that spaCy itself will work out, once the docs have the columns written so far."""
        self._known[attribute] = column
        self._unwritten.pop(attribute, None)

    def read_cats(self) -> list[dict[str, float]]:
        if self.has_docs:
            return [doc.cats for doc in self.docs()]
        return self._cats or [{} for _ in range(len(self))]

    def write_cats(self, scores: list[dict[str, float]]) -> None:
        self._cats = list(map(or_, self._cats, scores)) if self._cats else scores
        self.defer(lambda place, doc: doc.cats.update(scores[place]))

    def write_spans(self, key: str, found: FoundSpans) -> None:
        self.spans[key] = found
        self.defer(GroupWriter(key, found, len(self)))

    def defer(self, writer: DocWriter) -> None:
        """The writer runs after a doc has its columns. It must change no token, and must not fail."""
        self._writers.append(writer)

    def take_writer(self) -> DocWriter:
        """What gives a doc all that was written or deferred since the last call."""
        columns = ColumnWriter(self._unwritten, self.vocab) if self._unwritten else None
        bounds, writers = self.bounds, self._writers
        self._unwritten, self._writers = {}, []

        def write(place: int, doc: Doc) -> None:
            if columns:
                columns.write(doc, bounds[place], bounds[place + 1])
            for writer in writers:
                writer(place, doc)

        return write

    def docs(self) -> Sequence[Doc]:
        """The docs, with all that the stages have found so far. Call `reread` if you change them."""
        if self._docs is None:
            self._docs = self._source.docs()
        if self._unwritten or self._writers:
            write = self.take_writer()
            for place, doc in enumerate(self._docs):
                write(place, doc)
        return self._docs

    def forget(self, attributes: Collection[Attribute]) -> None:
        """For columns that have been changed on the docs, while all else has stayed as it was."""
        self._source = DocSource(self.docs())
        self._known = {key: column for key, column in self._known.items() if key not in attributes}

    def reread(self) -> None:
        """Forgets all but the docs, in which anything may have changed."""
        self._start(DocSource(self.docs(), USUAL_ATTRIBUTES))

    def export(self) -> Sequence[Doc]:
        self.reread()
        return self.docs()


def has_tokens(X: object) -> bool:
    """Whether a layer's input is `Tokens` or docs, and not all of them empty."""
    return X.n_tokens > 0 if type(X) is Tokens else are_docs(X) and any(map(len, X))  # type: ignore[call-overload]


def as_tokens(X: Tokens | Sequence[Doc]) -> Tokens:
    """A model gets docs in training, and from people who call it themselves."""
    return X if isinstance(X, Tokens) else Tokens.of(X, ())


def as_docs(X: Tokens | Sequence[Doc]) -> Sequence[Doc]:
    return X.docs() if isinstance(X, Tokens) else X


def batch_id(X: Tokens | Sequence[Doc]) -> int:
    """The number by which a listener knows its batch, without making an object of each token."""
    if not len(X):
        return 0
    # The sum has more than 64 bits.
    words = as_tokens(X).column(ORTH)
    return (int((words >> 32).sum()) << 32) + int((words & 0xFFFFFFFF).sum())
