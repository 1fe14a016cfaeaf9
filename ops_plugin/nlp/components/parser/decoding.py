"""What the parser and the entity recognizer share: batches, new labels, and the decoding kernel."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy
from spacy.tokens import Doc
from spacy.util import minibatch

from ....device.recorder import NotRecordable
from ....fusion.planner import plan_for
from ....fusion.record import device_of, on_card_of, record_of
from ....fusion.step import Plan
from ....ops.fused.decode import Network, RecordedDecoding, System, decode, results_of
from ....upstream.spacy_internals import Component, share_training_state
from ....upstream.thinc_internals import with_attributes
from ...runner.replay import Replayed
from ...tokens.columns import Attribute, Tokens, as_tokens, has_tokens
from ...tokens.padded_tokens import Collector, PaddedTokens, padded_offsets
from ..trainable import Trainable
from .moves import Classes, Moves
from .weights import (
    Weights,
    encoder_of,
    model_obstacle,
    network_of,
    read_upper,
    read_weights,
    token_vectors,
    upper_fits,
    weights_fit,
)

ClassesT = TypeVar("ClassesT", bound=Classes)

# A new label changes the moves and then the model, and a thread must not read one between the two.
# Nothing that takes long runs under this lock, so all components can share it.
_RESIZING = threading.RLock()


class Snapshot(NamedTuple):
    """The classes and the weights as they were at one moment."""

    classes: Any
    weights: Weights
    unseen_classes: list[int]


class Decoding(Trainable, Replayed, Generic[ClassesT]):
    """`pipe` and calls decode on the device. `predict` gives spaCy's states, so it keeps spaCy's loop."""

    _summary, _fallback, _warns = "decodes in a kernel", "spaCy's own loop", True
    moves: Moves
    TransitionSystem: Any

    _system: ClassVar[System]
    _move_letters: ClassVar[str]
    # The sizes of spaCy's two sets of state features.
    _feature_counts: ClassVar[tuple[int, int]]
    # What earlier components may have said of each token.
    _preset_attributes: ClassVar[Sequence[Attribute]]
    _classes_type: type[ClassesT]
    _known_classes: ClassesT | None = None

    def _encode(self, classes: ClassesT, presets: numpy.ndarray) -> numpy.ndarray:
        """What the kernels need to know of each token's presets."""
        raise NotImplementedError

    def _write(
        self, tokens: Tokens, classes: ClassesT, presets: numpy.ndarray, results: numpy.ndarray
    ) -> None:
        raise NotImplementedError

    def _has_preset_labels(self, presets: numpy.ndarray) -> bool:
        """Whether `_add_preset_labels` is known to have nothing to add."""
        return True

    def _add_preset_labels(self, docs: Tokens | Sequence[Doc], presets: numpy.ndarray) -> None:
        """Makes classes for the labels that the docs come with, where spaCy does."""

    @classmethod
    def _adopt(cls, stock: Component) -> Component:
        return _rebuilt_as(cls, stock)

    def _release(self) -> Component:
        return _rebuilt_as(type(self).__bases__[-1], self)

    def _obstacle(self) -> str | None:
        if self.cfg["beam_width"] != 1:
            return "it uses beam search"
        if type(self.moves) is not self.TransitionSystem:
            return "it has a custom transition system"
        obstacle = model_obstacle(self.model)
        if not obstacle and self.model.layers[1].get_dim("nF") not in self._feature_counts:
            return "it has a custom set of state features"
        return obstacle

    def add_label(self, label: str) -> int:
        with _RESIZING:
            return self._stock.add_label(label)

    def predict(self, docs: Any) -> Any:
        # spaCy adds the docs' labels too, but with no lock. It then finds nothing left to add.
        batch = [docs] if isinstance(docs, Doc) else docs
        if has_tokens(batch):
            presets = as_tokens(batch).rows(self._preset_attributes)
            with _RESIZING:
                self._add_preset_labels(batch, presets)
        return self._stock.predict(docs)

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 256) -> Iterator[Doc]:
        return super().pipe(docs, batch_size=batch_size)

    def _may_retry(self, error: Exception) -> bool:
        """We refuse weights that hold NaN, which spaCy's loop would decode to nonsense."""
        return not isinstance(error, ValueError) and super()._may_retry(error)

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        with on_card_of(self.model):
            encoder = plan_for(encoder_of(self.model))
            if encoder.keeps_docs_apart:
                return self._decode(tokens, encoder)
            # Where a doc's neighbours change its vectors, it must have the neighbours that spaCy gives it.
            for docs in _spacys_groups(tokens.docs(), batch_size):
                self._decode(group := Tokens.of(docs), encoder)
                group.docs()
            tokens.reread()

    def _classes(self) -> ClassesT:
        with _RESIZING:
            classes = self._known_classes
            if classes is None or not classes.are_those_of(self.moves):
                classes = self._known_classes = self._classes_type(
                    self.moves, self._move_letters, self.vocab.strings
                )
            return classes

    def _take_snapshot(self, docs: Tokens | Sequence[Doc], presets: numpy.ndarray) -> Snapshot | None:
        """Gives None if the weights do not fit the classes."""
        device = device_of(self.model)
        with _RESIZING:
            self._add_preset_labels(docs, presets)
            if not weights_fit(device, self.model):
                return None
            classes, weights = self._classes(), read_weights(device, self.model)
            unseen_classes = list(self.model.attrs["unseen_classes"])
        return Snapshot(classes, weights, unseen_classes) if weights.n_classes == len(classes.names) else None

    def _network(self, snapshot: Snapshot) -> Network:
        network = network_of(snapshot.weights, record_of(self.model).tf32)
        network.class_bias[snapshot.unseen_classes] = -numpy.inf
        return network

    def _decode(self, tokens: Tokens, encoder: Plan) -> None:
        presets = tokens.rows(self._preset_attributes)
        if not tokens.n_tokens or not (snapshot := self._take_snapshot(tokens, presets)):
            return self._set_on_docs(tokens, self.predict(tokens.docs()))
        device, classes, network = device_of(self.model), snapshot.classes, self._network(snapshot)
        vectors = token_vectors(device, encoder.run(tokens, False)[0], len(presets), snapshot.weights)
        codes = self._encode(classes, presets)
        results = decode(
            device, self._system, network, classes.actions, vectors, tokens.lengths, codes, tokens.prefetch
        )
        self._write(tokens, classes, presets, results)

    def _record(self, padded: PaddedTokens) -> Collector:
        padded.require_unwritten(self._preset_attributes)
        presets = numpy.zeros((0, len(self._preset_attributes)), "uint64")
        if not (first := self._take_snapshot([], presets)):
            raise NotRecordable
        classes, encoded = first.classes, self._record_model(encoder_of(self.model), padded)
        vectors = token_vectors(padded.recorder, encoded, padded.n_rows, first.weights)
        decoding = RecordedDecoding(
            padded.recorder, self._system, self._network(first), classes.actions, vectors, padded.n_docs
        )

        model, n_docs, sizes = self.model, padded.n_docs, (first.weights.n_classes, first.weights.W.shape[1])

        def has_same_classes() -> bool:
            return classes.are_those_of(self.moves)

        def load(given: Tokens) -> bool:
            nonlocal presets
            presets = given.rows(self._preset_attributes)
            with _RESIZING:
                if not (has_same_classes() and self._has_preset_labels(presets)):
                    return False
                if not upper_fits(upper := read_upper(model), *sizes):
                    return False
                unseen_classes = list(model.attrs["unseen_classes"])
            decoding.load_classes(*upper, unseen_classes)
            decoding.load_docs(padded_offsets(given, n_docs), self._encode(classes, presets))
            return True

        def collect(given: Tokens) -> Callable[[], None]:
            old, words = presets, decoding.copy_words(given.n_tokens)
            return lambda: self._write(given, classes, old, results_of(self._system, *words))

        padded.loaders.append(load)
        padded.conditions.append(has_same_classes)
        return collect


def _spacys_groups(docs: Sequence[Doc], batch_size: int) -> Iterable[Sequence[Doc]]:
    return minibatch(sorted(docs, key=len), size=max(batch_size // 4, 2))


def _rebuilt_as(cls: Any, component: Any) -> Component:
    """A component of another class, with this one's state. spaCy's are C types, which cannot change class."""
    # The constructor resizes its model, which replaces the lower layer of one that has no upper.
    unresizable = with_attributes(component.model, resize_output=lambda model, n_classes: None)
    rebuilt = cls(component.vocab, unresizable, component.name, component.moves)
    rebuilt.model, rebuilt.cfg, rebuilt.scorer = component.model, component.cfg, component.scorer
    share_training_state(component, rebuilt)
    return rebuilt
