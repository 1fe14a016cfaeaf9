"""All that a Doc holds, as plain data that can be compared with another's.

This module knows nothing of the generators, so any test that compares whole docs can use it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

STRING_ATTRIBUTES = ("ORTH", "NORM", "LEMMA", "TAG", "POS", "MORPH", "DEP", "ENT_TYPE", "ENT_ID", "ENT_KB_ID")
NUMBER_ATTRIBUTES = ("IDX", "SPACY", "HEAD", "SENT_START", "ENT_IOB", "IS_STOP", "IS_ALPHA", "IS_SPACE")
_COLUMNS = {*STRING_ATTRIBUTES, *NUMBER_ATTRIBUTES, *(f"{name} keys" for name in STRING_ATTRIBUTES)}
# Of an array's largest value, or of one if that is smaller: float32 sums, through a dozen layers.
ROUNDING = 2e-5


class Floats(NamedTuple):
    """A float or an array of floats, which rounding may change."""

    type_name: str
    values: np.ndarray


def snapshot(doc, ops):
    """A dict with an entry for each part of the doc. `ops` brings arrays to the host."""

    def text_of(key):
        # A doc with a vocabulary of its own may hold a key whose text only the pipeline knows.
        return doc.vocab.strings[key] if key in doc.vocab.strings else key  # noqa: SIM401

    def span_fields(span):
        offsets = span.start, span.end, span.start_char, span.end_char
        return *offsets, *map(text_of, (span.label, span.kb_id, span.id))

    parts = {name: list(map(text_of, doc.to_array(name).tolist())) for name in STRING_ATTRIBUTES}
    parts |= {name: doc.to_array(name).astype("int64").tolist() for name in NUMBER_ATTRIBUTES}
    # A text hides whether its key is zero, as that of a missing analysis is and that of the empty one is not.
    parts |= {f"{name} keys": doc.to_array(name).tolist() for name in STRING_ATTRIBUTES}
    # Retokenizing an unparsed doc leaves edges that lie outside it.
    parsed = doc if doc.has_annotation("DEP") else []
    return parts | {
        # These are stored beside the heads and the key of the morphology, and must agree with them.
        "subtrees": [(t.left_edge.i, t.right_edge.i, t.n_lefts, t.n_rights) for t in parsed],
        "features": [token.morph.to_dict() for token in doc],
        "has_morph": [token.has_morph() for token in doc],
        "ents": list(map(span_fields, doc.ents)),
        "spans": [(key, group.name, list(map(span_fields, group))) for key, group in doc.spans.items()],
        "span attrs": [_with_types(group.attrs, ops) for group in doc.spans.values()],
        "cats": _with_types(doc.cats, ops),
        "tensor": _with_types(doc.tensor, ops),
        "user data": _with_types(doc.user_data, ops),
        "sentiment": doc.sentiment,
        "has_unknown_spaces": doc.has_unknown_spaces,
    }


def _with_types(value, ops):
    """Python holds that 1 == 1.0 == True, and a user's code may not."""
    type_name = type(value).__name__
    if isinstance(value, float | np.floating):
        return Floats(type_name, np.array(value))
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        array = ops.to_numpy(value).copy()
        type_name = f"{array.dtype}{list(array.shape)}"
        return Floats(type_name, array) if array.dtype.kind == "f" else (type_name, array.tolist())
    if isinstance(value, Mapping):
        return type_name, [(_with_types(key, ops), _with_types(item, ops)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type_name, [_with_types(item, ops) for item in value]
    return type_name, value


def differences(actual, expected, rounding=ROUNDING):
    """For each part in which two snapshots differ, the first place where they do."""
    # Comparing item by item is slow, and a column's items have only one type.
    parts = [part for part in expected if part not in _COLUMNS or actual[part] != expected[part]]
    found = {part: next(_mismatches(actual[part], expected[part], rounding), None) for part in parts}
    return {part: mismatch for part, mismatch in found.items() if mismatch}


def _mismatches(actual, expected, rounding, place=""):
    if isinstance(actual, Floats) and isinstance(expected, Floats):
        if actual.type_name != expected.type_name:
            yield f"{place} is {actual.type_name}, and should be {expected.type_name}"
            return
        distance = np.abs(actual.values - expected.values).max(initial=0)
        if not distance <= rounding * np.abs(expected.values).max(initial=1):
            yield f"{place} is off by {distance:.3g}"
    elif type(actual) is type(expected) and isinstance(expected, list | tuple):
        if len(actual) != len(expected):
            yield f"{place} has {len(actual)} items, and should have {len(expected)}"
        for i, pair in enumerate(zip(actual, expected, strict=False)):
            yield from _mismatches(*pair, rounding, f"{place}[{i}]")
    elif type(actual) is not type(expected) or actual != expected:
        yield f"{place} is {actual!r}, and should be {expected!r}"
