"""Open a file or standard input as a stream of decompressed bytes."""

import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import cast

from ..errors import InputError

STANDARD_INPUT = Path("-")

# Each suffix has the bytes that such a file starts with, and the module that reads it.
_COMPRESSIONS = {
    ".gz": (rb"\x1f\x8b", "gzip"),
    ".bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bz2"),
    ".xz": (rb"\xfd7zXZ", "lzma"),
}
# This reaches the signature of a tar archive, which lies furthest in.
_HEAD_BYTES = 512


class ByteStream(io.RawIOBase):
    """A stream whose first bytes can be looked at before it is read, even if it is a pipe."""

    def __init__(self, source: io.BufferedIOBase, name: str):
        self.name = name
        self.head = source.read(_HEAD_BYTES)
        self._unread_head = io.BytesIO(self.head)
        self._source = source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self._unread_head.readinto(buffer) or self._source.readinto1(buffer)


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def format_suffix(path: Path) -> str:
    """The suffix that names the format, such as ".csv" for "News.CSV.gz"."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[ByteStream]:
    """Compression goes by the first bytes: a pipe has no name, and browsers unpack files but keep theirs."""
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            stream = ByteStream(cast(io.BufferedIOBase, file), name_of(path))
            for suffix, (signature, module_name) in _COMPRESSIONS.items():
                if re.match(signature, stream.head):
                    yield stack.enter_context(_decompressed(stream, suffix, module_name))
                    return
            with _noting_false_suffix(path):
                yield stream
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror}.") from None


@contextmanager
def _decompressed(stream: ByteStream, suffix: str, module_name: str) -> Iterator[ByteStream]:
    try:
        # Python can be built without bz2 and lzma, and other files must be read even so.
        module = import_module(module_name)
    except ImportError:
        raise InputError(
            f"{stream.name}: this Python has no {module_name} module. Unpack the file."
        ) from None
    try:
        with module.open(io.BufferedReader(stream)) as file:
            yield ByteStream(file, stream.name)
    except EOFError:
        raise InputError(
            f"{stream.name}: the {suffix} data is cut short. Copy or download it again."
        ) from None
    except (OSError, getattr(module, "LZMAError", zlib.error)) as error:
        raise InputError(
            f"{stream.name}: the {suffix} data is damaged ({error}). Copy or download it again."
        ) from None


@contextmanager
def _noting_false_suffix(path: Path) -> Iterator[None]:
    """Adds to any refusal of an uncompressed file that its name says otherwise."""
    try:
        yield
    except InputError as error:
        if path.suffix.lower() not in _COMPRESSIONS:
            raise
        raise InputError(f"{error} Despite its name, it is not a {path.suffix} file.") from None
