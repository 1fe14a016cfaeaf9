"""Gives docs vectors of their own. A view would keep the whole batch's alive, and show other callers'."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from spacy.tokens import Doc
from thinc.util import is_cupy_array, is_xp_array, to_numpy

# Where spaCy stores `doc._.trf_data`.
_TRANSFORMER_DATA: Any = "._.", "trf_data", None, None


def copy_vectors(docs: Iterable[Doc]) -> None:
    copies: dict[int, Any] = {}
    for doc in docs:
        if is_xp_array(doc.tensor):
            doc.tensor = deepcopy(doc.tensor, copies)
        if _TRANSFORMER_DATA in doc.user_data:
            doc.user_data[_TRANSFORMER_DATA] = deepcopy(doc.user_data[_TRANSFORMER_DATA], copies)
    # A caller may read them on a stream of its own. A download waits for all the copies before it.
    if on_card := [each for each in copies.values() if is_cupy_array(each) and each.size]:
        to_numpy(on_card[-1].ravel()[:1])
