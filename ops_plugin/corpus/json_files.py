"""Reads the records of JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator

from .errors import InputError
from .fields import DEFAULT_FIELD, choose_field, matching_names
from .files import Record


def read_json_lines(lines: Iterable[str], name: str, field: str | None) -> Iterator[Record]:
    for number, line in enumerate(lines, start=1):
        if line := line.strip():
            yield _as_record(_parse(line, name, number), field, f"{name}, line {number}")


def read_json(document: str, name: str, field: str | None) -> Iterator[Record]:
    value = _parse(document, name, 1) if document.strip() else []
    # Many exports put the array in an object, as in {"data": [...]}.
    if isinstance(value, dict) and not matching_names(list(value), field):
        arrays = [each for each in value.values() if isinstance(each, list) and _has_field(each, field)]
        value = arrays[0] if len(arrays) == 1 else value
    for number, item in enumerate(value if isinstance(value, list) else [value], start=1):
        yield _as_record(item, field, f"{name}, item {number}")


def is_unicode(text: str) -> bool:
    """JSON can spell half of a surrogate pair, as where a tweet was cut within an emoji."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _has_field(items: list[object], field: str | None) -> bool:
    return any(isinstance(item, dict) and matching_names(list(item), field) for item in items)


def _parse(document: str, name: str, first_line: int) -> object:
    try:
        return json.loads(document)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}: "
            f"{document[error.pos : error.pos + 30]!r}). Give one record on each line, or one array "
            "with --format json."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}, line {first_line}: not valid JSON ({error}).") from None


def _as_record(item: object, field: str | None, origin: str) -> Record:
    key = field or DEFAULT_FIELD
    if not isinstance(item, dict) and field is not None:
        fault = f"not a JSON object with a {field!r} field: {json.dumps(item):.40}."
        return Record(None, origin, {key: json.dumps(item)}, fault)
    values = item if isinstance(item, dict) else {key: item}
    if key not in values:
        try:
            key = choose_field(list(values), key, origin, "field", _advice_on_nesting(values))
        except InputError as error:
            return Record(None, origin, values, str(error).removeprefix(f"{origin}: "))
    text = values[key]
    if text is None or (isinstance(text, str) and is_unicode(text)):
        return Record(text, origin, values)
    fault = f"the text must be a string, not {json.dumps(text):.40}."
    if isinstance(text, str):
        fault = "the text holds half of a surrogate pair, which is not valid Unicode."
    # As JSON, the value fits in a column of strings.
    return Record(None, origin, {**values, key: json.dumps(text)}, fault)


def _advice_on_nesting(values: dict[str, object]) -> str:
    nested = next((key for key, value in values.items() if isinstance(value, list)), None)
    return f" If {nested!r} holds the records, use: jq -c '.[{json.dumps(nested)}][]'" if nested else ""
