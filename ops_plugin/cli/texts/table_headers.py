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


@dataclass(frozen=True)
class _Place:
    """A row that names the field, among the rows that are not empty when split by the same delimiter."""

    row: Row
    above: Sequence[Row]
    below: Sequence[Row]


def possible_headers(start: Sequence[Fragment], field: str | None) -> list[Row]:
    """The first row that names the field and can be a header, and a second if the file leaves it open."""
    places = sorted(
        filter(_can_be_header, _places_that_name(start, field)),
        key=lambda place: (place.row.line_number, -place.row.width, -len(place.row.cells)),
    )
    if not places:
        return []
    first = places[0]
    rival = next((place for place in places if _starts_wider_table(place, first.row)), None)
    if rival is None:
        return [first.row]
    is_title = first.row.width == 1 and rival.above[-1].line_number == first.row.line_number
    return [rival.row] if is_title else [first.row, rival.row]


def first_mention(start: Sequence[Fragment], field: str | None) -> int | None:
    """The first line with a cell that names the field, whether or not it can be a header."""
    return min((place.row.line_number for place in _places_that_name(start, field)), default=None)


def likely_header(start: Sequence[Fragment]) -> Row | None:
    """The row that the table seems to start with, whatever its names, or None if every cell is empty."""
    readings = list(_readings(start))
    rows = max(map(_rows_of_table, readings), key=len) or readings[0]
    return next((row for row in rows if "".join(row.cells).strip(_DELIMITERS)), None)


def _rows_of_table(rows: Sequence[Row]) -> list[Row]:
    """The rows that are split into at least as many cells as is usual among them."""
    split = [row for row in rows if row.width > 1 and (row is rows[0] or not row.is_prose)]
    usual_width = _usual_width(split)
    return [row for row in split if row.width >= usual_width]


def _usual_width(rows: Sequence[Row]) -> int:
    return max(multimode(row.width for row in rows), default=0)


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


def _places_that_name(start: Sequence[Fragment], field: str | None) -> Iterator[_Place]:
    for reading in _readings(start):
        rows = [row for row in reading if row.width]
        for index, row in enumerate(rows):
            if any(names_field(cell, field) for cell in row.cells):
                yield _Place(row, rows[:index], rows[index + 1 :])


def _starts_wider_table(place: _Place, earlier: Row) -> bool:
    row = place.row
    return (
        row.line_number > earlier.line_number
        and (row.delimiter == earlier.delimiter or earlier.width == 1)
        and row.width >= _usual_width(place.below) > earlier.width
    )


def _can_be_header(place: _Place) -> bool:
    """Whether the rows above are a title, and not the real header of a table with "text" among its values."""
    row = place.row
    if not place.above:
        return True
    if any(cell.isdigit() for cell in row.cells):
        return False
    if _heads_numbers(place):
        return True
    fits_its_rows = not place.below or len(row.cells) == len(place.below[0].cells)
    return fits_its_rows and not row.is_prose and not any(_could_head(other, row) for other in place.above)


def _heads_numbers(place: _Place) -> bool:
    """Whether a column of whole numbers starts right below the row, and has its name there."""
    return bool(place.below) and any(
        name
        and all(_has_number(row, column) for row in place.below)
        and not any(_has_number(row, column) for row in place.above)
        for column, name in enumerate(place.row.cells)
    )


def _has_number(row: Row, column: int) -> bool:
    return column < len(row.cells) and row.cells[column].isdigit()


def _could_head(upper: Row, lower: Row) -> bool:
    """Whether the upper row has a name for each cell of the lower one."""
    if upper.width == 1 and " " in upper.cells[0]:
        return False  # A lone phrase is a title.
    # The first name may be missing, because pandas gives its index none.
    return upper.width >= lower.width and all(upper.cells[1 : lower.width])
