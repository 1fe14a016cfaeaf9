"""The folder that a job writes, whose parts are all its state.

A part's name says which rows it has, and its metadata has the settings that it was made with.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow
import pyarrow.parquet
from filelock import FileLock, Timeout

from .errors import InputError

# It changes when a later release could not finish a job that this one began.
FORMAT = 1
_SETTINGS_KEY = b"ops_plugin.job"
# Readers of a folder of Parquet skip these two, since they are empty and start with a dot or an underscore.
_LOCK, _SUCCESS = ".lock", "_SUCCESS"
_PART = re.compile(r"part-(\d{12})-(\d{12})\.parquet")
_DRAFT = re.compile(r"\.draft-.*")


def write_draft(table: pyarrow.Table, folder: Path, rows: range, settings: str) -> Path:
    """Only the process that has the lock publishes a draft, so a worker that outlives it does no harm."""
    path = folder / f".draft-{rows.start}-{os.getpid()}"
    table = table.replace_schema_metadata({**table.schema.metadata, _SETTINGS_KEY: settings})
    # Readers skip rows by a column's least and greatest value, which are of no use for a list of tokens.
    flat = [field.name for field in table.schema if not pyarrow.types.is_nested(field.type)]
    with path.open("wb") as file:
        pyarrow.parquet.write_table(table, file, compression="zstd", write_statistics=flat)
        file.flush()
        os.fsync(file.fileno())
    return path


@contextmanager
def opened(folder: Path) -> Iterator["Output"]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and the output must be a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in sorted(os.listdir(folder)):
        if not (name.startswith(".") or name == _SUCCESS or _PART.fullmatch(name)):
            raise InputError(f"{folder} holds other work, such as {name}. Name a new or empty folder.")
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another job is writing to {folder}.") from None
    with lock:
        _remove_drafts(folder)
        try:
            yield Output(folder)
        finally:
            _remove_drafts(folder)


def _remove_drafts(folder: Path) -> None:
    for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
        (folder / name).unlink()


class Output:
    def __init__(self, folder: Path) -> None:
        self.folder, self.settings = folder, ""
        parts = filter(None, map(_PART.fullmatch, sorted(os.listdir(folder))))
        # The rows that earlier runs have finished.
        self.done = [range(int(part[1]), int(part[2])) for part in parts]

    def _path(self, rows: range) -> Path:
        return self.folder / f"part-{rows.start:012}-{rows.stop:012}.parquet"

    def claim(self, settings: dict[str, object], error_column: str) -> int:
        """Makes sure that the earlier parts are whole and have these settings. Gives their rows' errors."""
        settings = {"version of the job's format": FORMAT, **settings}
        self.settings = json.dumps(settings)
        n_errors, end = 0, 0
        for rows in self.done:
            try:
                errors = self._read_errors(rows, settings, error_column)
            except (pyarrow.ArrowException, OSError):
                errors = None
            if errors is None or len(errors) != len(rows) or rows.start < end:
                raise InputError(f"{self._path(rows)} is damaged. Delete it, and the job makes it again.")
            n_errors, end = n_errors + len(errors) - errors.null_count, rows.stop
        (self.folder / _SUCCESS).unlink(missing_ok=True)
        return n_errors

    def _read_errors(self, rows: range, settings: dict[str, object], column: str) -> pyarrow.ChunkedArray:
        with pyarrow.parquet.ParquetFile(self._path(rows)) as part:
            earlier = json.loads((part.schema_arrow.metadata or {}).get(_SETTINGS_KEY, "{}"))
            if other := next((key for key in settings if earlier.get(key) != settings[key]), None):
                raise InputError(
                    f"{self.folder} was made with another {other}. "
                    "Run the command that began it, or name a new folder."
                )
            return part.read([column])[column]

    def publish(self, draft: Path, rows: range) -> None:
        draft.replace(self._path(rows))

    def mark_finished(self) -> None:
        (self.folder / _SUCCESS).touch()
