"""Annotates the rows of an Arrow table, and names the row that is at fault when that fails."""

import reprlib
import traceback
from collections.abc import Iterable
from typing import TYPE_CHECKING

from spacy.language import Language

if TYPE_CHECKING:
    from pyarrow import Table

# This is room for a whole id, path or URL. A longer value shows its start and its end.
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


class Rows:
    """A batch whose `text_column` has been checked."""

    def __init__(self, nlp: Language, table: "Table", text_column: str) -> None:
        self._nlp, self._table = nlp, table
        self.texts: list[str] = table[text_column].to_pylist()
        for index, text in enumerate(self.texts):
            if not isinstance(text, str):
                raise TypeError(
                    f"column {text_column!r} must hold only strings, but holds {text!r:.40} in "
                    f"{self.describe(index)}: filter out or convert such rows in an earlier stage"
                )
            if len(text) > nlp.max_length:
                raise ValueError(
                    f"a text of {len(text):,} characters is over the pipeline's limit of {nlp.max_length:,}, "
                    f"in {self.describe(index)}: filter out or split such rows in an earlier stage"
                )

    def describe(self, index: int) -> str:
        """A row is known by its values, since its place in a batch says nothing of its place in the data."""
        (row,) = self._table.slice(index, 1).to_pylist()
        values = ", ".join(f"{column!r}: {_SHORT.repr(value)}" for column, value in row.items())
        return f"the row {{{values}}}"

    def annotate_together(self) -> list[bytes]:
        """Each text's serialized doc. An error that no row causes alone is raised as it came."""
        try:
            return self._annotate(self.texts)
        except Exception as error:
            # The failed call's arrays would otherwise take up the memory that the search needs.
            traceback.clear_frames(error.__traceback__)
            self.look_for_bad_row(range(len(self.texts)))
            raise

    def look_for_bad_row(self, indices: Iterable[int]) -> None:
        """Runs these rows one at a time, and raises for the first that fails."""
        for index in indices:
            try:
                self._annotate([self.texts[index]])
            except Exception as error:
                raise RuntimeError(
                    f"the pipeline failed on {self.describe(index)}: {type(error).__name__}: {error}"
                ) from error

    def _annotate(self, texts: list[str]) -> list[bytes]:
        # A tensor is many times the size of the annotations, and saving it would wait for the card.
        docs = [doc.to_bytes(exclude=["tensor"]) for doc in self._nlp.pipe(texts, batch_size=len(texts))]
        if len(docs) != len(texts):
            raise ValueError("a component or its error handler dropped or added a doc")
        return docs
