"""Streams a Parquet file."""

from collections.abc import Iterator
from io import BufferedReader, BytesIO
from typing import IO

import pyarrow
import pyarrow.parquet

from .errors import InputError
from .fields import DEFAULT_FIELD, choose_field

_BATCH_BYTES, _BATCH_ROWS = 2**20, 1024
_STRING_TYPES = "string", "large_string", "string_view", "null"


def read_parquet(
    file: IO[bytes], name: str, field: str | None
) -> Iterator[tuple[pyarrow.Table, list[str | None]]]:
    """A few rows at a time, and their texts."""
    # The index is at the end of the file, so a pipe or an archive must be read whole.
    source = file if isinstance(file, BufferedReader) and file.seekable() else BytesIO(file.read())
    # Without these options a whole row group is read at once, and that may be the whole file.
    parquet = pyarrow.parquet.ParquetFile(source, buffer_size=_BATCH_BYTES, pre_buffer=False)
    column = choose_field(parquet.schema_arrow.names, field or DEFAULT_FIELD, name, "column")
    kind = parquet.schema_arrow.field(column).type
    if str(kind.value_type if pyarrow.types.is_dictionary(kind) else kind) not in _STRING_TYPES:
        raise InputError(f"{name}: the column {column!r} holds {kind}, not strings. Name one with --field.")
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        n_rows = min(_BATCH_ROWS, 1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
        for batch in parquet.iter_batches(n_rows, row_groups=[number], use_threads=False):
            yield pyarrow.Table.from_batches([batch]), batch.column(column).to_pylist()
