"""Reads the records of a file, a folder or standard input. docs/corpora.md describes the formats."""

import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, repeat, tee
from pathlib import Path
from typing import IO, NamedTuple

from .csv_files import read_table
from .errors import InputError
from .fields import DEFAULT_FIELD
from .files import (
    COMPRESSIONS,
    MAX_CHARACTERS,
    STANDARD_INPUT,
    Record,
    Text,
    files_beneath,
    name_of,
    open_bytes,
    read_lines,
)
from .json_files import read_json, read_json_lines

FORMATS = ("txt", "jsonl", "ndjson", "json", "csv", "tsv", "parquet", "spacy")
# These have a token on each line. Reading the lines as texts would give figures that mean nothing.
_TOKEN_FORMATS = ("conll", "conllu", "iob")
# A JSON array is parsed whole.
_MAX_JSON_CHARACTERS = 200_000_000
_START_OF_JSON = re.compile(r'(\[\s*)?(\{\s*"[^"]*"\s*:|[\[{]$)|\[\s*".*"\s*\]$')
_HEADER_WITH_TEXT = re.compile(r'(.*[,;|\t])?"?text"?([,;|\t]\S.*)?$', re.IGNORECASE)


class Source(NamedTuple):
    """What the user said of the input."""

    path: Path
    field: str | None = None
    format: str | None = None  # as a file's name would end, such as "csv" or "csv.gz"
    encoding: str = "utf-8"


class File(NamedTuple):
    """One of a source's files."""

    source: Source
    path: Path
    format: str
    compression: str | None

    @property
    def is_in_folder(self) -> bool:
        return self.path != self.source.path

    @property
    def is_plain(self) -> bool:
        return self.format == "txt" or self.format not in FORMATS


def list_files(source: Source) -> Iterator[File]:
    if source.format is not None and _split_ending(source.format)[0] not in FORMATS:
        raise InputError(f"--format must be one of {', '.join(FORMATS)}, not {source.format!r}.")
    is_folder = source.path != STANDARD_INPUT and os.path.isdir(source.path)
    with naming_errors(source.path):
        for path in files_beneath(source.path, set()) if is_folder else [source.path]:
            own_format, own_compression = _split_ending("".join(path.suffixes))
            format, compression = _split_ending(source.format or own_format)
            if format in _TOKEN_FORMATS:
                raise InputError(
                    f"{path}: .{format} files are not supported. `spacy convert` makes a .spacy file of one."
                )
            yield File(source, path, format, compression or own_compression)


def read_source(source: Source) -> Generator[Text, None, None]:
    """Only its texts, less the null and blank ones. A plain file in a folder is one text."""
    for file in list_files(source):
        for text, origin, _, fault in read_records(file, as_one=file.is_in_folder):
            if fault:
                raise InputError(f"{origin}: {fault}")
            if text and (file.is_plain or file.format in ("csv", "tsv")):
                text = text.strip().replace("\r\n", "\n").replace("\r", "\n")
            if text and text.strip():
                yield Text(text, origin)


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # The system, each decompressor and each codec has errors of its own, which say what is wrong.
        raise InputError(f"{name_of(path)} cannot be read: {str(error).rstrip('.')}.") from error


def _split_ending(ending: str) -> tuple[str, str | None]:
    """The format and the compression, such as "csv" and "gz" for ".CSV.gz"."""
    *_, before, last = f".{ending}".lower().split(".")
    return (before, last) if last in COMPRESSIONS else (last, None)


def read_records(file: File, as_one: bool = False) -> Iterator[Record]:
    """Plain text has a record for each line, or else is taken `as_one`. Parquet gives no values."""
    name, field = name_of(file.path), file.source.field
    if field is not None and (file.is_plain or file.format == "spacy") and not file.is_in_folder:
        raise InputError(f"{name} has no fields. Leave out --field, or name its format with --format.")
    with naming_errors(file.path), open_bytes(file.path, file.compression) as opened:
        if file.format == "parquet":
            from .parquet_files import read_parquet

            texts = (text for _, texts in read_parquet(opened, name, field) for text in texts)
            yield from (Record(text, f"{name}, row {n}", {}) for n, text in enumerate(texts, start=1))
        elif file.format == "spacy":
            yield from _numbered(_read_doc_bin(opened), f"{name}, document", field)
        else:
            yield from _read_text(file, opened, as_one)


def _read_text(file: File, opened: IO[bytes], as_one: bool) -> Iterator[Record]:
    name, (_, field, named_format, encoding), format = name_of(file.path), file.source, file.format
    limit = _MAX_JSON_CHARACTERS if format == "json" else MAX_CHARACTERS
    first, lines = _peek(read_lines(opened, name, encoding, limit))
    if format in ("csv", "tsv"):
        return read_table(lines, name, field)
    # Many files of JSON Lines are named .json.
    if format == "json" and first[:1] + first[-1:] in ("{}", '""'):
        lines, ahead = tee(lines)
        format = "jsonl" if list(islice(filter(str.strip, ahead), 1, 2)) else format
    if format in ("jsonl", "ndjson"):
        return read_json_lines(lines, name, field)
    if format == "json":
        return read_json(_whole(lines, name, limit, "Convert it with `jq -c '.[]'`."), name, field)
    if named_format is None and (_START_OF_JSON.match(first) or _HEADER_WITH_TEXT.match(first)):
        raise InputError(f"{name} starts like JSON or a table. Pass --format jsonl, json, csv or txt.")
    if as_one:
        advice = "A plain file in a folder is one text. For a text on each line, give the file itself."
        return iter([Record(_whole(lines, name, limit, advice), name, {})])
    return _numbered((line.rstrip("\r\n") for line in lines), f"{name}, line", field)


def _numbered(texts: Iterable[str], place: str, field: str | None) -> Iterator[Record]:
    for number, text in enumerate(texts, start=1):
        yield Record(text, f"{place} {number}", {field or DEFAULT_FIELD: text})


def _peek(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first line that is not blank, and all the lines."""
    for n_blank, line in enumerate(lines):
        if line.strip():
            return line.strip(), chain(repeat("\n", n_blank), [line], lines)
    return "", lines


def _whole(lines: Iterable[str], name: str, limit: int, advice: str) -> str:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        size += len(line)
        if size > limit:
            raise InputError(f"{name} is longer than {limit:,} characters. {advice}")
    return "".join(parts)


def _read_doc_bin(file: IO[bytes]) -> Iterator[str]:
    """The format keeps its strings after all of its tokens, so the file is loaded whole."""
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    return (doc.text for doc in DocBin().from_bytes(file.read()).get_docs(Vocab()))
