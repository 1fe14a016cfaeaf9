"""The parser and entity recognizer, decoding on the device."""

from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy
import spacy.pipeline
from spacy.attrs import DEP, ENT_IOB, ENT_KB_ID, ENT_TYPE, HEAD, IS_SPACE, SENT_START
from spacy.pipeline._parser_internals import nonproj
from spacy.strings import get_string_id
from spacy.tokens import Doc
from spacy.util import minibatch

from ...device.arrays import Array
from ...fusion.batch import as_matrix, lengths_of, split
from ...fusion.plan import Step, device_of, plan, run, uses_tf32
from ...ops.fused.decode import ARC_EAGER, BILUO, Network, System, decode
from ...ops.support.checks import F32, I32, I64
from ...ops.support.sequences import offsets_of
from ..steps.layers import read_attributes
from .cuts import ArcEagerCutting, BiluoCutting
from .independence import docs_are_independent
from .weights import model_obstacle, read_weights

_INSIDE, _OUTSIDE, _START = 1, 2, 3


class _Classes:
    """A transition system's classes, as arrays. Reading their names costs as much as parsing a sentence."""

    def __init__(self, moves: Any, letters: str) -> None:
        # spaCy makes a new dict when it sets the classes afresh, and otherwise only adds to them.
        self._source = moves.labels, moves.n_moves
        self.names = [moves.get_class_name(i) for i in range(moves.n_moves)]
        names = [name.partition("-") for name in self.names]
        self.moves = numpy.array([letters.index(move) for move, _, _ in names], I32)
        self.label_ids = numpy.array([get_string_id(label) for _, _, label in names], "uint64")
        self.is_subtok = numpy.array([label == "subtok" for _, _, label in names])
        self.is_lifted = numpy.array([nonproj.DELIMITER in label for _, _, label in names])
        # The empty label sorts first, so it is number 0.
        self.distinct_ids = numpy.array(sorted({0, *self.label_ids.tolist()}), "uint64")
        self.label_numbers = self.distinct_ids.searchsorted(self.label_ids)

    def are_those_of(self, moves: Any) -> bool:
        return moves.labels is self._source[0] and moves.n_moves == self._source[1]


