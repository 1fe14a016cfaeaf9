"""The classes of a transition system, as arrays. Reading their names costs as much as parsing a sentence."""

from functools import cached_property
from typing import Any

import numpy
from spacy.strings import StringStore, get_string_id

from ....ops.support.checks import I32, I64

# spaCy ships no type stub for its TransitionSystem.
Moves = Any


class Classes:
    """`letters` are the first letters of the moves' names, in the order of the kernel's `Move`."""

    def __init__(self, moves: Moves, letters: str, strings: StringStore) -> None:
        # spaCy makes a new dict when it sets the classes afresh, and otherwise only adds to them.
        self._labels_by_move, self._count = moves.labels, moves.n_moves
        _revive_labels(moves, strings)
        self.names: list[str] = [moves.get_class_name(i) for i in range(moves.n_moves)]
        self.labels = [name.partition("-")[2] for name in self.names]
        self.moves = numpy.array([letters.index(name[0]) for name in self.names], I32)
        self.label_ids = numpy.array(list(map(get_string_id, self.labels)), "uint64")

    @cached_property
    def label_numbers(self) -> dict[int, int]:
        """The number by which the kernels know each label, by its hash as an int64."""
        raise NotImplementedError

    @cached_property
    def actions(self) -> numpy.ndarray:
        labels = [self.label_numbers[label] for label in self.label_ids.view(I64).tolist()]
        return numpy.array([self.moves, labels], I32).T

    def are_those_of(self, moves: Moves) -> bool:
        return moves.labels is self._labels_by_move and moves.n_moves == self._count


def _revive_labels(moves: Moves, strings: StringStore) -> None:
    """A label that was first met inside a memory zone lost its string with the zone, but not its class."""
    for labels in moves.labels.values():
        for label in labels:
            if isinstance(label, str):
                strings.add(label)
