"""Annotates the rows of an Arrow table, and names the row that is at fault when that fails."""

import reprlib
from collections.abc import Sequence

import pyarrow

from ..tables import TableMaker, check_count

# This is room for a whole id, path or URL. A longer value shows its start and its end.
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


class DocMaker(TableMaker):
    """Its one column, which takes the name that it is given, has each text's serialized doc."""

    def _plan(self, columns: Sequence[str] | None) -> tuple[list[str], list[pyarrow.Field]]:
        return self.nlp.pipe_names, [pyarrow.field(name, pyarrow.large_binary()) for name in columns or ()]

    def _arrays(self, texts: list[str]) -> tuple[list[pyarrow.Array], int]:
        saved, n_words = [], 0
        for doc in self.nlp.pipe(texts, batch_size=len(texts)):
            # A tensor is many times the size of the annotations, and saving it would wait for the card.
            saved.append(doc.to_bytes(exclude=["tensor"]))
            n_words += len(doc)
        check_count(len(saved), len(texts))
        return [pyarrow.array(saved, pyarrow.large_binary())], n_words


class Rows:
    """A batch. The maker records its errors, and they are raised here unless they are to be kept."""

    def __init__(self, maker: TableMaker, table: pyarrow.Table, text_column: str, keeps_errors: bool) -> None:
        self._maker, self._table, self._keeps_errors = maker, table, keeps_errors
        self.texts: list[object] = table[text_column].to_pylist()
        self.new_columns: list[str] = maker.schema.names
        for index, text in enumerate(() if keeps_errors else self.texts):
            if not isinstance(text, str):
                raise TypeError(
                    f"column {text_column!r} must hold only strings, but holds {text!r:.40} in "
                    f'{self.describe(index)}: filter out such rows, or pass on_error="record"'
                )
            if len(text) > (limit := maker.nlp.max_length):
                raise ValueError(
                    f"a text of {len(text):,} characters is over the pipeline's limit of {limit:,}, "
                    f'in {self.describe(index)}: filter out or split such rows, or pass on_error="record"'
                )

    def describe(self, index: int) -> str:
        """A row is known by its values, since its place in a batch says nothing of its place in the data."""
        (row,) = self._table.slice(index, 1).to_pylist()
        values = ", ".join(f"{column!r}: {_SHORT.repr(value)}" for column, value in row.items())
        return f"the row {{{values}}}"

    def annotate_together(self) -> pyarrow.Table:
        """The new columns."""
        made = self._maker.make(self.texts)
        if self._keeps_errors:
            return made
        # The column of errors is the last, and the one before it may have the same name.
        for index, cause in enumerate(made.columns[-1].to_pylist()):
            if cause:
                traceback = self._maker.first_failure
                raise RuntimeError(f"the pipeline failed on {self.describe(index)}: {cause}\n\n{traceback}")
        return made.remove_column(made.num_columns - 1)

    def annotate_alone(self, index: int) -> None:
        self._maker.make([self.texts[index]])
