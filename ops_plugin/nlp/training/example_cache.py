"""Remembers the arrays that were made of an example, so that later epochs need not align it again."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

import numpy
from spacy.attrs import ORTH, SPACY
from spacy.training import Example

from ..tokens.columns import Attribute
from ..tokens.examples import is_plain

# For each component. The parser needs the most, about 64 bytes a word.
MOST_BYTES = 256 * 2**20
# What Python needs for an entry beside its arrays' data.
_ENTRY_BYTES = 512

Arrays = tuple[numpy.ndarray, ...]


def _size(arrays: Arrays) -> int:
    return _ENTRY_BYTES + sum([array.nbytes for array in arrays])


class ExampleCache:
    """Knows an example by its contents, since each epoch may bring a new object, and docs may be changed."""

    def __init__(self) -> None:
        self._known: OrderedDict[bytes, Arrays] = OrderedDict()
        self._n_bytes = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ExampleCache, ()

    def recall(
        self,
        example: Example,
        make: Callable[[Example], Arrays],
        attributes: Sequence[Attribute],
        spans_key: str | None = None,
    ) -> Arrays:
        """`make` may depend on both docs' tokens, and on these attributes and spans of the reference."""
        reference = example.reference
        if not is_plain(example) or reference.user_hooks:
            return make(example)
        spans = reference.spans.get(spans_key, ())
        key = _digest(
            [
                example.predicted.to_array([ORTH, SPACY]),
                reference.to_array([ORTH, SPACY, *attributes]),
                numpy.array([(span.start, span.end, span.label) for span in spans], "uint64"),
            ]
        )
        arrays = self._known.pop(key, None)
        if arrays is None:
            # A view would keep more alive than is counted.
            arrays = tuple([array.copy() for array in make(example)])
            self._n_bytes += _size(arrays)
        self._known[key] = arrays
        while self._n_bytes > MOST_BYTES:
            self._n_bytes -= _size(self._known.popitem(last=False)[1])
        return arrays


def _digest(arrays: Iterable[numpy.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(len(array).to_bytes(8, "little"))
        digest.update(array.tobytes())
    return digest.digest()
