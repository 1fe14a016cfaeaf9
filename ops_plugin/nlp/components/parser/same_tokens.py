"""What spaCy's alignment gives for an example whose two docs have the same tokens, without aligning them."""

import numpy
from spacy.attrs import ENT_IOB, IS_SPACE, ORTH, SPACY
from spacy.training import Example

from ....upstream.spacy_internals import has_own_alignment

# The value of ENT_IOB for a token that is known to be in no entity.
_OUTSIDE = 2


def has_same_tokens(example: Example) -> bool:
    if type(example) is not Example or has_own_alignment(example) or example.reference.user_hooks:
        return False
    predicted, reference = (doc.to_array([ORTH, SPACY]) for doc in (example.predicted, example.reference))
    return len(predicted) > 0 and numpy.array_equal(predicted, reference)


def entity_tags_of(example: Example) -> list[str | None]:
    """BILUO tags. Whitespace counts as outside, if anything at all is annotated."""
    iob, is_space = example.reference.to_array(ENT_IOB), example.predicted.to_array(IS_SPACE)
    is_outside = ((iob == _OUTSIDE) | (is_space != 0)) & iob.any()
    tags = ["O" if outside else None for outside in is_outside.tolist()]
    for entity in example.reference.ents:
        moves = "U" if len(entity) == 1 else "B" + "I" * (len(entity) - 2) + "L"
        tags[entity.start : entity.end] = [f"{move}-{entity.label_}" for move in moves]
    return tags
