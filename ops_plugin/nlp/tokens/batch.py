"""A batch of docs that remembers their token attributes as it passes between fast components."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy
from spacy.tokens import Doc

# spaCy's type stubs name no type for the ids of attributes.
Attribute = Any
# For a lone doc of up to this many tokens, plain loops are done before arrays are set up.
_SHORT_DOC = 80
# Gives the docs the annotations that the device has already found for one component.
Writer = Callable[[], None]


class DocBatch(list[Doc]):
    """A column has one attribute of every token in the batch.

    `wanted` collects the attributes that anyone has asked for. The batches of one stream share it, so that
    from the second batch on, one pass over the docs reads all that the components will need.
    """

    __slots__ = ("_columns", "_wanted", "_written", "pieces", "prepare_next", "writers")

    def __init__(
        self,
        docs: Iterable[Doc],
        wanted: set[Attribute] | None = None,
        prepare_next: Callable[..., None] | None = None,
    ) -> None:
        super().__init__(docs)
        self._wanted = set() if wanted is None else wanted
        self._columns: dict[Attribute, numpy.ndarray] = {}
        self._written: set[Attribute] = set()
        # Does some of the host's work on the next batch. Call it when the device is busy with this one.
        self.prepare_next = prepare_next
        # For the components that are expected next, in their order.
        self.writers: list[tuple[object, Writer]] = []
        # The docs' `trf_data` as a whole, with what listeners have pooled from it.
        self.pieces: object = None

    def __reduce__(self) -> tuple[type, tuple[list[Doc]]]:
        return list, (list(self),)

    def columns(self, attributes: Sequence[Attribute]) -> list[numpy.ndarray]:
        """The arrays are shared, and cannot be written."""
        if not all([attribute in self._columns for attribute in attributes]):
            self._wanted.update(attributes)
            self._read(list(self._wanted - self._columns.keys()))
        return [self._columns[attribute] for attribute in attributes]

    def _read(self, attributes: list[Attribute]) -> None:
        rows = numpy.concatenate([doc.to_array(attributes) for doc in self]).reshape(-1, len(attributes))
        self._remember(attributes, rows)

    def _remember(self, attributes: Sequence[Attribute], rows: numpy.ndarray) -> None:
        columns = rows.reshape(-1, len(attributes)).T
        columns.flags.writeable = False
        self._columns.update(zip(attributes, columns, strict=True))

    def note_written(self, attributes: Sequence[Attribute], rows: numpy.ndarray) -> None:
        """Says that the docs now have these values."""
        self._remember(attributes, rows)
        self._written.update(attributes)

    def forget(self, attributes: Iterable[Attribute] | None = None) -> None:
        """Says that these attributes may have changed. None means anything, the tokens included."""
        if attributes is None:
            self.pieces = None
        for attribute in list(self._columns if attributes is None else attributes):
            self._columns.pop(attribute, None)

    def settle(self, may_have_changed: Iterable[Attribute] | None) -> None:
        """Ends a component's turn. Of what it may have changed, only what it noted as written is known."""
        self.forget(None if may_have_changed is None else set(may_have_changed) - self._written)
        self._written.clear()

    def keep_only_pieces(self) -> None:
        """Ends a component's turn with a lone doc, whose columns are quick to read again."""
        self._columns, self._wanted, self._written = {}, set(), set()


def is_one_short_doc(docs: Sequence[Doc]) -> bool:
    return len(docs) == 1 and len(docs[0]) <= _SHORT_DOC


class Relay:
    """Takes a lone doc's `pieces` from one component to the next, in a call of `nlp`.

    They all get the same batch, since a shared replay writes through that of its first component.
    """

    def __init__(self) -> None:
        self._last: DocBatch | None = None

    def take(self, doc: Doc) -> DocBatch:
        """Unless the batch is handed on, the next component gets a new one."""
        last, self._last = self._last, None
        return last if last and last[0] is doc else DocBatch([doc])

    def hand_on(self, batch: DocBatch) -> None:
        batch.keep_only_pieces()
        self._last = batch
