"""Reads the rows of a CSV or TSV file. Every value stays the string that it is."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from statistics import mode
from typing import NamedTuple

from .errors import InputError
from .fields import choose_field, matching_names
from .files import MAX_CHARACTERS, Record

# A table of one column needs no delimiter, and its commas are part of the text. The csv module must be given
# one, so it gets ASCII's unit separator.
_DELIMITERS = "\x1f,\t;|"
# Excel takes the delimiter from a first line such as "sep=;".
_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\w\n ])', re.IGNORECASE)
_HEADER_LINES = 50
_is_label = re.compile(r"[\w/-]{0,20}", re.ASCII).fullmatch
_HOW_TO_QUOTE = "Quote each cell that holds a delimiter, a quote or a line break, and double its own quotes."

_logger = logging.getLogger(__name__)


class _Row(NamedTuple):
    line: int
    cells: list[str]
    delimiter: str

    @property
    def width(self) -> int:
        """How many cells there are, less the empty ones at the end."""
        return max(number for number, cell in enumerate(self.cells, start=1) if cell.strip())


def read_table(lines: Iterator[str], name: str, field: str | None) -> Iterator[Record]:
    start, delimiters = list(islice(lines, _HEADER_LINES)), _DELIMITERS
    if start and (declared := _DECLARED_DELIMITER.match(start[0])):
        start[0], delimiters = "\n", declared[1]
    # The csv module's own limit is below the length of a long text.
    usual_limit = csv.field_size_limit(MAX_CHARACTERS)
    try:
        readings = [list(map(_stripped, _rows(start, name, each, strict=False))) for each in delimiters]
        if not all(readings):
            return
        header, column = _find_column(readings, name, field)
        body = chain(["\n"] * (header.line - 1), start[header.line - 1 :], lines)
        # A space after a delimiter is part of the value, unless the header has one too.
        is_padded = f"{header.delimiter} " in start[header.line - 1]
        yield from _records(_rows(body, name, header.delimiter, True, is_padded), column, name)
    finally:
        csv.field_size_limit(usual_limit)


def _records(rows: Iterator[_Row], column: int, name: str) -> Iterator[Record]:
    header = next(rows)
    names, first = _column_names(_stripped(header).cells), None
    unnamed = [name for name, cell in zip(names, header.cells, strict=True) if not cell.strip()]
    for row in rows:
        # Files that were joined together repeat the header.
        if row.cells == header.cells and len(names) > 1:
            continue
        # Some programs end each row with a delimiter, and some only the header. The first row shows which.
        first = first or (row if len(row.cells) >= header.width else header)
        # A cell that is cut by a bare delimiter or line break looks like one more cell, or one less.
        has_more = len(row.cells) > len(names) and row.width > len(names)
        if has_more or len(row.cells) != len(first.cells):
            is_header = has_more or len(first.cells) == len(names)
            other = (
                f"the header has {len(names)}" if is_header else f"line {first.line} has {len(first.cells)}"
            )
            raise InputError(
                f"{name}, line {row.line}: {other} cells, and this row has {len(row.cells)}. "
                f"Remove any footer. {_HOW_TO_QUOTE}"
            )
        values: dict[str, object] = dict(zip(names, row.cells, strict=False))
        for each in unnamed:
            if not values.get(each):
                values.pop(each, None)
        yield Record(row.cells[column], f"{name}, line {row.line}", values)


def _column_names(cells: list[str]) -> list[str]:
    """A column that has no name of its own is told apart by its number."""
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, start=1):
        names[cell if cell and cell not in names else f"{cell or 'column'} ({number})"] = None
    return list(names)


def _stripped(row: _Row) -> _Row:
    return row._replace(cells=[cell.strip() for cell in row.cells])


def _find_column(readings: Sequence[list[_Row]], name: str, field: str | None) -> tuple[_Row, int]:
    """The header, and the text's place in it. There is a reading of the first rows for each delimiter."""
    naming = [(row, rows) for rows in readings for row in rows if matching_names(row.cells, field)]
    naming.sort(key=lambda pair: (pair[0].line, -len(pair[0].cells)))
    headers = [row for row, rows in naming if _can_be_header(row, rows)]
    if not headers:
        # The message lists the names of the row that the table seems to start with. One split row is chance.
        rows = max(readings, key=lambda rows: max(len(rows) > 1, sum(row.width > 1 for row in rows)))
        usual_width = mode(row.width for row in rows if row.width > 1 or row is rows[-1])
        likely = next(row for row in rows if row.width >= usual_width)
        advice = f" If the header is line {naming[0][0].line}, remove the lines above it." if naming else ""
        choose_field(likely.cells, field, name, "column", advice)
        raise InputError(f"{name}: line {likely.line} cannot be told from the title.{advice}")
    header = headers[0]
    if rival := next((row for row in headers if row.width > header.width), None):
        raise InputError(
            f"{name}: line {header.line} and line {rival.line} could each be the header. "
            "Remove the lines above the true one, and give every column a name."
        )
    column = header.cells.index(choose_field(header.cells, field, name, "column"))
    rows = next(rows for row, rows in naming if row is header)
    if field is None and _looks_like_values(header, column, rows[rows.index(header) + 1 :]):
        raise InputError(
            f"{name}: line {header.line} looks like a row of values, and a table needs a header. "
            f"Add one, or pass --field {header.cells[column]} if this is it."
        )
    # No rule can tell every title from a header, so the user gets to see what was decided.
    if header.line > readings[-1][0].line:
        _logger.warning(f"{name}: line {header.line} is taken for the header, and all above it is skipped.")
    return header, column


