"""Read texts from a column of a CSV or TSV file."""

import csv
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from typing import NoReturn

from ..errors import InputError
from .decoding import Fragment, whole_lines
from .fields import choose_field
from .table_headers import Row, first_mention, likely_header, possible_headers
from .text import MAX_RECORD_CHARACTERS, Text, check_record_size

_HOW_TO_QUOTE = "Quote each cell that holds a delimiter, a quote or a line break, and double its own quotes."

_logger = logging.getLogger(__name__)


def starts_like_table(start: Sequence[Fragment]) -> bool:
    """Whether a file that may as well be plain text has a header with a "text" column."""
    with _long_cells_allowed():
        headers = possible_headers(start, None)
    return any(
        not header.is_prose and (header.width > 1 or header.line_number == start[0].line_number)
        for header in headers
    )


def read_table(
    start: Sequence[Fragment], fragments: Iterable[Fragment], name: str, field: str | None
) -> Iterator[Text]:
    """`fragments` is the whole file, and `start` a copy of its first lines."""
    with _long_cells_allowed():
        header = _choose_header(start, name, field)
        if header is None:
            return
        column = _choose_column(start, header, name, field)
        # No rule can tell every title from a header, so the user gets to see what was decided.
        if header.line_number > start[0].line_number:
            _logger.warning(
                f"{name}: line {header.line_number} is taken for the header, and all above it is skipped."
            )
        lines = dropwhile(lambda line: line.line_number < header.line_number, whole_lines(fragments, name))
        for origin, cells in _RowReader(lines, header, name).rows():
            # Files that were joined together repeat the header.
            if not any(cells) or cells == header.cells:
                continue
            if len(cells) != len(header.cells):
                _refuse_uneven_row(cells, header, origin)
            yield Text(cells[column], origin)


def _choose_header(start: Sequence[Fragment], name: str, field: str | None) -> Row | None:
    """If no header names the field, this is the one whose columns the user can choose from."""
    headers = possible_headers(start, field)
    if len(headers) > 1:
        raise InputError(
            f"{name}: line {headers[0].line_number} and line {headers[1].line_number} could each be the "
            "header. Remove the lines above the true one, and give every column a name."
        )
    return headers[0] if headers else likely_header(start)


def _choose_column(start: Sequence[Fragment], header: Row, name: str, field: str | None) -> int:
    try:
        chosen = choose_field(header.cells, field, f"{name}, line {header.line_number}", "column")
    except InputError as error:
        mention = first_mention(start, field)
        if mention is None or mention <= header.line_number:
            raise
        raise InputError(f"{error} If the header is line {mention}, remove the lines above it.") from None
    return header.cells.index(chosen)


def _refuse_uneven_row(cells: Sequence[str], header: Row, origin: str) -> NoReturn:
    """A cell that is cut by a bare delimiter or line break looks just the same, so none is let through."""
    advice = _HOW_TO_QUOTE
    if len(cells) < len(header.cells):
        advice = f"Remove it if it is a footer, or add its empty cells. {advice}"
    elif not any(cells[len(header.cells) :]):
        advice = f"If the rows end in a delimiter, add one to the header. {advice}"
    raise InputError(
        f"{origin}: the header has {len(header.cells)} cells, and this row has {len(cells)}, "
        f"starting with {cells[0][:30]!r}. {advice}"
    )


@contextmanager
def _long_cells_allowed() -> Iterator[None]:
    """Lifts the csv module's limit, which is below the length of a long text. `_RowReader` has its own."""
    previous = csv.field_size_limit(MAX_RECORD_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


class _RowReader:
    """Python's strict CSV reader, watched so that we know which lines each row was made from."""

    def __init__(self, lines: Iterable[Fragment], header: Row, name: str):
        self._lines = lines
        self._header = header
        self._name = name
        self._origin = name
        self._row_lines: list[str] = []
        self._is_at_end = False

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        reader = csv.reader(
            self._feed(), delimiter=self._header.delimiter, skipinitialspace=True, strict=True
        )
        while True:
            self._row_lines = []
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                cells = self._split_unquoted_row()
            if len(self._row_lines) > 1 and self._has_row_on_each_line():
                self._refuse("a quote that opens in this row closes in a later one")
            yield self._origin, [cell.strip() for cell in cells]

    def _feed(self) -> Iterator[str]:
        size = 0
        for line_number, line in self._lines:
            if not self._row_lines:
                self._origin, size = f"{self._name}, line {line_number}", 0
            size += len(line)
            check_record_size(size, self._origin, "row", "Look for a quote that is never closed.")
            self._row_lines.append(line)
            yield line
        self._is_at_end = True

    def _split_unquoted_row(self) -> list[str]:
        """Many TSV files quote nothing, so a cell such as `"No," she said.` is no fault in them."""
        if self._is_at_end or len(self._row_lines) > 1:
            self._refuse("a quote that opens in this row is not closed at the end of its cell")
        if not self._has_row_on_each_line():
            self._refuse("a quoted cell goes on after its closing quote")
        return self._row_lines[0].split("\t")

    def _has_row_on_each_line(self) -> bool:
        """Only tabs are rare enough in texts to tell this by."""
        n_tabs = len(self._header.cells) - 1
        return self._header.delimiter == "\t" and all(line.count("\t") == n_tabs for line in self._row_lines)

    def _refuse(self, cause: str) -> NoReturn:
        advice = _HOW_TO_QUOTE
        if self._header.delimiter == "\t":
            advice += (
                " If the file quotes nothing, take out the column with `cut`, and give that as plain text."
            )
        raise InputError(f"{self._origin}: {cause}. {advice}") from None
