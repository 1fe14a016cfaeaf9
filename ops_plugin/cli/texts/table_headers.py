"""Find a table's header and delimiter in its first lines."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import multimode

from .decoding import Fragment
from .fields import names_field

_DELIMITERS = ",\t;|"
# A table of one column needs no delimiter, and its commas are part of the text.
# The csv module must be given one, so it gets ASCII's unit separator.
_NO_DELIMITER = "\x1f"
_DELIMITER_LINE = re.compile(r'"?sep=([^"\w\n ])', re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    line_number: int
    cells: list[str]
    delimiter: str
    is_prose: bool  # whether its delimiters may be punctuation, as in "Call, text, or write to us"

    @property
    def width(self) -> int:
        """How many cells there are, less the empty ones at the end."""
        return max((number for number, cell in enumerate(self.cells, start=1) if cell), default=0)


def find_header(start: Sequence[Fragment], field: str | None) -> Row | None:
    """The row that names the field, if there is one. A title can name it too, so the widest wins."""
    headers = [
        row
        for rows in _readings(start)
        for index, row in enumerate(rows)
        if any(names_field(cell, field) for cell in row.cells) and _can_be_header(row, rows[:index])
    ]
    return max(headers, key=lambda row: (row.width, len(row.cells), -row.line_number), default=None)


def likely_header(start: Sequence[Fragment]) -> Row | None:
    """The row that the table seems to start with, whatever its names, or None if every cell is empty."""
    readings = list(_readings(start))
    rows = max(map(_rows_of_table, readings), key=len) or readings[0]
    return next((row for row in rows if "".join(row.cells).strip(_DELIMITERS)), None)


def _rows_of_table(rows: Sequence[Row]) -> list[Row]:
    """The rows that are split into at least as many cells as is usual among them."""
    split = [row for row in rows if row.width > 1 and (row is rows[0] or not row.is_prose)]
    usual_width = max(multimode(row.width for row in split), default=0)
    return [row for row in split if row.width >= usual_width]


def _readings(start: Sequence[Fragment]) -> Iterator[list[Row]]:
    """The first rows, as each possible delimiter would split them."""
    # Excel takes the delimiter from a first line such as "sep=;".
    if declared := _DELIMITER_LINE.match(start[0].content):
        yield _split_rows(start[1:], declared[1])
        return
    for delimiter in _NO_DELIMITER + _DELIMITERS:
        yield _split_rows(start, delimiter)


def _split_rows(lines: Sequence[Fragment], delimiter: str) -> list[Row]:
    reader = csv.reader((line.content for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows, n_lines_read = [], 0
    for cells in reader:
        line = lines[n_lines_read]
        is_prose = f"{delimiter} " in line.content and any(len(cell.split()) > 1 for cell in cells)
        rows.append(Row(line.line_number, [cell.strip() for cell in cells], delimiter, is_prose))
        n_lines_read = reader.line_num
    return rows


def _can_be_header(row: Row, above: Sequence[Row]) -> bool:
    """Whether the rows above are a title, and not the real header of a table with "text" among its values."""
    if not any(other.width for other in above):
        return True
    if row.is_prose or any(cell.isdigit() for cell in row.cells):
        return False
    follows_empty_row = not above[-1].width
    return follows_empty_row or not any(_could_head(other, row) for other in above)


def _could_head(upper: Row, lower: Row) -> bool:
    """Whether the upper row has a name for each cell of the lower one."""
    if upper.width == 1 and " " in upper.cells[0]:
        return False  # A lone phrase is a title.
    # The first name may be missing, because pandas gives its index none.
    return upper.width >= lower.width and all(upper.cells[1 : lower.width])
