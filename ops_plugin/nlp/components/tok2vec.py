"""The shared tok2vec component, which here sums its listeners' gradients a batch at a time."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy
import spacy.pipeline
from spacy.tokens import Doc
from spacy.training import Example, validate_examples
from thinc.api import Optimizer, set_dropout_rate

from ...arrays import lengths_of
from ...device.array_types import Array
from ...device.recorder import NotRecordable
from ...fusion.batch import Batch, Form, Layout, Lengths, Ownership
from ...fusion.exchange import Value, adopt, export, gradient_rows, is_batch, to_host
from ...fusion.fusing import fuse_layer
from ...fusion.planner import plan_for
from ...fusion.record import Record, device_of, on_card_of, replacement_of
from ...fusion.step import Backprop
from ...ops.support.checks import F32
from ...ops.support.mixin import KernelMethods
from ...ops.updates import sum_of_squares
from ...upstream.spacy_internals import Component
from ..layers.listener import Listener, StableTensors
from ..runner.replay import Replayed
from ..tokens.columns import Tokens, batch_id, has_tokens
from ..tokens.padded_tokens import Collector, PaddedTokens
from .trainable import Trainable


class Tok2Vec(Trainable, Replayed, spacy.pipeline.Tok2Vec):
    _host_tensors = False

    def _release(self) -> Component:
        if self.__dict__.pop("_host_tensors", False):
            # An open stream may have docs on their way whose tensors are on the host.
            self._teach_listeners_to_upload()
        return super()._release()

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        with on_card_of(self.model):
            vectors = adopt(device_of(self.model), plan_for(self.model).run(tokens, False)[0])
            if is_batch(vectors, Form.LIST) and numpy.array_equal(vectors.lengths, tokens.lengths):
                self._write_vectors(tokens, vectors)
            else:
                self.set_annotations(tokens.export(), export(vectors))

    def _write_vectors(self, tokens: Tokens, vectors: Batch) -> None:
        tensors = self._as_kept(export(vectors))
        # The listeners read the same memory as the docs will have, with no look at the docs.
        tokens.vectors = Batch(
            vectors.device, vectors.matrix, vectors.shape, vectors.layout, Ownership.SHARED
        )
        tokens.defer(lambda place, doc: setattr(doc, "tensor", tensors[place]))

    def _record(self, padded: PaddedTokens) -> Collector:
        vectors, device = self._record_model(self.model, padded), padded.recorder.device
        if not is_batch(vectors, Form.LIST):
            raise NotRecordable
        padded.vectors[Listener], rows = vectors, vectors.rows
        copies: list[Batch] = []

        def copy_vectors(given: Tokens) -> None:
            # The docs get memory of their own, since the next replay overwrites the recording's.
            kept = device.empty((given.n_tokens, rows.shape[1]), F32)
            device.assign(kept, rows[: given.n_tokens])
            copies[:] = [Batch.of(device, kept, Layout(Form.LIST, Lengths(device, given.lengths)))]

        def collect(given: Tokens) -> Callable[[], None]:
            return partial(self._write_vectors, given, copies.pop())

        padded.follow_ups.append(copy_vectors)
        return collect

    def set_annotations(self, docs: Sequence[Doc], tokvecses: Sequence[Array]) -> None:
        super().set_annotations(docs, self._as_kept(tokvecses))

    def _as_kept(self, tensors: Sequence[Array]) -> Sequence[Array | numpy.ndarray]:
        """The tensors on the side where the docs are to keep them."""
        if not (self._host_tensors and isinstance(self.model.ops, KernelMethods)):
            return tensors
        self._teach_listeners_to_upload()
        with on_card_of(self.model):
            return to_host(device_of(self.model), tensors)

    def _teach_listeners_to_upload(self) -> None:
        """One that was added since `accelerate`, or wrapped, would give host arrays to layers on the card."""
        for listener in self.listeners:
            if replacement_of(listener) is None:
                fuse_layer(listener, Listener, Record("float32"))

    def update(
        self,
        examples: Iterable[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        validate_examples(examples, "Tok2Vec.update")
        docs = [example.predicted for example in examples]
        if self._obstacle() or not has_tokens(docs):
            return super().update(examples, drop=drop, sgd=sgd, losses=losses)
        losses = {} if losses is None else losses
        losses.setdefault(self.name, 0.0)
        set_dropout_rate(self.model, drop)
        with on_card_of(self.model):
            vectors, backprop = plan_for(self.model).run(docs, True)
            tensors: Any = export(vectors)
            gradients = _GradientSum(self, tensors, backprop, sgd, losses)
        number, listeners = batch_id(docs), self.listeners
        for of_component in self.listener_map.values():
            given = StableTensors(tensors) if len(of_component) == 1 else tensors
            for listener in of_component:
                listener.receive(
                    number, given, gradients.finish if listener is listeners[-1] else gradients.add
                )
        return losses


class _GradientSum:
    """Takes each listener's gradient in turn. The last one starts the backward pass."""

    def __init__(
        self,
        tok2vec: Tok2Vec,
        tensors: Sequence[Array],
        backprop: Backprop,
        optimizer: Optimizer | None,
        losses: dict[str, float],
    ) -> None:
        self._tok2vec, self._backprop, self._optimizer, self._losses = tok2vec, backprop, optimizer, losses
        self._device, lengths = device_of(tok2vec.model), lengths_of(tensors)
        self._layout = Layout(Form.LIST, Lengths(self._device, lengths))
        self._shape = int(lengths.sum()), tensors[0].shape[1]
        self._total: Array | None = None

    def _with_total(self, gradients: Value) -> Array:
        """As in spaCy, the component's loss is the sum of the squares of what its listeners send back."""
        dY = gradient_rows(self._device, gradients, self._shape)
        self._losses[self._tok2vec.name] += sum_of_squares(self._device, dY)
        return dY if self._total is None else self._device.compute("add", self._total, dY)

    def add(self, gradients: Value) -> Value:
        device = self._device
        with on_card_of(self._tok2vec.model):
            total = self._with_total(gradients)
            # The first gradient is still its sender's array.
            self._total = device.copy(total) if self._total is None else total
            return export(Batch.of(device, device.zeros(self._shape, F32), self._layout))

    def finish(self, gradients: Value) -> Value:
        with on_card_of(self._tok2vec.model):
            is_alone, total = self._total is None, self._with_total(gradients)
            dY = Batch.of(self._device, total, self._layout)
            if is_alone:
                dY.ownership = Ownership.BORROWED
            self._total = None
            d_docs = export(self._backprop(dY))
        if self._optimizer is not None:
            self._tok2vec.finish_update(self._optimizer)
        return d_docs
