"""Lists a folder's files, and opens a file as lines of text."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import IO, NamedTuple

from .errors import InputError

STANDARD_INPUT = Path("-")
# Each is imported when it is needed, since Python can be built without the last two.
COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "xz": "lzma"}
# The most that a line or a cell may hold. spaCy takes texts of a million characters, and a record of one can
# be many times that, with its escapes and annotations.
MAX_CHARACTERS = 20_000_000

# These are hidden files, and what Office, editors, macOS and Windows leave beside a user's own.
_SKIPPED_NAMES: tuple[str, ...] = (".*", "~$*", "*~", "__macosx", "icon\r", "thumbs.db", "desktop.ini")
# These are what Spark, Dask and `cuda-ops annotate` leave beside the parts of a table.
_SKIPPED_NAMES += ("_success", "_metadata", "_common_metadata")
# "surrogateescape" turns a byte that it cannot decode into a surrogate, so that we can name the byte's line.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Text(NamedTuple):
    content: str
    origin: str  # such as "news.txt, line 3", for messages


class Record(NamedTuple):
    """A line, row or object of a file."""

    text: str | None
    origin: str
    # The text is among these, by the name of its column.
    values: dict[str, object]
    # Why a record that should have a text has none.
    fault: str | None = None


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def files_beneath(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """The files of the folder and its subfolders, in the order of their names."""
    # A link may lead back to a folder that has been listed.
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if any(fnmatchcase(path.name.lower(), pattern) for pattern in _SKIPPED_NAMES):
            continue
        if path.is_dir():
            yield from () if path.resolve() in visited else files_beneath(path, visited)
        # Opening a named pipe would wait for ever.
        elif not (path.is_fifo() or path.is_socket()):
            yield path


def open_bytes(path: Path, compression: str | None) -> AbstractContextManager[IO[bytes]]:
    if compression:
        source = sys.stdin.buffer if path == STANDARD_INPUT else path
        return import_module(COMPRESSIONS[compression]).open(source)
    return nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb")


def read_lines(file: IO[bytes], name: str, encoding: str, limit: int) -> Iterator[str]:
    """Each has its own line end. A line that is too long is refused before the rest of it is read."""
    with TextIOWrapper(file, encoding, errors="surrogateescape", newline="") as decoded:
        yield from _checked_lines(decoded, name, limit)


def _checked_lines(decoded: TextIOWrapper, name: str, limit: int) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: decoded.readline(limit + 1), ""), start=1):
        if found := _NOT_TEXT.search(line):
            nul = " If the encoding is right, remove the NUL characters." if found[0] == "\0" else ""
            raise InputError(
                f"{name}, line {number}: this is not {decoded.encoding} text. "
                "Name its encoding with --encoding: "
                'Excel saves CSV as cp1252, and "Unicode Text" as utf-16. A workbook, a PDF or an archive '
                f"must be exported or unpacked first.{nul}"
            )
        if len(line) > limit:
            raise InputError(
                f"{name}, line {number}: the line is longer than {limit:,} characters. "
                "Put each text on a line of its own."
            )
        # Files that were joined together each start with a byte-order mark, and DOS ends one with Ctrl-Z.
        yield line.lstrip("\ufeff").removesuffix("\x1a")
