"""Makes `pickle` and `deepcopy` give the same pipeline, though spaCy's own pickles leave things out.

spaCy's objects still copy themselves, so those that a program copies together with the pipeline keep sharing
their parts with it. One more object travels in the pipeline, and completes them as it arrives.
"""

import weakref
from collections.abc import Callable
from typing import Any

from spacy.language import Language

_ATTRIBUTE = "_ops_plugin_completion"

# One of spaCy's objects, the function that completes its copy, and that function's other argument.
Omission = tuple[object, Callable[[Any, Any], None], object]


def complete_copies(nlp: Language) -> None:
    vars(nlp)[_ATTRIBUTE] = Completion(nlp)


def has_complete_copies(nlp: Language) -> bool:
    return _ATTRIBUTE in vars(nlp)


def leave_copies_to_spacy(nlp: Language) -> None:
    vars(nlp).pop(_ATTRIBUTE, None)


class Completion:
    def __init__(self, nlp: Language | None) -> None:
        # A cycle would keep a deleted pipeline's weights on the card until the next collection.
        self._nlp = None if nlp is None else weakref.ref(nlp)

    @property
    def nlp(self) -> Language | None:
        """None in a shallow copy that has outlived the pipeline."""
        return self._nlp() if self._nlp else None

    def __reduce__(self) -> tuple[type, tuple[Language | None], list[Omission]]:
        # This needs many of spaCy's private names, which a program that copies nothing should not depend on.
        from .pickling import omissions

        return Completion, (self.nlp,), omissions(self.nlp)

    def __setstate__(self, omissions: list[Omission]) -> None:
        for copy, complete, contents in omissions:
            complete(copy, contents)
