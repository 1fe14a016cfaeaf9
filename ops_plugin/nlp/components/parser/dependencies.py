"""The dependency parser."""

from functools import cached_property

import numpy
import spacy.pipeline
from spacy.attrs import DEP, HEAD, SENT_START
from spacy.errors import Errors
from spacy.strings import get_string_id
from spacy.training import Example

from ....arrays import offsets_of
from ....ops.fused.decode import ARC_EAGER
from ....ops.fused.exploring import Learned
from ....ops.fused.oracle import Lessons
from ....ops.support.checks import I64
from ....upstream.spacy_internals import LIFT_DELIMITER, deprojectivize
from ...tokens.columns import Tokens
from ...tokens.padded_tokens import Collector, PaddedTokens
from ...training.example_cache import Arrays
from . import gold_trees, golds
from .initializing import CountedLabels
from .lifted_arcs import lower_arcs
from .moves import Classes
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
        self, tokens: Tokens, classes: _ArcClasses, presets: numpy.ndarray, results: numpy.ndarray
    ) -> None:
        (old_labels, old_offsets, _), (heads, choices) = presets.T, results.T
        # The kernel numbers tokens from 1. As in spaCy, a token with no arc keeps the head that it came with.
        has_arc, numbers = heads > 0, numpy.arange(1, len(heads) + 1)
        offsets = numpy.where(has_arc, (heads - numbers).view("uint64"), old_offsets)
        labels = numpy.where(has_arc, classes.label_ids[choices], old_labels)
        labels[offsets == 0] = _ROOT
        starts = _sentence_starts(offsets.view(I64))
        # A head that a token came with can make the parse other than a projective tree.
        if self.postprocesses != (deprojectivize,) or numpy.count_nonzero(old_offsets[~has_arc]):
            return self._run_hooks(tokens, offsets, labels, starts)
        if len(lifted := numpy.flatnonzero(has_arc & classes.is_lifted[choices])):
            lower_arcs(tokens, offsets.view(I64), labels, starts, lifted)
        _write_parse(tokens, offsets, labels, starts)

    def _run_hooks(self, tokens: Tokens, *parse: numpy.ndarray) -> None:
        """The hooks may do anything to a doc, such as merging its tokens."""
        _write_parse(tokens, *parse)
        for doc in tokens.docs():
            for hook in self.postprocesses:
                hook(doc)
        tokens.reread()

    def _may_retry(self, error: Exception) -> bool:
        return self.postprocesses == (deprojectivize,) and super()._may_retry(error)

    def _record(self, padded: PaddedTokens) -> Collector:
        collect, hooks = super()._record(padded), self.postprocesses
        padded.is_closed = hooks != (deprojectivize,)
        padded.conditions.append(lambda: self.postprocesses == hooks)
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


def _write_parse(tokens: Tokens, *parse: numpy.ndarray) -> None:
    offsets, labels, starts = parse
    tokens.write(HEAD, offsets)
    tokens.write(DEP, labels)
    tokens.derive(SENT_START, starts)


def _sentence_starts(offsets: numpy.ndarray) -> numpy.ndarray:
    """In a projective parse, a sentence starts wherever no arc reaches over from the tokens before."""
    places = numpy.arange(len(offsets))
    heads = places + offsets
    # Each arc opens at its left end and closes at its right end.
    opened = numpy.bincount(numpy.minimum(places, heads), minlength=len(places))
    change = opened - numpy.bincount(numpy.maximum(places, heads), minlength=len(places))
    return numpy.where(change.cumsum() == change, 1, -1).view("uint64")
