"""Read texts from JSON Lines, a JSON array, or JSON objects that are spread over lines."""

import json
import re
from collections.abc import Iterable, Iterator

from ..errors import InputError
from .decoding import Fragment, whole_lines
from .fields import DEFAULT_FIELD, choose_field
from .json_stream import JsonStream, describe_json_error
from .text import Text

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json_lines(fragments: Iterable[Fragment], name: str, field: str | None) -> Iterator[Text]:
    for line_number, line in whole_lines(fragments, name):
        if not line.strip():
            continue
        origin = f"{name}, line {line_number}"
        try:
            record = json.loads(line.strip())
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{origin}: not valid JSON ({describe_json_error(error)}). "
                'Each line must be one JSON object, such as {"text": "..."}.'
            ) from None
        yield _text_of(record, field, origin)


def read_json_array(fragments: Iterable[Fragment], name: str, field: str | None) -> Iterator[Text]:
    stream = JsonStream(fragments, name)
    # An array is often all on one line, so the line alone would not find an item.
    for number, (origin, record) in enumerate(stream.array_items(), start=1):
        yield _text_of(record, field, f"{origin}, item {number}")


def read_json_objects(fragments: Iterable[Fragment], name: str, field: str | None) -> Iterator[Text]:
    for origin, record in JsonStream(fragments, name).values():
        yield _text_of(record, field, origin)


def _text_of(record: object, field: str | None, origin: str) -> Text:
    if isinstance(record, dict):
        key = choose_field(list(record), field or DEFAULT_FIELD, origin, "field")
        content = record[key]
        if not isinstance(content, str):
            raise InputError(f"{origin}: {key!r} must be a string, not {json.dumps(content):.40}.")
    elif isinstance(record, str) and field is None:
        content = record
    else:
        raise InputError(
            f"{origin}: not a JSON object with a {field or DEFAULT_FIELD!r} field: {json.dumps(record):.40}."
        )
    if _SURROGATE.search(content):
        raise InputError(f"{origin}: the text holds half of a surrogate pair, which is not valid Unicode.")
    return Text(content, origin)