class _Decoding:
    """`pipe` and calls decode on the device. `predict` gives spaCy's states, so it keeps its loop."""

    model: Any
    moves: Any
    cfg: Any
    name: str
    TransitionSystem: Any
    _system: System
    _move_letters: str  # in the order of the kernel's `Move`
    _feature_counts: tuple[int, int]
    _known_classes: _Classes | None = None

    def _obstacle(self) -> str | None:
        if self.cfg["beam_width"] != 1:
            return "it uses beam search"
        if type(self.moves) is not self.TransitionSystem:
            return "it has a custom transition system"
        obstacle = model_obstacle(self.model)
        if not obstacle and self.model.layers[1].get_dim("nF") not in self._feature_counts:
            return "it has a custom set of state features"
        return obstacle

    def __call__(self, doc: Doc) -> Doc:
        if self._obstacle() or not isinstance(doc, Doc):
            return super().__call__(doc)  # type: ignore[misc]
        try:
            self._annotate([doc], plan(self.model.layers[0]))
        except Exception as error:
            return self.get_error_handler()(self.name, self, [doc], error)  # type: ignore[attr-defined]
        return doc

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 256) -> Iterator[Doc]:
        if self._obstacle():
            yield from super().pipe(docs, batch_size=batch_size)  # type: ignore[misc]
            return
        for batch in minibatch(docs, size=batch_size):
            try:
                tok2vec, groups = plan(self.model.layers[0]), [batch]
                if not docs_are_independent(tok2vec):
                    # spaCy's own order and sub-batches, since a doc's neighbours change its vectors.
                    groups = minibatch(sorted(batch, key=len), size=max(batch_size // 4, 2))
                for group in groups:
                    self._annotate(group, tok2vec)
            except Exception as error:
                self.get_error_handler()(self.name, self, batch, error)  # type: ignore[attr-defined]
            else:
                yield from batch

    def _annotate(self, docs: Sequence[Doc], tok2vec: list[Step]) -> None:
        lengths = lengths_of(docs)
        if lengths.any():
            vectors = as_matrix(device_of(self.model), run(tok2vec, docs, False)[0])
            if vectors is not None and len(vectors) == lengths.sum() and self._decode(docs, vectors, lengths):
                return
        self.set_annotations(docs, self.predict(docs))  # type: ignore[attr-defined]

    def _decode(self, docs: Sequence[Doc], vectors: Array, lengths: numpy.ndarray) -> bool:
        """Annotates the docs, or gives False if the model does not fit the moves."""
        raise NotImplementedError

    def _classes(self) -> _Classes:
        classes = self._known_classes
        if classes is None or not classes.are_those_of(self.moves):
            classes = self._known_classes = _Classes(self.moves, self._move_letters)
        return classes

    def _run_kernel(
        self, classes: _Classes, labels: Any, vectors: Array, lengths: numpy.ndarray, presets: Any
    ) -> Array:
        """None if the weights do not fit. `labels` are what the kernel knows of each class's label."""
        weights = read_weights(self.model)
        if weights is None or weights.n_classes != len(labels) or weights.W.shape[3] != vectors.shape[1]:
            return None
        class_bias = (
            numpy.zeros(len(labels), F32) if weights.upper_bias is None else weights.upper_bias.astype(F32)
        )
        class_bias[list(self.model.attrs["unseen_classes"])] = -numpy.inf
        upper = numpy.empty(0, F32) if weights.upper is None else weights.upper
        network = Network(*weights[:3], upper, class_bias, uses_tf32(self.model))
        actions = numpy.array([classes.moves, labels], I32).T
        return decode(device_of(self.model), self._system, network, actions, vectors, lengths, presets)


class DependencyParser(_Decoding, ArcEagerCutting, spacy.pipeline.DependencyParser):  # type: ignore[misc]
    _system, _move_letters, _feature_counts = ARC_EAGER, "SDLRB", (8, 13)

    def _decode(self, docs: Sequence[Doc], vectors: Array, lengths: numpy.ndarray) -> bool:
        classes, old = self._classes(), read_attributes(docs, [HEAD, DEP, SENT_START])
        results = self._run_kernel(classes, classes.is_subtok, vectors, lengths, old[:, 2].view(I64))
        if results is None:
            return False
        heads, actions = results.T
        # As in spaCy, a token with no arc keeps the head that it came with.
        has_arc, arcs = heads > 0, numpy.empty((2, len(old)), "uint64")
        arcs[0] = numpy.where(has_arc, (heads - numpy.arange(1, len(old) + 1)).view("uint64"), old[:, 0])
        arcs[1] = numpy.where(has_arc, classes.label_ids[actions], old[:, 1])
        arcs[1, arcs[0] == 0] = get_string_id("ROOT")
        unsettled = numpy.flatnonzero(numpy.where(has_arc, classes.is_lifted[actions], old[:, 0]))
        to_deprojectivize = set(lengths.cumsum().searchsorted(unsettled, "right").tolist())
        hooks = self.postprocesses
        for i, (doc, rows) in enumerate(zip(docs, split(arcs.T, lengths), strict=True)):
            doc.from_array([HEAD, DEP], rows)
            for hook in hooks:
                if hook is not nonproj.deprojectivize or i in to_deprojectivize:
                    hook(doc)
        return True


class EntityRecognizer(_Decoding, BiluoCutting, spacy.pipeline.EntityRecognizer):  # type: ignore[misc]
    _system, _move_letters, _feature_counts = BILUO, "MBILUO", (3, 6)

    def _decode(self, docs: Sequence[Doc], vectors: Array, lengths: numpy.ndarray) -> bool:
        iob, types, kb_ids, is_space, sent_start = read_attributes(
            docs, [ENT_IOB, ENT_TYPE, ENT_KB_ID, IS_SPACE, SENT_START]
        ).T
        presets = iob | is_space << 2 | (sent_start == 1).astype("uint64") << 3
        classes, has_types = self._classes(), types.any()
        if has_types and not numpy.isin(types, classes.label_ids).all():
            self._ensure_labels_are_added(docs)
            classes = self._classes()
        label_ids = classes.distinct_ids
        if has_types:
            presets |= label_ids.searchsorted(types).astype("uint64") << 4
        results = self._run_kernel(classes, classes.label_numbers, vectors, lengths, presets)
        if results is None:
            return False
        found = results[:, 0]
        starts, inside = (found & 1).astype(bool), found > 0
        columns = {
            ENT_IOB: numpy.where(inside, numpy.where(starts, _START, _INSIDE).view("uint64"), iob),
            ENT_TYPE: numpy.where(inside, label_ids[found >> 1], types),
        }
        if kb_ids.any():
            first_tokens = numpy.maximum.accumulate(numpy.arange(len(found)) * starts)
            columns[ENT_KB_ID] = numpy.where(inside, kb_ids[first_tokens], kb_ids)
        if iob.any():
            _restart_broken_entities(columns[ENT_IOB], columns[ENT_TYPE], lengths)
        columns[ENT_IOB][columns[ENT_IOB] == 0] = _OUTSIDE
        attributes = list(columns)
        for doc, rows in zip(docs, split(numpy.array(list(columns.values())).T, lengths), strict=True):
            doc.from_array(attributes, rows)
        return True


def _restart_broken_entities(iob: numpy.ndarray, types: numpy.ndarray, lengths: numpy.ndarray) -> None:
    """What is left of a preset entity, where a new one cut into it, gets a start of its own."""
    broken = numpy.zeros(len(iob) + 1, bool)
    broken[1:-1] = (iob[1:] == _INSIDE) & ((iob[:-1] & 1 == 0) | (types[1:] != types[:-1]))
    broken[offsets_of(lengths)] = False
    iob[broken[:-1]] = _START


def rebuilt(pipe: Any, cls: type) -> Any:
    """A parser of another class, with this one's state. spaCy's are C types, which cannot change class."""
    # The constructor resizes its model, which replaces the lower layer of one that has no upper.
    stand_in = SimpleNamespace(attrs={"resize_output": lambda model, n_classes: None})
    twin = cls(pipe.vocab, stand_in, pipe.name, pipe.moves)
    twin.model, twin.cfg, twin.scorer = pipe.model, pipe.cfg, pipe.scorer
    twin._multitasks, twin._rehearsal_model = pipe._multitasks, pipe._rehearsal_model
    return twin
