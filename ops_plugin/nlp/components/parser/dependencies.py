"""The dependency parser."""

from collections.abc import Sequence
from functools import cached_property

import numpy
import spacy.pipeline
from spacy.attrs import DEP, HEAD, SENT_START
from spacy.errors import Errors
from spacy.strings import get_string_id
from spacy.tokens import Doc
from spacy.training import Example

from ....fusion.batch import lengths_of
from ....ops.fused.decode import ARC_EAGER
from ....ops.fused.exploring import Learned
from ....ops.fused.oracle import Lessons
from ....ops.support.checks import I64
from ....ops.support.sequences import offsets_of
from ....upstream.spacy_internals import LIFT_DELIMITER, deprojectivize
from ...runner.padded_docs import Collector, PaddedDocs
from ...tokens.columns import forget_columns, write_columns
from ...training.memo import Arrays
from . import gold_trees, golds
from .classes import Classes
from .initializing import CountedLabels
from .training import Training

_ROOT = get_string_id("ROOT")
_MOVES = "SDLRB"
_LEFT, _RIGHT = map(_MOVES.index, "LR")
# The kernels know the first two labels by number. spaCy trains the third in place of one that has no class.
_FIXED_LABELS = "", "subtok", "dep"
_BACKOFF = _FIXED_LABELS.index("dep")


class _ArcClasses(Classes):
    @cached_property
    def label_numbers(self) -> dict[int, int]:
        labels = dict.fromkeys([*_FIXED_LABELS, *self.labels])
        hashes = numpy.array(list(map(get_string_id, labels)), "uint64").view(I64)
        return {label: number for number, label in enumerate(hashes.tolist())}

    @cached_property
    def arc_numbers(self) -> dict[tuple[int, int], int]:
        """The label's number for each move and label that have a class."""
        classes = zip(self.moves.tolist(), self.label_ids.view(I64).tolist(), strict=True)
        return {(move, label): self.label_numbers[label] for move, label in classes}

    @cached_property
    def is_lifted(self) -> numpy.ndarray:
        """Whether the arc was moved up the tree to make it projective, and has to be moved back."""
        return numpy.array([LIFT_DELIMITER in label for label in self.labels])


class DependencyParser(CountedLabels, Training[_ArcClasses], spacy.pipeline.DependencyParser):
    _system, _move_letters, _feature_counts, _classes_type = ARC_EAGER, _MOVES, (8, 13), _ArcClasses
    _writes = _preset_attributes = DEP, HEAD, SENT_START

    def _encode(self, classes: _ArcClasses, presets: numpy.ndarray) -> numpy.ndarray:
        _, _, sentence_starts = presets.T
        return sentence_starts.view(I64)

    def _write(
        self, docs: Sequence[Doc], classes: _ArcClasses, presets: numpy.ndarray, results: numpy.ndarray
    ) -> None:
        (old_labels, old_offsets, _), (heads, choices) = presets.T, results.T
        # The kernel numbers tokens from 1. As in spaCy, a token with no arc keeps the head that it came with.
        has_arc, numbers = heads > 0, numpy.arange(1, len(heads) + 1)
        offsets = numpy.where(has_arc, (heads - numbers).view("uint64"), old_offsets)
        labels = numpy.where(has_arc, classes.label_ids[choices], old_labels)
        labels[offsets == 0] = _ROOT
        write_columns(docs, [HEAD, DEP], numpy.array([offsets, labels]).T)
        may_be_lifted = numpy.where(has_arc, classes.is_lifted[choices], old_offsets != 0)
        self._postprocess(docs, _docs_with(may_be_lifted, docs))

    def _postprocess(self, docs: Sequence[Doc], with_lifted_arcs: set[int]) -> None:
        hooks = self.postprocesses
        forget_columns(docs, self._writes if hooks == (deprojectivize,) else None)
        for i, doc in enumerate(docs):
            for hook in hooks:
                if hook is not deprojectivize or i in with_lifted_arcs:
                    hook(doc)

    def _record(self, docs: PaddedDocs) -> Collector:
        collect, hooks = super()._record(docs), self.postprocesses
        docs.is_closed = hooks != (deprojectivize,)
        docs.conditions.append(lambda: self.postprocesses == hooks)
        return collect

    def _gold_of(self, example: Example) -> Arrays:
        return self._golds.recall(example, gold_trees.gold_arcs, [HEAD, DEP, SENT_START])

    def _encode_gold(self, classes: _ArcClasses, lessons: Lessons) -> None:
        gold, n_rows = lessons.gold, lessons.lengths + 1
        rows = numpy.arange(len(gold))
        first_rows = offsets_of(n_rows)[:-1].repeat(n_rows)
        moves = numpy.where(gold[:, gold_trees.HEAD] > rows - first_rows, _LEFT, _RIGHT)
        arcs = zip(moves.tolist(), gold[:, golds.LABEL].tolist(), strict=True)
        gold[:, golds.LABEL] = [classes.arc_numbers.get(arc, _BACKOFF) for arc in arcs]
        starts = numpy.append(numpy.flatnonzero(lessons.presets == 1), len(gold))
        gold[:, gold_trees.NEXT_PRESET_START] = starts[starts.searchsorted(rows)] - first_rows

    def _check_steps(self, learned: Learned) -> None:
        if learned.is_stuck:
            raise ValueError(Errors.E1031)


def _docs_with(token_flags: numpy.ndarray, docs: Sequence[Doc]) -> set[int]:
    """The places of the docs that have a flagged token."""
    if not numpy.count_nonzero(token_flags):
        return set()
    return set(lengths_of(docs).cumsum().searchsorted(numpy.flatnonzero(token_flags), "right").tolist())
