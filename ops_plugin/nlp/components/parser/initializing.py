"""Counts the labels of the parser's and the recognizer's moves from arrays."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
from spacy.attrs import DEP, ENT_TYPE, HEAD
from spacy.language import Language
from spacy.training import Example

from ....upstream.spacy_internals import ArcEager, BiluoPushDown, projectivize
from ...training.corpus import read_gold
from ...training.labels import GetExamples

# For each move, by spaCy's number for it, how often it has each label.
LabelCounts = dict[int, Counter[str]]
_SHIFT, _REDUCE, _LEFT, _RIGHT, _BREAK = range(5)
# Begin, in, last and unit.
_ENTITY_MOVES = range(1, 5)


class CountedLabels:
    """Comes before spaCy's class. A custom transition system counts its labels itself."""

    __slots__ = ()
    moves: Any
    cfg: dict[str, Any]

    # spaCy checks a config's settings against these annotations, and its own method takes any labels.
    def initialize(self, get_examples: GetExamples, nlp: Language | None = None, labels: Any = None) -> None:
        if labels is None and type(self.moves) in (ArcEager, BiluoPushDown):
            labels = self._count_labels(get_examples)
        super().initialize(get_examples, nlp=nlp, labels=labels)  # type: ignore[misc]

    def _count_labels(self, get_examples: GetExamples) -> Iterator[tuple[int, Counter[str]]]:
        """A generator runs only when spaCy reads it, so the labels come from the same pass as in spaCy."""
        counts: LabelCounts = self.moves.get_actions(learn_tokens=self.cfg["learn_tokens"])
        if type(self.moves) is ArcEager:
            _count_arcs(counts, get_examples(), self.cfg["min_action_freq"])
        else:
            _count_entity_tokens(counts, get_examples())
        yield from counts.items()


def _count_entity_tokens(counts: LabelCounts, examples: Iterable[Example]) -> None:
    tokens = Counter[str]()
    for vocab, types in read_gold(examples, [ENT_TYPE]):
        tokens.update([vocab.strings[each] for each in types[types != 0].tolist()])
    for move in _ENTITY_MOVES:
        counts[move].update(tokens)


def _count_arcs(counts: LabelCounts, examples: Iterable[Example], fewest: int | None) -> None:
    # These start at zero, and the parser has them however rare they are.
    required = [(move, label) for move, labels in counts.items() for label in labels if not labels[label]]
    for (side_of_head, label), n_arcs in _projective_arcs(examples).items():
        label = "ROOT" if label.upper() == "ROOT" else label
        if side_of_head == 0:
            counts[_BREAK][label] += n_arcs
        else:
            arc_move, unlabelled_move = (_LEFT, _SHIFT) if side_of_head > 0 else (_RIGHT, _REDUCE)
            counts[arc_move][label] += n_arcs
            counts[unlabelled_move][""] += n_arcs
    if fewest is not None:
        for move, labels in counts.items():
            counts[move] = Counter({label: n for label, n in labels.items() if n >= fewest})
    for move, label in required:
        counts[move].setdefault(label, 0)


def _projective_arcs(examples: Iterable[Example]) -> Counter[tuple[int, str]]:
    """By label, and by whether the head is before the token (-1), the token itself (0) or after it (1)."""
    arcs = Counter[tuple[int, str]]()
    for vocab, columns in read_gold(examples, [HEAD, DEP]):
        offsets, label_ids = columns.T
        places = numpy.arange(len(columns))
        # A token without a label counts as its own head.
        heads = numpy.where(label_ids, places + offsets.astype("int32"), places)
        ids = label_ids.tolist()
        names = {each: vocab.strings[each] for each in set(ids)}
        lifted_heads, labels = projectivize(heads.tolist(), [names[each] for each in ids])
        arcs.update(zip(numpy.sign(lifted_heads - places).tolist(), labels, strict=True))
    return arcs
