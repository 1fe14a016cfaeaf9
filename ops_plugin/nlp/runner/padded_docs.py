"""What steps and components are given in place of docs while their work is recorded."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ...device.recorder import Mirrored, NotRecordable, Recorder
from ...fusion.batch import Batch, Form, Layout, Lengths
from ...fusion.size_classes import SizeClass
from ...ops.fused.spacing import Spacing
from ...ops.support.checks import I64
from ..tokens.batch import Writer
from ..tokens.columns import Attribute, read_columns

# A size class has room for one doc for each so many of its rows.
ROWS_PER_DOC = 8


class Docs(NamedTuple):
    """The real docs of one replay."""

    docs: Sequence[Doc]
    n_tokens: int
    # Where each doc of the size class starts, and where the last one ends. The spare ones are empty.
    offsets: numpy.ndarray

    @property
    def ends(self) -> list[int]:
        return self.offsets[1 : len(self.docs) + 1].tolist()


# Fills some of a recording's inputs. It gives False if these docs have to be annotated in the usual way.
Loader = Callable[[Docs], bool]
# Copies one component's results out of a recording's memory, and gives what writes them to the docs.
Collector = Callable[[Docs], Writer]


class PaddedDocs(SizeClass):
    """The real tokens come first. The other rows hold whatever an earlier replay left, and affect nothing."""

    def __init__(self, recorder: Recorder, n_rows: int, vocab: Vocab) -> None:
        self.vocab = vocab
        self.recorder, self.n_rows, self.n_docs = recorder, n_rows, n_rows // ROWS_PER_DOC
        self.loaders: list[Loader] = []
        # Device work that is queued behind each replay, and is over by the end of its wait.
        self.follow_ups: list[Callable[[Docs], None]] = []
        # What must stay true for the recording to hold, beside the layers and the weights' arrays.
        self.conditions: list[Callable[[], bool]] = []
        # What each kind of listener gets, once it is on the device.
        self.vectors: dict[object, Batch] = {}
        self._lengths = _PaddedLengths(self)
        self._written: set[Attribute] = set()
        # Whether a component may have merged tokens, so that no other can share its recording.
        self.is_closed = False

    def layout(self, form: Form) -> Layout:
        return Layout(form, self._lengths)

    def note_written(self, attributes: Collection[Attribute]) -> None:
        self._written.update(attributes)

    def require_unwritten(self, attributes: Sequence[Attribute]) -> None:
        """All inputs are read before any component writes, so none may depend on another's annotations."""
        if self._written.intersection(attributes):
            raise NotRecordable

    def columns(self, attributes: Sequence[Attribute]) -> Mirrored:
        self.require_unwritten(attributes)
        ids = self.recorder.input((self.n_rows, len(attributes)), "uint64")

        def load(given: Docs) -> bool:
            ids.on_host[: given.n_tokens] = read_columns(given.docs, attributes)
            return True

        self.loaders.append(load)
        return ids


class _PaddedLengths(Lengths):
    """On the host they show one sequence of all the rows. Only their spacing follows the real docs."""

    __slots__ = ("_loaders", "_n_docs", "_recorder")

    def __init__(self, docs: PaddedDocs) -> None:
        super().__init__(docs.recorder, numpy.array([docs.n_rows], I64))
        self._recorder, self._n_docs, self._loaders = docs.recorder, docs.n_docs, docs.loaders

    def spacing(self, pad: int) -> Spacing:
        starts = self._recorder.input((self._n_docs + 1,), I64)
        zeros_before = pad * numpy.arange(self._n_docs + 1)

        def load(given: Docs) -> bool:
            numpy.add(given.offsets, zeros_before, out=starts.on_host)
            return True

        self._loaders.append(load)
        return Spacing(int(self.on_host[0]) + pad * (self._n_docs + 1), starts.address, self._n_docs, pad)
