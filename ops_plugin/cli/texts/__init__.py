"""Read a user's texts from plain text, JSON Lines or a .spacy file."""

import codecs
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError

DEFAULT_MAX_WORDS = 200_000

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# str.splitlines also splits at characters such as U+2028, which a JSON string may hold.
_LINE_END = re.compile(r"\r\n|\r|\n")
_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
# Text files whose lines are not texts. Reading them as such would give figures that mean nothing.
_TABLE_SUFFIXES = {".csv", ".tsv", ".conll", ".conllu", ".iob"}
_FORMATS = "plain text with a text per line, JSON Lines with a 'text' field, or a .spacy file"


@dataclass(frozen=True)
class Text:
    content: str
    origin: str  # such as "news.txt, line 3", for messages


@dataclass(frozen=True)
class Reading:
    texts: list[Text]
    is_cut: bool  # whether more texts were left unread


def read_texts(source: Path, field: str | None = None, max_words: int = DEFAULT_MAX_WORDS) -> Reading:
    """The source's texts, less the blank ones, until there are `max_words` words."""
    texts, n_words = _read_file(source, field or "text"), 0
    for count, text in enumerate(texts):
        if n_words >= max_words:
            return Reading(texts[:count], is_cut=True)
        n_words += len(text.content.split())
    return Reading(texts, is_cut=False)


def _read_file(path: Path, field: str) -> list[Text]:
    """The file's texts, less the blank ones."""
    suffix = path.suffix.lower()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give one file: {_FORMATS}.")
    if suffix in _TABLE_SUFFIXES:
        raise InputError(f"{path}: {suffix} files are not supported. Give {_FORMATS}.")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None

    if suffix == ".spacy":
        texts = _read_doc_bin(data, path)
    else:
        texts = _read_lines(data, path)
        if suffix in _JSON_SUFFIXES or (texts and _looks_like_json(texts[0].content)):
            texts = [_read_record(line, field) for line in texts]
    texts = [text for text in texts if text.content.strip()]
    if not texts:
        raise InputError(f"{path} holds no text.")
    return texts


def check_lengths(texts: Iterable[Text], max_length: int) -> None:
    for text in texts:
        if len(text.content) > max_length:
            raise InputError(
                f"{text.origin}: the text has {len(text.content):,} characters, and the pipeline takes at "
                f"most {max_length:,} (nlp.max_length). Split it into shorter texts."
            )


def _read_lines(data: bytes, path: Path) -> list[Text]:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8")
    try:
        content = data.decode(encoding)
    except UnicodeDecodeError as error:
        number = len(_LINE_END.split(data[: error.start].decode(encoding)))
        raise InputError(
            f"{path}, line {number}: byte {data[error.start]:#04x} is not valid {encoding.upper()}. "
            "Save the file as UTF-8 text."
        ) from None

    lines = []
    # DOS tools end a file with Ctrl-Z.
    for number, line in enumerate(_LINE_END.split(content.removesuffix("\x1a")), start=1):
        origin = f"{path}, line {number}"
        if "\0" in line:
            raise InputError(
                f"{origin}: found a NUL byte, as in a binary file or UTF-16 with no byte-order mark. "
                "Save the file as UTF-8 text with no NULs."
            )
        # Files that were joined together have a byte-order mark at the start of each part.
        if stripped := line.lstrip("\ufeff").strip():
            lines.append(Text(stripped, origin))
    return lines


def _looks_like_json(line: str) -> bool:
    return re.match(r'(\[\s*)?\{\s*"[^"]*"\s*:', line) is not None


def _read_record(line: Text, field: str) -> Text:
    expected = 'Each line must be one JSON object, such as {"text": "..."}.'
    if line.content.startswith("["):
        raise InputError(f"{line.origin}: found a JSON array. {expected} `jq -c '.[]'` converts the file.")
    try:
        record = json.loads(line.content)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg}, column {error.colno})"
        raise InputError(f"{line.origin}: {cause}. {expected}") from None
    if not isinstance(record, dict):
        raise InputError(f"{line.origin}: not a JSON object. {expected}")
    if field not in record:
        fields = ", ".join(map(repr, record)) or "none"
        raise InputError(f"{line.origin}: no {field!r} field (fields found: {fields}).")
    content = record[field]
    if not isinstance(content, str):
        raise InputError(f"{line.origin}: {field!r} must be a string, not {json.dumps(content):.40}.")
    if re.search("[\ud800-\udfff]", content):
        raise InputError(
            f"{line.origin}: {field!r} holds half of a surrogate pair, which is not valid Unicode."
        )
    return Text(content, line.origin)


def _read_doc_bin(data: bytes, path: Path) -> list[Text]:
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    try:
        docs = DocBin().from_bytes(data).get_docs(Vocab())
        return [Text(doc.text, f"{path}, document {number}") for number, doc in enumerate(docs, start=1)]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not a .spacy file (a saved DocBin).") from None
