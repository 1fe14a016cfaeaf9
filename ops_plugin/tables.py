"""Annotates texts into an Arrow table, with no `Doc` wherever the pipeline can do without."""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from numbers import Integral
from typing import cast

from spacy.language import Language

try:
    import pyarrow
except ImportError as error:
    raise ImportError("to_arrow needs pyarrow, of the `arrow` extra. Run: pip install pyarrow") from error

from .device.errors import is_out_of_memory
from .fusion.record import is_fusable
from .nlp.independence import why_docs_may_mix
from .nlp.pipeline import model_of
from .nlp.runner.inputs import Inputs
from .nlp.runner.streams import through_all
from .nlp.table_plan import category_labels, choose_columns, needed_components, runs_on_columns
from .nlp.tokens.arrow import to_arrays, type_of
from .nlp.tokens.columns import Tokens

# It changes when a column's type or meaning does.
FORMAT = {"ops_plugin.table_format": "1"}
# A batch of this size keeps the card and NumPy busy for far longer than it takes to set up.
_BATCH_CHARACTERS, _BATCH_TEXTS = 1_000_000, 16_384


def to_arrow(
    nlp: Language,
    texts: Iterable[object],
    *,
    columns: Sequence[str] | None = None,
    batch_size: int | None = None,
    on_error: str = "raise",
) -> pyarrow.Table:
    """A table with a row for each text, in order, and with the values that the pipeline's docs have.

    texts: Any iterable of strings, or a string column of Arrow, pandas or polars.
    columns: By default, those that the pipeline sets. Components that none depends on do not run.
    batch_size: The most texts in a batch. By default batches are sized by their characters.
    on_error: "raise", or "record" to give a bad text a row of nulls, with the cause in the column `error`.
    """
    return TableMaker(nlp, columns, batch_size, on_error).make(texts)


class BrokenPipelineError(RuntimeError):
    """A failure that is no text's fault."""


