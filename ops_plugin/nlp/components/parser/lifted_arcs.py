"""Moves the arcs that were lifted to make a parse projective back down, as spaCy's `deprojectivize` does.

The label of such an arc is its own and that of its true head, with a delimiter between them. A token stays in
its tree, so no sentence changes.
"""

import numpy
from spacy.attrs import IS_SPACE
from spacy.strings import get_string_id

from ....upstream.spacy_internals import LIFT_DELIMITER
from ...tokens.columns import Tokens


def lower_arcs(
    tokens: Tokens,
    offsets: numpy.ndarray,
    labels: numpy.ndarray,
    starts: numpy.ndarray,
    lifted: numpy.ndarray,
) -> None:
    """Changes the heads' offsets and the labels of a projective parse in place, at the `lifted` tokens."""
    sentences = (starts == 1).cumsum()
    has_lift = numpy.zeros(sentences[-1] + 1, bool)
    has_lift[sentences[lifted]] = True
    # From here on, the tokens of those sentences alone are numbered.
    kept = numpy.flatnonzero(has_lift[sentences])
    heads, names = (numpy.arange(len(kept)) + offsets[kept]).tolist(), labels[kept].tolist()
    # spaCy never looks at a space, or beneath it.
    children: dict[int, list[int]] = {}
    for child in numpy.flatnonzero((offsets[kept] != 0) & (tokens.column(IS_SPACE)[kept] == 0)).tolist():
        children.setdefault(heads[child], []).append(child)

    strings = tokens.vocab.strings
    for place, token in zip(lifted.tolist(), kept.searchsorted(lifted).tolist(), strict=True):
        own, of_head = strings[names[token]].split(LIFT_DELIMITER)
        head = _first_below(children, heads[token], token, names, get_string_id(of_head))
        labels[place] = names[token] = strings.add(own, allow_transient=False)  # type: ignore[call-arg]
        if head is not None:
            offsets[place] = head - token
            # spaCy looks for children within a head's old edges, so it finds this one under neither head.
            children[heads[token]] = [each for each in children[heads[token]] if each != token]


def _first_below(
    children: dict[int, list[int]], top: int, token: int, labels: list[int], label: int
) -> int | None:
    """The first descendant of `top` with this label, breadth first, outside the subtree of `token`."""
    queue = [child for child in children.get(top, ()) if child != token]
    for candidate in queue:
        if labels[candidate] == label:
            return candidate
        queue += children.get(candidate, ())
    return None
