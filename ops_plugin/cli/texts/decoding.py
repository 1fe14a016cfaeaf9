"""Turn a stream of bytes into numbered lines of text."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple, NoReturn

from ..errors import InputError
from .binary_files import refuse_known_binary
from .streams import ByteStream
from .text import check_record_size

# A longer line comes in several fragments, so that none has to be held whole.
FRAGMENT_CHARACTERS = 2**16

_FIRST_MARKER = 0xDC00
_MARKER_OR_NUL = re.compile("[\0\udc00-\udcff]")
_FOUND_NUL = (
    "found a NUL byte, as in a binary file or UTF-16 with no byte-order mark. "
    "Save the file as UTF-8 text with no NULs."
)


class Fragment(NamedTuple):
    """A line with its line end, which is always "\\n", or a part of a long line."""

    line_number: int
    content: str


def _mark_invalid_byte(error: UnicodeError) -> tuple[str, int]:
    """Stands a lone surrogate, which no valid text has, in place of a byte that cannot be decoded.

    The decoder works ahead of the reader, so an exception from it could not name the line. Python's own
    "surrogateescape" does the same, but fails on UTF-16 and UTF-32.
    """
    assert isinstance(error, UnicodeDecodeError)
    return chr(_FIRST_MARKER + error.object[error.start]), error.end


codecs.register_error(__name__, _mark_invalid_byte)


def decode(stream: ByteStream) -> Iterator[Fragment]:
    """The text, in the encoding that its byte-order mark names, or else in UTF-8."""
    encoding = json.detect_encoding(stream.head)
    # That call names a byte order only when it has guessed one from NULs, and we take no guess.
    if encoding.endswith(("-le", "-be")):
        _refuse(stream, 1, _FOUND_NUL)
    file = io.TextIOWrapper(io.BufferedReader(stream), encoding, errors=__name__)
    contents = iter(lambda: file.readline(FRAGMENT_CHARACTERS), "")

    line_number, starts_line = 1, True
    for content, following in pairwise(chain(contents, [""])):
        if fault := _MARKER_OR_NUL.search(content):
            _refuse(stream, line_number, _describe(fault[0], encoding))
        if starts_line:
            # Files that were joined together have a byte-order mark at the start of each part.
            content = content.lstrip("\ufeff")
        if not following:
            # DOS tools end a file with Ctrl-Z.
            content = content.removesuffix("\x1a")
        yield Fragment(line_number, content)
        starts_line = content.endswith("\n")
        line_number += starts_line


def whole_lines(fragments: Iterable[Fragment], name: str) -> Iterator[Fragment]:
    parts, size = [], 0
    for line_number, content in fragments:
        parts.append(content)
        size += len(content)
        check_record_size(size, f"{name}, line {line_number}", "line", "Put each text on a line of its own.")
        if content.endswith("\n"):
            yield Fragment(line_number, "".join(parts))
            parts, size = [], 0
    if parts:
        yield Fragment(line_number, "".join(parts))


def _describe(fault: str, encoding: str) -> str:
    if fault == "\0":
        return _FOUND_NUL
    byte, encoding = ord(fault) - _FIRST_MARKER, encoding.removesuffix("-sig").upper()
    return f"byte {byte:#04x} is not valid {encoding}. Save the file as UTF-8 text."


def _refuse(stream: ByteStream, line_number: int, cause: str) -> NoReturn:
    refuse_known_binary(stream.head, stream.name)
    raise InputError(f"{stream.name}, line {line_number}: {cause}")
