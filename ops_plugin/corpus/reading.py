"""Reads the texts of a file, a folder or standard input. docs/input-files.md describes the formats."""

import os
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import IO, NamedTuple

from .csv_files import read_table
from .errors import InputError
from .files import (
    COMPRESSIONS,
    MAX_CHARACTERS,
    STANDARD_INPUT,
    Text,
    files_beneath,
    name_of,
    open_bytes,
    read_lines,
)
from .json_files import read_json, read_json_lines

FORMATS = ("txt", "jsonl", "ndjson", "json", "csv", "tsv", "spacy")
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


def read_source(source: Source) -> Generator[Text, None, None]:
    """Its texts, less the blank ones."""
    if source.format is not None and _split_ending(source.format)[0] not in FORMATS:
        raise InputError(f"--format must be one of {', '.join(FORMATS)}, not {source.format!r}.")
    path = source.path
    is_folder = path != STANDARD_INPUT and os.path.isdir(path)
    try:
        for path in files_beneath(source.path, set()) if is_folder else [source.path]:
            yield from (text for text in _read_file(path, source, is_folder) if text.content.strip())
    except InputError:
        raise
    except Exception as error:
        # The system, each decompressor and each codec has errors of its own, which say what is wrong.
        raise InputError(f"{name_of(path)} cannot be read: {error}.") from error


def _split_ending(ending: str) -> tuple[str, str | None]:
    """The format and the compression, such as "csv" and "gz" for ".CSV.gz"."""
    *_, before, last = f".{ending}".lower().split(".")
    return (before, last) if last in COMPRESSIONS else (last, None)


def _read_file(path: Path, source: Source, is_in_folder: bool) -> Iterator[Text]:
    name, field = name_of(path), source.field
    own_format, own_compression = _split_ending("".join(path.suffixes))
    format, compression = _split_ending(source.format or own_format)
    if format in _TOKEN_FORMATS:
        raise InputError(
            f"{name}: .{format} files are not supported. `spacy convert` makes a .spacy file of one."
        )
    has_fields = format in FORMATS and format not in ("txt", "spacy")
    if field is not None and not has_fields and not is_in_folder:
        raise InputError(f"{name} has no fields. Leave out --field, or name its format with --format.")
    limit = _MAX_JSON_CHARACTERS if format == "json" else MAX_CHARACTERS
    with open_bytes(path, compression or own_compression) as file:
        if format == "spacy":
            yield from _read_doc_bin(file, name)
            return
        first, lines = _peek(read_lines(file, name, source.encoding, limit))
        if format in ("csv", "tsv"):
            yield from read_table(lines, name, field)
        # Many files of JSON Lines are named .json.
        elif format in ("jsonl", "ndjson") or (format == "json" and first[:1] + first[-1:] in ("{}", '""')):
            yield from read_json_lines(lines, name, field)
        elif format == "json":
            yield from read_json(_whole(lines, name, limit, "Convert it with `jq -c '.[]'`."), name, field)
        elif source.format is None and (_START_OF_JSON.match(first) or _HEADER_WITH_TEXT.match(first)):
            raise InputError(f"{name} starts like JSON or a table. Pass --format jsonl, json, csv or txt.")
        elif is_in_folder:
            advice = "A plain file in a folder is one text. For a text on each line, give the file itself."
            yield Text(_whole(lines, name, limit, advice).strip(), name)
        else:
            yield from (Text(line.strip(), f"{name}, line {n}") for n, line in enumerate(lines, start=1))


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


def _read_doc_bin(file: IO[bytes], name: str) -> Iterator[Text]:
    """The format keeps its strings after all of its tokens, so the file is loaded whole."""
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    for number, doc in enumerate(DocBin().from_bytes(file.read()).get_docs(Vocab()), start=1):
        yield Text(doc.text, f"{name}, document {number}")
