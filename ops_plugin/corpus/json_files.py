"""Reads texts from JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator

from .errors import InputError
from .fields import DEFAULT_FIELD, choose_field
from .files import Text

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json_lines(lines: Iterable[str], name: str, field: str | None) -> Iterator[Text]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            yield _text_of(_parse(line.strip(), name, number), field, f"{name}, line {number}")


def read_json(document: str, name: str, field: str | None) -> Iterator[Text]:
    value = _parse(document, name, 1) if document.strip() else []
    for number, record in enumerate(value if isinstance(value, list) else [value], start=1):
        yield _text_of(record, field, f"{name}, item {number}")


def _parse(document: str, name: str, first_line: int) -> object:
    try:
        return json.loads(document)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}: "
            f"{document[error.pos : error.pos + 30]!r}). Give one array, or one record on each line."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}, line {first_line}: not valid JSON ({error}).") from None


def _text_of(record: object, field: str | None, origin: str) -> Text:
    content = record
    if isinstance(record, dict):
        nested = next((key for key, value in record.items() if isinstance(value, list)), None)
        advice = f" If {nested!r} holds the records, take them out with jq." if nested else ""
        content = record[choose_field(list(record), field or DEFAULT_FIELD, origin, "field", advice)]
    elif field is not None:
        raise InputError(f"{origin}: not a JSON object with a {field!r} field: {json.dumps(record):.40}.")
    if not isinstance(content, str | None):
        raise InputError(f"{origin}: the text must be a string, not {json.dumps(content):.40}.")
    if content and _SURROGATE.search(content):
        raise InputError(f"{origin}: the text holds half of a surrogate pair, which is not valid Unicode.")
    return Text(content or "", origin)
