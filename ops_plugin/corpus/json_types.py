"""Finds the Arrow type that holds a field's values unchanged, over all the records of a corpus.

Arrow's own inference sees one batch at a time, and turns `true` into 1.0 beside a float.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from types import NoneType

import pyarrow

from .json_files import is_unicode

_SCALARS: dict[type, pyarrow.DataType] = {
    str: pyarrow.string(),
    bool: pyarrow.bool_(),
    int: pyarrow.int64(),
    float: pyarrow.float64(),
}
# An object with more keys than this is a mapping, and a struct would have a field for each key in each row.
MOST_KEYS = 1000
# Readers of Parquet refuse a type that is nested much deeper.
_MOST_LEVELS = 16


class Shape:
    """What the values at one place in the records have been."""

    def __init__(self, level: int = 0) -> None:
        self._kinds, self._largest_integer, self._level = set[type](), 0, level
        self._is_irregular = level > _MOST_LEVELS
        self._items: Shape | None = None
        self.fields: dict[str, Shape] = {}

    def add(self, values: Sequence[object]) -> None:
        if self._is_irregular:
            return
        kinds = set(map(type, values)) - {NoneType}
        self._kinds |= kinds
        if int in kinds:
            self._largest_integer = max(self._largest_integer, *(abs(x) for x in values if type(x) is int))
        if str in kinds and not is_unicode("".join(x for x in values if type(x) is str)):
            self._is_irregular = True
        if list in kinds:
            self._items = self._items or Shape(self._level + 1)
            self._items.add(list(chain.from_iterable(x for x in values if type(x) is list)))
        if dict in kinds:
            self._add_objects([x for x in values if type(x) is dict])

    def _add_objects(self, objects: list[dict[str, object]]) -> None:
        by_key = defaultdict(list)
        for each in objects:
            for key, value in each.items():
                by_key[key].append(value)
        for key, values in by_key.items():
            self.fields.setdefault(key, Shape(self._level + 1)).add(values)
        self._is_irregular |= len(self.fields) > MOST_KEYS or not is_unicode("".join(by_key))

    def arrow_type(self) -> pyarrow.DataType | None:
        """None if no type holds all the values."""
        if self._kinds == {int, float} and self._largest_integer <= 2**53:
            return None if self._is_irregular else pyarrow.float64()
        if self._is_irregular or len(self._kinds) > 1 or self._largest_integer >= 2**63:
            return None
        if self._items:
            item = self._items.arrow_type()
            return None if item is None else pyarrow.list_(item)
        if dict in self._kinds:
            types = {key: shape.arrow_type() for key, shape in self.fields.items()}
            # Parquet has no struct without fields.
            return pyarrow.struct(types) if types and None not in types.values() else None
        return next(map(_SCALARS.get, self._kinds), pyarrow.null())


def as_array(values: list[object], kind: pyarrow.DataType | None) -> pyarrow.Array:
    """Values that no type holds become JSON."""
    if kind is None:
        return pyarrow.array([None if x is None else json.dumps(x) for x in values], pyarrow.string())
    return pyarrow.array(values, kind)
