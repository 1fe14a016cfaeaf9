"""Tell which format a file has, and hand it to the reader for that."""

import logging
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path

from ..errors import InputError
from .decoding import Fragment, decode
from .doc_bins import DOC_BIN_SIGNATURE, read_doc_bin
from .json_records import read_json_array, read_json_lines, read_json_objects
from .plain import read_document, read_lines
from .streams import STANDARD_INPUT, format_suffix, name_of, open_bytes
from .tables import read_table, starts_like_table
from .text import Text

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_TABLE_SUFFIXES = {".csv", ".tsv"}
# These have a token on each line. Reading the lines as texts would give figures that mean nothing.
_TOKEN_SUFFIXES = {".conll", ".conllu", ".iob"}

# A table's header must lie within this many lines.
_START_LINES = 50
_JSON_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_JSON_STRINGS = re.compile(r'\s*\[\s*"[^"\\\n]*(\\.[^"\\\n]*)*"\s*(,\s*"|\]\s*\Z)')

_logger = logging.getLogger(__name__)


def read_file(path: Path, field: str | None, is_in_folder: bool) -> Generator[Text, None, None]:
    suffix = format_suffix(path)
    if suffix in _TOKEN_SUFFIXES:
        raise InputError(
            f"{path}: {suffix} files are not supported. `spacy convert` makes a .spacy file of one."
        )
    with open_bytes(path) as stream:
        if suffix == ".spacy" or stream.head.startswith(DOC_BIN_SIGNATURE):
            if field is not None and not is_in_folder:
                raise InputError(f"{stream.name}: a .spacy file has no fields. Leave out --field.")
            yield from read_doc_bin(stream)
        else:
            yield from _read_decoded(decode(stream), path, field, is_in_folder)


def _read_decoded(
    fragments: Iterator[Fragment], path: Path, field: str | None, is_in_folder: bool
) -> Iterable[Text]:
    name, suffix = name_of(path), format_suffix(path)
    fragments = dropwhile(lambda fragment: not fragment.content.strip(), fragments)
    start = list(islice(fragments, _START_LINES))
    fragments = chain(start, fragments)
    if not start:
        return []
    if suffix in _TABLE_SUFFIXES:
        return read_table(start, fragments, name, field)
    if suffix in _JSON_SUFFIXES or _JSON_OBJECT.match(start[0].content):
        return _read_json(start, fragments, name, field)

    is_json = _starts_like_json(start)
    is_structured = is_json or starts_like_table(start)
    # Prose can look like anything, so a file is only taken for more than its name says if the user asks.
    is_asked = field is not None and (is_structured or not is_in_folder)
    if is_asked or (is_structured and path == STANDARD_INPUT):
        return (_read_json if is_json else read_table)(start, fragments, name, field)
    if is_structured:
        _logger.warning(
            f"{name} is read as plain text, but it starts like {'JSON' if is_json else 'a table'}. "
            "If it is, pass `--field text`, or give it the format's suffix."
        )
    return read_document(fragments, name) if is_in_folder else read_lines(fragments, name)


def _starts_like_json(start: Sequence[Fragment]) -> bool:
    opening = "".join(fragment.content for fragment in start)
    return bool(_JSON_OBJECT.match(opening) or _JSON_STRINGS.match(opening))


def _read_json(
    start: Sequence[Fragment], fragments: Iterable[Fragment], name: str, field: str | None
) -> Iterator[Text]:
    first_line = start[0].content.strip()
    if first_line.startswith("["):
        return read_json_array(fragments, name, field)
    if first_line == "{":
        return read_json_objects(fragments, name, field)
    return read_json_lines(fragments, name, field)