def _looks_like_values(header: _Row, column: int, below: list[_Row]) -> bool:
    """Whether it starts with an id, or has a number or a phrase while "text" stands among other labels."""
    has_labels = all(_is_label(cell) for row in below for cell in row.cells[column : column + 1])
    pairs = (pair for row in below for pair in zip(header.cells, row.cells, strict=False))
    has_value = any(name[:1].isdigit() or not (_is_label(name) or _is_label(cell)) for name, cell in pairs)
    return header.cells[0].isdigit() or (has_labels and has_value)


def _can_be_header(row: _Row, rows: list[_Row]) -> bool:
    """The rows above must be a title, and not the real header of a table with "text" among its values."""
    index = rows.index(row)
    above, below = rows[:index], rows[index + 1 :]
    fits_its_rows = bool(below) and len(below[0].cells) == len(row.cells)
    # A header names every column but perhaps the first, where pandas writes its index.
    could_head = (other.width >= row.width and all(other.cells[1 : row.width]) for other in above)
    return not above or (fits_its_rows and not any(could_head))


def _rows(
    lines: Iterable[str], name: str, delimiter: str, strict: bool, is_padded: bool = True
) -> Iterator[_Row]:
    """The rows that are not empty."""
    lines, again = tee(lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=strict)
    while True:
        n_before, fault = reader.line_num, None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            fault = f"a quote in this row does not close at the end of its cell ({error})"
        own_lines = list(islice(again, reader.line_num - n_before))
        # Many TSV files quote nothing, so a cell such as `"No," she said.` is no fault in them.
        if strict and delimiter == "\t" and all("\t" in line for line in own_lines):
            if fault and len(own_lines) == 1 and "end of data" not in fault:
                cells, fault = own_lines[0].rstrip("\r\n").split("\t"), None
            elif len(own_lines) > 1 and {line.count("\t") for line in own_lines} == {len(cells) - 1}:
                fault = "a quote that opens in this row closes in a later one"
        if fault:
            raise InputError(f"{name}, line {n_before + 1}: {fault}. {_HOW_TO_QUOTE}")
        if any(map(str.strip, cells)):
            yield _Row(n_before + 1, cells, delimiter)
