"""What steps and stages are given in place of `Tokens` while their work is recorded."""

from collections.abc import Callable, Collection, Sequence
from typing import cast

import numpy
from spacy.vocab import Vocab

from ...device.array_types import Array
from ...device.recorder import Mirrored, NotRecordable, Recorder
from ...fusion.batch import Batch, Form, Layout, Lengths
from ...fusion.exchange import StandIn, Value, is_batch
from ...ops.fused.dense import place_columns
from ...ops.fused.spacing import Spacing
from ...ops.support.checks import F32, I64
from ...ops.support.sequences import Sequences
from .columns import Attribute, Tokens

# A size class has room for one doc for each so many of its rows.
ROWS_PER_DOC = 8


# Fills some of a recording's inputs. It gives False if this batch has to be annotated in the usual way.
# It may run before its stage's turn, so it changes nothing else.
Loader = Callable[[Tokens], bool]
# Copies one stage's results out of a recording's memory, and gives what writes them to the batch.
Collector = Callable[[Tokens], Callable[[], None]]


def padded_offsets(tokens: Tokens, n_docs: int) -> numpy.ndarray:
    """Where each doc of a size class starts, and where the last one ends. The spare ones are empty."""
    return numpy.array(tokens.bounds + [tokens.n_tokens] * (n_docs - len(tokens)), I64)


class PaddedTokens(StandIn):
    """The real tokens come first. The other rows hold whatever an earlier replay left, and affect nothing."""

    def __init__(self, recorder: Recorder, n_rows: int, vocab: Vocab) -> None:
        self.vocab = vocab
        self.recorder, self.n_rows, self.n_docs = recorder, n_rows, n_rows // ROWS_PER_DOC
        self.loaders: list[Loader] = []
        # Device work that is queued behind each replay, and is over by the end of its wait.
        self.follow_ups: list[Callable[[Tokens], None]] = []
        # What must stay true for the recording to hold, beside the layers and the weights' arrays.
        self.conditions: list[Callable[[], bool]] = []
        # What each kind of listener gets, once it is on the device.
        self.vectors: dict[object, Batch] = {}
        # The columns that the loaders read.
        self.reads: set[Attribute] = set()
        self._lengths = _PaddedLengths(self)
        self._written: set[Attribute] = set()
        # Whether a stage may have merged tokens, so that no other can share its recording.
        self.is_closed = False

    def export(self) -> None:
        raise NotRecordable

    def layout(self, form: Form) -> Layout:
        return Layout(form, self._lengths)

    def note_written(self, attributes: Collection[Attribute]) -> None:
        self._written.update(attributes)

    def require_unwritten(self, attributes: Sequence[Attribute]) -> None:
        """All inputs are read before any component writes, so none may depend on another's annotations."""
        if self._written.intersection(attributes):
            raise NotRecordable
        self.reads.update(attributes)

    def columns(self, attributes: Sequence[Attribute]) -> Mirrored:
        self.require_unwritten(attributes)
        ids = self.recorder.input((self.n_rows, len(attributes)), "uint64")

        def load(given: Tokens) -> bool:
            ids.on_host[: given.n_tokens] = given.rows(attributes)
            return True

        self.loaders.append(load)
        return ids

    def download(self, matrix: Value) -> numpy.ndarray:
        """Where the host finds a model's output after each replay, until the next one."""
        if not is_batch(matrix, Form.MATRIX):
            raise NotRecordable
        copy = self.recorder.output(matrix.shape, F32)
        place_columns(self.recorder, copy.address, matrix.rows, matrix.width, 0)
        return copy.on_host


class _PaddedLengths(Lengths):
    """On the host they show one sequence of all the rows. What kernels read follows the real docs."""

    __slots__ = ("_loaders", "_n_docs", "_recorder")

    def __init__(self, padded: PaddedTokens) -> None:
        super().__init__(padded.recorder, numpy.array([padded.n_rows], I64))
        self._recorder, self._n_docs, self._loaders = padded.recorder, padded.n_docs, padded.loaders

    def _offsets(self, pad: int) -> int:
        n_docs = self._n_docs
        starts, zeros_before = self._recorder.input((n_docs + 1,), I64), pad * numpy.arange(n_docs + 1)

        def load(given: Tokens) -> bool:
            numpy.add(padded_offsets(given, n_docs), zeros_before, out=starts.on_host)
            return True

        self._loaders.append(load)
        return starts.address

    @property
    def for_kernels(self) -> Sequences:
        if self._sequences is None:
            n_rows = int(self.on_host[0])
            # Kernels take an address wherever they take an array.
            self._sequences = Sequences(cast(Array, self._offsets(0)), self._n_docs, n_rows, n_rows)
        return self._sequences

    def spacing(self, pad: int) -> Spacing:
        n_docs = self._n_docs
        return Spacing(int(self.on_host[0]) + pad * (n_docs + 1), self._offsets(pad), n_docs, pad)
