"""A process of the job, which annotates parts and writes them."""

import gc
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy
import pyarrow

from ..parent_watcher import exit_with_parent
from .errors import InputError
from .output import write_draft
from .parts import Part

if TYPE_CHECKING:
    from spacy.language import Language

# spaCy keeps every word that it has seen, so the pipeline is loaded again after this many more strings. The
# characters bound a corpus whose strings are few but long.
_MOST_NEW_STRINGS, _MOST_CHARACTERS = 300_000, 200_000_000
# A card's first batch compiles or loads the kernels. That belongs to starting, and would skew the time left.
_FIRST_BATCH = ["Ada Lovelace wrote her notes in London, and they were printed in 1843."] * 1000


class Task(NamedTuple):
    # Takes the worker's number. Gives the pipeline, and a digest of all that it was made from.
    load: Callable[[int], tuple["Language", str]]
    columns: Sequence[str] | None
    prefix: str
    folder: Path


class Ready(NamedTuple):
    pipeline: str
    backend: str
    # The columns that the job adds.
    names: list[str]


class Written(NamedTuple):
    draft: Path
    n_words: int
    n_errors: int
    # The errors of rows that have a text.
    n_failures: int
    first_error: str | None
    first_traceback: str | None


class Broken(NamedTuple):
    """The worker is of no more use, but a new one may be."""

    cause: str


def serve(connection: Connection, task: Task, number: int) -> None:
    """Sends `Ready`, and then answers each part. An error that it sends ends the job."""
    # Ctrl-C reaches every process of the terminal, and the parent stops its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent()
    from ..tables import BrokenPipelineError

    with suppress(EOFError, ConnectionError):
        try:
            annotator = _Annotator(task, number)
            connection.send(annotator.ready)
            while True:
                connection.send(annotator.write(*connection.recv()))
        except BrokenPipelineError as error:
            connection.send(Broken(str(error)))
        except (InputError, OSError) as error:
            connection.send(error)


class _Annotator:
    def __init__(self, task: Task, number: int) -> None:
        self._task, self._number = task, number
        # All that the imports made lives on, and searching it would slow each full collection.
        gc.freeze()
        self.ready = self._load()

    def _load(self) -> Ready:
        from thinc.api import get_current_ops

        from ..tables import TableMaker

        self._nlp, digest = self._task.load(self._number)
        try:
            self._maker = TableMaker(self._nlp, self._task.columns, on_error="record")
        except ValueError as error:
            raise InputError(f"--columns: {error}.") from None
        if get_current_ops().device_type == "gpu":
            self._maker.make(_FIRST_BATCH)
        self._most_strings, self._n_characters = len(self._nlp.vocab.strings) + _MOST_NEW_STRINGS, 0
        names = [self._task.prefix + name for name in ("source", "row", *self._maker.schema.names)]
        return Ready(digest, get_current_ops().name, names)

    def write(self, part: Part, settings: str) -> Written:
        if len(self._nlp.vocab.strings) > self._most_strings or self._n_characters > _MOST_CHARACTERS:
            del self._nlp, self._maker
            gc.collect()
            if self._load() != self.ready:
                raise InputError("the pipeline has changed since the job began.")
        blocks = part.blocks
        texts = [text for block in blocks for text in block.texts]
        annotations, kept = self._maker.make(texts), pyarrow.concat_tables(block.kept for block in blocks)
        self._n_characters += sum(len(text) for text in texts if isinstance(text, str))
        sources = pyarrow.chunked_array(pyarrow.repeat(block.source, len(block.texts)) for block in blocks)
        rows = numpy.concatenate([block.first_row + numpy.arange(len(block.texts)) for block in blocks])
        columns = [*kept.columns, sources, rows, *annotations.columns]
        table = pyarrow.table(
            columns, [*kept.column_names, *self.ready.names], metadata=annotations.schema.metadata
        )
        draft = write_draft(table, self._task.folder, part.rows, settings)

        errors = annotations["error"].to_pylist()
        bad = [i for i, error in enumerate(errors) if error is not None]
        failed = [i for i in bad if isinstance(texts[i], str)]
        first = next((f"{sources[i]}, row {rows[i]}: {errors[i]}" for i in failed or bad), None)
        return Written(draft, self._maker.n_words, len(bad), len(failed), first, self._maker.first_failure)
