"""What spaCy's alignment gives for an example whose two docs have the same tokens, without aligning them."""

from typing import NamedTuple

import numpy
from spacy.attrs import DEP, ENT_IOB, HEAD, IS_SPACE, ORTH, SENT_START, SPACY
from spacy.tokens import Doc
from spacy.training import Example

from ...ops.support.checks import I64
from ..spacy_internals import has_own_alignment, projectivize

# The value of ENT_IOB for a token that is known to be in no entity.
_OUTSIDE = 2


class Parse(NamedTuple):
    """Each has an entry for each predicted token, which is None where nothing is known."""

    heads: list[int | None]
    labels: list[str | None]
    sentence_starts: list[bool | None]


def has_same_tokens(example: Example) -> bool:
    if type(example) is not Example or has_own_alignment(example) or example.reference.user_hooks:
        return False
    predicted, reference = (doc.to_array([ORTH, SPACY]) for doc in (example.predicted, example.reference))
    return len(predicted) > 0 and numpy.array_equal(predicted, reference)


def parse_of(reference: Doc) -> Parse:
    """The tree is made projective. A token with no label is its own head, and is never lifted."""
    offsets, label_ids, marks = reference.to_array([HEAD, DEP, SENT_START]).T
    names = {label: reference.vocab.strings[label] for label in set(label_ids.tolist())}
    heads = numpy.arange(len(reference)) + offsets.astype(I64) * (label_ids != 0)
    heads, labels = projectivize(heads.tolist(), [names[label] for label in label_ids.tolist()])
    if not reference.has_annotation("SENT_START"):
        return Parse(heads, labels, [None] * len(reference))
    return Parse(heads, labels, [True, *(marks[1:] == 1).tolist()])


def entity_tags_of(example: Example) -> list[str | None]:
    """BILUO tags. Whitespace counts as outside, if anything at all is annotated."""
    iob, is_space = example.reference.to_array(ENT_IOB), example.predicted.to_array(IS_SPACE)
    is_outside = ((iob == _OUTSIDE) | (is_space != 0)) & iob.any()
    tags = ["O" if outside else None for outside in is_outside.tolist()]
    for entity in example.reference.ents:
        moves = "U" if len(entity) == 1 else "B" + "I" * (len(entity) - 2) + "L"
        tags[entity.start : entity.end] = [f"{move}-{entity.label_}" for move in moves]
    return tags
