"""An example's gold annotation, as the oracles in kernels/ read it.

That is an array of the system's `Gold`, with a first row for no token, and one of its `Link`. Tokens are
numbered from 1. Labels are still hashes, since the classes may change while the arrays are remembered.
"""

from collections.abc import Sequence

import numpy
from spacy.attrs import ENT_IOB, IS_SPACE, ORTH, SPACY
from spacy.strings import get_string_id
from spacy.training import Example

from ....arrays import count_true, offsets_of
from ....ops.support.checks import I64
from ...tokens.docs import IOB_OUTSIDE
from ...tokens.examples import is_plain
from ...training.alignment import frozen
from ...training.example_cache import Arrays
from .moves import Moves

# The columns that both systems' `Gold` starts with. A link of the recognizer also starts with its label.
LABEL, FIRST_LINK, N_LINKS = range(3)
# The other column of `Biluo::Gold`.
MOVE = 3
ENTITY_MOVES = "MBILUO"


def _signed(hashes: list[int]) -> numpy.ndarray:
    return numpy.array(hashes, "uint64").view(I64)


def gold_rows(labels: list[int], owners: numpy.ndarray, width: int) -> numpy.ndarray:
    """`owners` has the token that each link belongs to."""
    gold = numpy.zeros((len(labels) + 1, width), I64)
    gold[1:, LABEL] = _signed(labels)
    gold[:, N_LINKS] = numpy.bincount(owners, minlength=len(gold))
    gold[:, FIRST_LINK] = offsets_of(gold[:, N_LINKS])[:-1]
    return gold


def annotated_tokens(example: Example, moves: Moves) -> Arrays:
    """Whether the recognizer has any gold, and whether each predicted token lies over an annotated one."""
    example = frozen(example)
    has_any, x2y = numpy.array(moves.has_gold(example)), example.alignment.x2y
    is_annotated = example.reference.to_array(ENT_IOB)[x2y.data] != 0
    return has_any, count_true(is_annotated, offsets_of(x2y.lengths[: len(example)])) > 0


def gold_entities(example: Example, moves: Moves) -> Arrays:
    wrong = example.reference.spans.get(moves.neg_key) or []
    aligned_tags: Sequence[str | None]
    if not wrong and has_same_tokens(example):
        aligned_tags = entity_tags_of(example)
    else:
        example = frozen(example)
        wrong = example.get_aligned_spans_y2x(wrong, allow_overlap=True)
        aligned_tags = example.get_aligned_ents_and_ner()[1]
    tags = [tag if tag and tag != "-" else "M" for tag in aligned_tags]
    labels = {tag: tag.partition("-")[2] for tag in set(tags)}
    if wrong or any(label.startswith("!") for label in labels.values()):
        # spaCy raises its own errors for an entity that is both gold and wrong, and for such a label.
        moves.init_gold(moves.init_batch([example.predicted])[0], example)
    wrong.sort(key=lambda span: span.start)
    hashes = {tag: get_string_id(label) for tag, label in labels.items()}
    gold = gold_rows([hashes[tag] for tag in tags], numpy.array([s.start + 1 for s in wrong], I64), MOVE + 1)
    gold[1:, MOVE] = [ENTITY_MOVES.index(tag[0]) for tag in tags]
    return gold, _signed([value for span in wrong for value in (span.label, span.end)]).reshape(-1, 2)


def has_same_tokens(example: Example) -> bool:
    """If so, the gold annotation can be read without aligning the two docs."""
    if not is_plain(example) or example.reference.user_hooks:
        return False
    predicted, reference = (doc.to_array([ORTH, SPACY]) for doc in (example.predicted, example.reference))
    return len(predicted) > 0 and numpy.array_equal(predicted, reference)


def entity_tags_of(example: Example) -> list[str | None]:
    """BILUO tags, if the docs have the same tokens. Whitespace is outside, if anything is annotated."""
    iob, is_space = example.reference.to_array(ENT_IOB), example.predicted.to_array(IS_SPACE)
    is_outside = ((iob == IOB_OUTSIDE) | (is_space != 0)) & iob.any()
    tags = ["O" if outside else None for outside in is_outside.tolist()]
    for entity in example.reference.ents:
        moves = "U" if len(entity) == 1 else "B" + "I" * (len(entity) - 2) + "L"
        tags[entity.start : entity.end] = [f"{move}-{entity.label_}" for move in moves]
    return tags