class TableMaker:
    """For a pipeline whose components stay as they are. All its tables have one schema."""

    def __init__(
        self,
        nlp: Language,
        columns: Sequence[str] | None = None,
        batch_size: int | None = None,
        on_error: str = "raise",
    ) -> None:
        if not isinstance(nlp, Language):
            raise TypeError(f"expected a spaCy Language, got {type(nlp).__name__}")
        check_on_error(on_error)
        if batch_size is not None and (not isinstance(batch_size, Integral) or batch_size < 1):
            raise ValueError(f"batch_size must be a whole number from 1 up, not {batch_size!r}")
        self.nlp, self._records_errors = nlp, on_error == "record"
        self._names, self._fields = self._plan(columns)
        errors = [pyarrow.field("error", pyarrow.string())] if self._records_errors else []
        self.schema = pyarrow.schema([*self._fields, *errors], FORMAT)
        components = list(map(nlp.get_pipe, self._names))
        # Where a doc's neighbours can change its annotations, it must have those that `nlp.pipe` gives it.
        self._may_mix = any(map(why_docs_may_mix, components))
        # Only a card says when it is out of memory. A host kills the process.
        is_on_host = not all(is_fusable(model) for each in components if (model := model_of(each)))
        self._batch_size = batch_size or (nlp.batch_size if self._may_mix or is_on_host else _BATCH_TEXTS)
        self._good_text: str | None = None
        # The tokenizer starts on this while the card works.
        self._next_batch: list[str | Exception] = []
        # These are of the last table: the tokens that it has, and the traceback of its first failure.
        self.n_words = 0
        self.first_failure: str | None = None

    def _plan(self, columns: Sequence[str] | None) -> tuple[list[str], list[pyarrow.Field]]:
        """The components that run, and the fields that `_arrays` gives."""
        chosen, labels = choose_columns(self.nlp, columns), category_labels(self.nlp)
        fields = [pyarrow.field(column, type_of(column, labels)) for column in chosen]
        return needed_components(self.nlp, chosen), fields

    def make(self, texts: Iterable[object]) -> pyarrow.Table:
        """A reader that has found a text faulty can put its error in the text's place."""
        self.n_words, self.first_failure = 0, None
        batches = []
        for batch, following in pairwise(chain(self._batches(texts), [[]])):
            self._next_batch = following
            batches += self._rows(batch)
        return pyarrow.Table.from_batches(batches, self.schema)

    def _batches(self, items: Iterable[object]) -> Iterator[list[str | Exception]]:
        """An item that is no text has its error in its place."""
        batch, n_characters = list[str | Exception](), 0
        for number, item in enumerate(_values_of(items)):
            is_plain = type(item) is str and len(item) <= self.nlp.max_length
            text = cast(str, item) if is_plain else self._check(item, number)
            batch.append(text)
            n_characters += len(text) if isinstance(text, str) else 0
            if len(batch) == self._batch_size or (n_characters >= _BATCH_CHARACTERS and not self._may_mix):
                yield batch
                batch, n_characters = [], 0
        if batch:
            yield batch

    def _check(self, item: object, number: int) -> str | Exception:
        subject = "the text" if self._records_errors else f"the text in row {number}"
        limit = self.nlp.max_length
        if isinstance(item, Exception):
            error = item
        elif not isinstance(item, str):
            # pandas has NaN and NA for a missing value.
            is_null = (
                item is None or type(item).__name__ == "NAType" or (type(item) is float and item != item)
            )
            error = TypeError(f"{subject} is {'null' if is_null else f'of type {type(item).__name__}'}")
        elif len(item) > limit:
            error = ValueError(f"{subject} has {len(item):,} characters, and nlp.max_length is {limit:,}")
        else:
            return str.__str__(item)
        if not self._records_errors:
            raise error
        return error

    def _rows(self, batch: list[str | Exception]) -> list[pyarrow.RecordBatch]:
        """A batch that fails is halved, until the fault is one text's or the memory is enough."""
        try:
            return [self._record_batch(batch)]
        except Exception as error:
            if not self._records_errors and (len(batch) == 1 or not is_out_of_memory(error)):
                raise
            # Each half would otherwise start on the next batch anew.
            self._next_batch = []
            if len(batch) == 1:
                self.first_failure = self.first_failure or traceback.format_exc()
                traceback.clear_frames(error.__traceback__)
                self._check_pipeline()
                return [self._record_batch([error])]
        # The error is gone by now, and with it the memory that its traceback held.
        return self._rows(batch[: len(batch) // 2]) + self._rows(batch[len(batch) // 2 :])

    def _check_pipeline(self) -> None:
        """Once a card has been lost every text fails, and no row must take the blame for that."""
        if self._good_text is not None:
            try:
                self._arrays([self._good_text])
            except Exception as error:
                raise BrokenPipelineError(
                    f"the pipeline now fails on a text that it has annotated before: {_cause(error)}"
                ) from error

    def _record_batch(self, batch: list[str | Exception]) -> pyarrow.RecordBatch:
        if texts := [item for item in batch if isinstance(item, str)]:
            arrays, n_words = self._arrays(texts)
            self.n_words += n_words
            self._good_text = min(filter(str.strip, texts), key=len, default=self._good_text)
        else:
            arrays = [pyarrow.array([], field.type) for field in self._fields]
        if len(texts) < len(batch):
            numbers = iter(range(len(texts)))
            rows = pyarrow.array(
                [next(numbers) if isinstance(item, str) else None for item in batch], "int64"
            )
            arrays = [array.take(rows) for array in arrays]
        if self._records_errors:
            causes = [None if isinstance(item, str) else _cause(item) for item in batch]
            arrays.append(pyarrow.array(causes, pyarrow.string()))
        return pyarrow.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _arrays(self, texts: list[str]) -> tuple[list[pyarrow.Array], int]:
        """Also gives the number of tokens."""
        nlp, names = self.nlp, self._names
        if runs_on_columns(nlp, names):
            inputs = Inputs(nlp, texts, following=self._next_batch)
            tokens = through_all(list(map(nlp.get_pipe, names)), inputs, self._batch_size)  # type: ignore[arg-type]
        else:
            unneeded = [name for name in nlp.pipe_names if name not in names]
            tokens = Tokens.of(list(nlp.pipe(texts, batch_size=self._batch_size, disable=unneeded)))
        check_count(len(tokens), len(texts))
        return to_arrays(tokens, self._fields), tokens.n_tokens


def check_on_error(on_error: str) -> None:
    if on_error not in ("raise", "record"):
        raise ValueError(f"on_error must be 'raise' or 'record', not {on_error!r}")


def check_count(n_docs: int, n_texts: int) -> None:
    if n_docs != n_texts:
        raise ValueError("a component or its error handler dropped or added a doc")


def _cause(error: Exception) -> str:
    """An error can quote a text that is not valid Unicode, which no table can hold."""
    return f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()


def _values_of(texts: Iterable[object]) -> Iterable[object]:
    if isinstance(texts, str | bytes | dict) or hasattr(texts, "columns"):
        raise TypeError(f"texts must be a list or one column of strings, not a {type(texts).__name__}")
    if isinstance(texts, pyarrow.Array | pyarrow.ChunkedArray):
        starts = range(0, len(texts), _BATCH_TEXTS)
        return chain.from_iterable(texts.slice(start, _BATCH_TEXTS).to_pylist() for start in starts)
    return texts
