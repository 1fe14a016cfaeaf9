"""Reads a corpus once to learn its columns and its size, and again to cut it into parts for the workers."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow

from .errors import InputError
from .files import STANDARD_INPUT, Record, name_of, open_bytes
from .json_files import is_unicode
from .json_types import MOST_KEYS, Shape, as_array
from .parquet_files import read_parquet
from .reading import File, Source, list_files, naming_errors, read_records

# Records are held as Python's objects only so many at a time.
_BLOCK_ROWS, _BLOCK_CHARACTERS = 1024, 2**18
# A part's size is counted in characters. A row costs this many more, and so do this many of its bytes one.
_ROW_COST, _BYTES_FOR_A_CHARACTER = 16, 16


class Block(NamedTuple):
    """Rows that follow each other in one file."""

    source: str
    first_row: int
    kept: pyarrow.Table
    # A record that is faulty has its error here.
    texts: Sequence[str | Exception | None]

    def __reduce__(self) -> tuple[Callable[..., "Block"], tuple[object, ...]]:
        """A pickle of a slice would hold the whole of the table that it was cut from."""
        with pyarrow.ipc.new_stream(sink := pyarrow.BufferOutputStream(), self.kept.schema) as writer:
            writer.write_table(self.kept)
        return _unpickle_block, (self.source, self.first_row, sink.getvalue(), self.texts)

    def cut(self, start: int, stop: int) -> "Block":
        return Block(self.source, self.first_row + start, self.kept[start:stop], self.texts[start:stop])


def _unpickle_block(source: str, first_row: int, kept: pyarrow.Buffer, texts: Sequence[str]) -> Block:
    return Block(source, first_row, pyarrow.ipc.open_stream(kept).read_all(), texts)


class Part(NamedTuple):
    """What one worker makes one file of. `rows` are numbered across the corpus."""

    rows: range
    blocks: list[Block]

    def split(self, n_parts: int) -> list["Part"]:
        size = -(-len(self.rows) // n_parts)
        return list(_cut(self.blocks, self.rows.start, [], most_rows=size))


class Corpus:
    """Making one reads all the files, so that a fault in them shows before any work is done."""

    def __init__(self, source: Source) -> None:
        if source.path == STANDARD_INPUT or source.path.is_fifo() or source.path.is_char_device():
            raise InputError(f"{name_of(source.path)} cannot be read twice. Save it in a file first.")
        self.n_rows = self.n_characters = 0
        self._source, self._stamps = source, dict[File, tuple[int, int]]()
        self._shape, self._schema = Shape(), pyarrow.schema([])
        # The columns whose type differs between files.
        self._converted = set[str]()
        digest = hashlib.sha256()
        for file in list_files(source):
            with naming_errors(file.path):
                self._stamps[file] = _stamp(file.path)
                self._survey(file)
                digest.update(f"{self._name(file)!a} {digest_of([file.path])}\n".encode())
        if not self.n_characters:
            raise InputError(f"{source.path} holds no text.")
        self.digest = digest.hexdigest()
        self._types = {key: shape.arrow_type() for key, shape in self._shape.fields.items()}
        self._add_columns(self._table_of([]).schema, source.path)
        # Any column may be missing from one of the files.
        self.schema = pyarrow.schema([(field.name, field.type) for field in self._schema])
        if self._converted:
            # A value may not fit the common type, as a large integer does not fit a float.
            deque(self._blocks(), maxlen=0)

    def _survey(self, file: File) -> None:
        if file.format == "parquet":
            for kept, texts in _parquet_blocks(file):
                self._add_columns(kept.schema, file.path)
                self._count(texts)
            return
        first_fault, has_field = None, False
        for records in _record_blocks(file):
            self._shape.add([record.values for record in records])
            if len(self._shape.fields) > MOST_KEYS or not is_unicode("".join(self._shape.fields)):
                raise InputError(f"{file.path}: a table takes {MOST_KEYS:,} fields, named in valid Unicode.")
            self._count([record.text for record in records])
            first_fault = first_fault or next((record for record in records if record.fault), None)
            has_field = has_field or not all(record.fault for record in records)
        if first_fault and not has_field:
            raise InputError(f"{first_fault.origin}: {first_fault.fault}")

    def _count(self, texts: list[str | None]) -> None:
        self.n_rows += len(texts)
        self.n_characters += sum(map(len, filter(None, texts)))

    def _add_columns(self, schema: pyarrow.Schema, path: Path) -> None:
        known = {field.name: field.type for field in self._schema}
        self._converted |= {field.name for field in schema if known.get(field.name, field.type) != field.type}
        schemas = [_without_dictionaries(each, self._converted) for each in (self._schema, schema)]
        try:
            self._schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        except pyarrow.ArrowException as error:
            raise InputError(f"{path}: the columns do not fit in one table ({error}).") from None

    def _name(self, file: File) -> str:
        name = file.path.relative_to(self._source.path).as_posix() if file.is_in_folder else file.path.name
        return os.fsencode(name).decode(errors="backslashreplace")

    def _table_of(self, records: list[Record]) -> pyarrow.Table:
        return pyarrow.table(
            {
                key: as_array([each.values.get(key) for each in records], kind)
                for key, kind in self._types.items()
            }
        )

    def parts(self, size: int, done: Sequence[range]) -> Iterator[Part]:
        """Each has about `size` characters. Together they have the rows that are not `done`."""
        return _cut(self._blocks(), 0, done, most_characters=size)

    def _blocks(self) -> Iterator[Block]:
        for file, stamp in self._stamps.items():
            name, n_rows = self._name(file), 0
            with naming_errors(file.path):
                _check_stamp(file.path, stamp)
                for kept, texts in _parquet_blocks(file) if file.format == "parquet" else self._tables(file):
                    _check_stamp(file.path, stamp)
                    yield Block(name, n_rows, _with_schema(kept, self.schema, file.path), texts)
                    n_rows += len(texts)
                _check_stamp(file.path, stamp)

    def _tables(self, file: File) -> Iterator[tuple[pyarrow.Table, list[str | Exception | None]]]:
        for records in _record_blocks(file):
            yield self._table_of(records), [ValueError(x.fault) if x.fault else x.text for x in records]


def digest_of(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while data := file.read(2**20):
                digest.update(data)
    return digest.hexdigest()


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _check_stamp(path: Path, stamp: tuple[int, int]) -> None:
    if _stamp(path) != stamp:
        raise InputError(f"{path} has changed since the job began.")


def _parquet_blocks(file: File) -> Iterator[tuple[pyarrow.Table, list[str | None]]]:
    with open_bytes(file.path, file.compression) as opened:
        yield from read_parquet(opened, str(file.path), file.source.field)


def _record_blocks(file: File) -> Iterator[list[Record]]:
    block, n_characters = [], 0
    for record in read_records(file):
        block.append(record)
        n_characters += len(record.text or "")
        if len(block) == _BLOCK_ROWS or n_characters >= _BLOCK_CHARACTERS:
            yield block
            block, n_characters = [], 0
    if block:
        yield block


def _without_dictionaries(schema: pyarrow.Schema, names: Collection[str]) -> pyarrow.Schema:
    """Arrow finds no common type for a categorical column and a plain one."""
    return pyarrow.schema(
        field.with_type(field.type.value_type)
        if field.name in names and pyarrow.types.is_dictionary(field.type)
        else field
        for field in schema
    )


def _with_schema(table: pyarrow.Table, schema: pyarrow.Schema, path: Path) -> pyarrow.Table:
    names = set(table.column_names)
    columns = [
        _as_field(table[field.name], field, path)
        if field.name in names
        else pyarrow.nulls(len(table), field.type)
        for field in schema
    ]
    return pyarrow.table(columns, schema=schema)


def _as_field(column: pyarrow.ChunkedArray, field: pyarrow.Field, path: Path) -> pyarrow.ChunkedArray:
    """Arrow refuses any conversion that changes a value, but for a decimal's to a float, at any depth."""
    cause = "decimals would be rounded"
    if str(column.type).count("decimal") <= str(field.type).count("decimal"):
        try:
            return column.cast(field.type)
        except pyarrow.ArrowException as error:
            cause = str(error)
    raise InputError(
        f"{path}: the column {field.name!r} holds {column.type}, which does not fit the {field.type} that "
        f"the files need together ({cause}). Give it one type in all the files."
    )


def _cut(
    blocks: Iterable[Block],
    first_row: int,
    done: Sequence[range],
    most_characters: float = float("inf"),
    most_rows: float = float("inf"),
) -> Iterator[Part]:
    done_from = {rows.start: rows.stop for rows in done}
    # The part that is being filled starts at `start`. That lies ahead while rows that are done go by.
    start, row, taken, size = first_row, first_row, list[Block](), 0
    for block in blocks:
        cost = _ROW_COST + block.kept.nbytes // len(block.texts) // _BYTES_FOR_A_CHARACTER
        offset = row
        for text in block.texts:
            if row == start:
                start = done_from.get(row, start)
            row += 1
            if row <= start:
                continue
            size += cost + (len(text) if type(text) is str else 0)
            if size >= most_characters or row - start >= most_rows or row in done_from:
                yield Part(range(start, row), [*taken, block.cut(max(start - offset, 0), row - offset)])
                start, taken, size = row, [], 0
        if start < row:
            taken.append(block.cut(max(start - offset, 0), row - offset))
    if taken:
        yield Part(range(start, row), taken)
