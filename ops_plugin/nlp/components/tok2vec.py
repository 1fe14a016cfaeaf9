"""The shared tok2vec component, which here sums its listeners' gradients a batch at a time."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy
import spacy.pipeline
from spacy.tokens import Doc
from thinc.api import Optimizer

from ...arrays import lengths_of
from ...device.array_types import Array
from ...device.recorder import NotRecordable
from ...fusion.batch import Batch, Form, Layout, Lengths, Ownership
from ...fusion.exchange import Value, adopt, export, gradient_rows, is_batch, to_host
from ...fusion.fusing import fuse_layer
from ...fusion.planner import plan_for
from ...fusion.record import Record, device_of, on_card_of, replacement_of
from ...ops.support.checks import F32
from ...ops.support.mixin import KernelMethods
from ...ops.updates import sum_of_squares
from ...upstream.spacy_internals import Component
from ..layers.listener import Listener, StableTensors
from ..runner.replay import Replayed
from ..tokens.columns import Tokens, batch_id
from ..tokens.examples import ExampleBatch
from ..tokens.padded_tokens import Collector, PaddedTokens
from .trainable import BatchUpdating


class Tok2Vec(BatchUpdating, Replayed, spacy.pipeline.Tok2Vec):
    _update_name = "Tok2Vec.update"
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

    def _update(self, examples: ExampleBatch, sgd: Optimizer | None, losses: dict[str, float]) -> None:
        tokens, total = examples.predicted, list[Array]()
        with on_card_of(self.model):
            device, (vectors, backprop) = device_of(self.model), self._begin_update(tokens)
            tensors = export(vectors)
        lengths = lengths_of(tensors)
        layout, shape = Layout(Form.LIST, Lengths(device, lengths)), (int(lengths.sum()), tensors[0].shape[1])
        is_fresh = is_batch(vectors, Form.LIST) and vectors.original is None
        is_ours = is_fresh and vectors.ownership is Ownership.OURS

        def with_total(gradients: Value) -> Array:
            # As in spaCy, the component's loss is the sum of the squares of what its listeners send back.
            dY = gradient_rows(device, gradients, shape)
            losses[self.name] += sum_of_squares(device, dY)
            return device.compute("add", total[0], dY) if total else dY

        def add(gradients: Value) -> Value:
            with on_card_of(self.model):
                # The first gradient is still its sender's array.
                total[:] = [with_total(gradients) if total else device.copy(with_total(gradients))]
                return export(Batch.of(device, device.zeros(shape, F32), layout))

        def add_and_backprop(gradients: Value) -> Value:
            with on_card_of(self.model):
                ownership = Ownership.OURS if total else Ownership.BORROWED
                dY = Batch(device, with_total(gradients), shape, layout, ownership)
                total.clear()
                d_docs = export(backprop(dY))
            if sgd is not None:
                self.finish_update(sgd)
            return d_docs

        number, listeners = batch_id(tokens), self.listeners
        for of_component in self.listener_map.values():
            given: Value = StableTensors(tensors, vectors) if is_ours and len(of_component) == 1 else tensors
            for listener in of_component:
                listener.receive(number, given, add_and_backprop if listener is listeners[-1] else add)
