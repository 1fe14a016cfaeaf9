"""The folder that a job writes. A part's name says which rows it has, so the folder is all its state."""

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
# Readers of a folder of Parquet skip names that start with a dot or an underscore.
_SETTINGS, _LOCK, _SUCCESS = "_job.json", ".lock", "_SUCCESS"
_PART = re.compile(r"part-(\d{12})-(\d{12})\.parquet")
_DRAFT = re.compile(r"\.draft-.*")


def write_draft(table: pyarrow.Table, folder: Path, rows: range) -> Path:
    """Only the process that has the lock publishes a draft, so a worker that outlives it does no harm."""
    path = folder / f".draft-{rows.start}-{os.getpid()}"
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
    is_ours = (folder / _SETTINGS).exists()
    for name in sorted(os.listdir(folder)):
        if not name.startswith(".") and not (
            is_ours and (name in (_SETTINGS, _SUCCESS) or _PART.match(name))
        ):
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
        self.folder = folder
        parts = filter(None, map(_PART.fullmatch, sorted(os.listdir(folder))))
        # The rows that earlier runs have finished.
        self.done = [range(int(part[1]), int(part[2])) for part in parts]

    def _path(self, rows: range) -> Path:
        return self.folder / f"part-{rows.start:012}-{rows.stop:012}.parquet"

    def claim(self, settings: dict[str, object]) -> None:
        """Makes sure that all the parts come from the same settings."""
        path, settings = self.folder / _SETTINGS, {"version of the job's format": FORMAT, **settings}
        if self.done:
            try:
                earlier = json.loads(path.read_bytes())
            except ValueError:
                raise InputError(f"{path} is damaged. Name a new folder.") from None
            if other := next((key for key in settings if earlier.get(key) != settings[key]), None):
                raise InputError(
                    f"{self.folder} was made with another {other}. "
                    "Run the command that began it, or name a new folder."
                )
        else:
            with (draft := self.folder / ".draft-settings").open("w", encoding="utf8") as file:
                print(json.dumps(settings, indent=2), file=file, flush=True)
                os.fsync(file.fileno())
            draft.replace(path)
        (self.folder / _SUCCESS).unlink(missing_ok=True)

    def count_errors(self, column: str) -> int:
        """In the parts of earlier runs, which this also checks."""
        n_errors, end = 0, 0
        for rows in self.done:
            try:
                errors = pyarrow.parquet.read_table(self._path(rows), columns=[column])[column]
            except (pyarrow.ArrowException, OSError):
                errors = None
            if errors is None or len(errors) != len(rows) or rows.start < end:
                raise InputError(f"{self._path(rows)} is damaged. Delete it, and the job makes it again.")
            n_errors, end = n_errors + len(errors) - errors.null_count, rows.stop
        return n_errors

    def publish(self, draft: Path, rows: range) -> None:
        draft.replace(self._path(rows))

    def mark_finished(self) -> None:
        (self.folder / _SUCCESS).touch()
