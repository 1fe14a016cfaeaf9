"""The dependency parser."""

from collections.abc import Sequence
from functools import cached_property

import numpy
import spacy.pipeline
from spacy.attrs import DEP, HEAD, SENT_START
from spacy.strings import get_string_id
from spacy.tokens import Doc
from spacy.training import Example

from ...fusion.batch import lengths_of
from ...ops.fused.decode import ARC_EAGER
from ...ops.support.checks import I64
from ..docs.columns import forget_columns, write_columns
from ..spacy_internals import LIFT_DELIMITER, deprojectivize
from .arc_oracle import arc_eager_oracle
from .classes import Classes
from .cuts import Cutting
from .initializing import CountedLabels

_ROOT = get_string_id("ROOT")


class _ArcClasses(Classes):
    @cached_property
    def is_subtoken(self) -> numpy.ndarray:
        return numpy.array([label == "subtok" for label in self.labels])

    @cached_property
    def is_lifted(self) -> numpy.ndarray:
        """Whether the arc was moved up the tree to make it projective, and has to be moved back."""
        return numpy.array([LIFT_DELIMITER in label for label in self.labels])


class DependencyParser(CountedLabels, Cutting[_ArcClasses], spacy.pipeline.DependencyParser):
    _system, _move_letters, _feature_counts, _classes_type = ARC_EAGER, "SDLRB", (8, 13), _ArcClasses
    _writes = _preset_attributes = DEP, HEAD, SENT_START

    def _encode(self, classes: _ArcClasses, presets: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
        _, _, sentence_starts = presets.T
        return classes.is_subtoken, sentence_starts.view(I64)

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
        forget_columns(docs, self._writes if hooks == [deprojectivize] else None)
        for i, doc in enumerate(docs):
            for hook in hooks:
                if hook is not deprojectivize or i in with_lifted_arcs:
                    hook(doc)

    def _oracle(self, example: Example) -> list[int] | None:
        return arc_eager_oracle(example, self._classes().names)

    def _apply(self, state: object, actions: Sequence[int]) -> None:
        for action in actions:
            self.moves.transition(state, action)


def _docs_with(token_flags: numpy.ndarray, docs: Sequence[Doc]) -> set[int]:
    """The places of the docs that have a flagged token."""
    if not token_flags.any():
        return set()
    return set(lengths_of(docs).cumsum().searchsorted(numpy.flatnonzero(token_flags), "right").tolist())
