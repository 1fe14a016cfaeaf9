"""The shared tok2vec component, which here sums its listeners' gradients a batch at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

import spacy.pipeline
from spacy.tokens import Doc
from spacy.training import Example, validate_examples
from thinc.api import Optimizer, set_dropout_rate

from ...fusion.batch import as_batch, export, gradient_rows, split, to_host
from ...fusion.plan import device_of, kind_of, run_layer
from ...ops.support.checks import F32
from ...ops.updates import sum_of_squares
from ..steps.layers import batch_id


class Tok2Vec(spacy.pipeline.Tok2Vec):
    _host_tensors = False

    def set_annotations(self, docs: Sequence[Doc], tokvecses: Any) -> None:
        if self._host_tensors and kind_of(self.model):
            tokvecses = to_host(device_of(self.model), tokvecses)
        super().set_annotations(docs, tokvecses)

    def update(
        self,
        examples: Iterable[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        validate_examples(examples, "Tok2Vec.update")
        docs, batch = [example.predicted for example in examples], None
        if kind_of(self.model) and any(map(len, docs)):
            set_dropout_rate(self.model, drop)
            outputs, backprop_model = run_layer(self.model, docs, True)
            batch = as_batch(device_of(self.model), outputs)
        if batch is None:
            return super().update(examples, drop=drop, sgd=sgd, losses=losses)
        totals = {} if losses is None else losses
        totals.setdefault(self.name, 0.0)
        device, shape, lengths, wrap = batch.device, batch.data.shape, batch.lengths, batch.maker()
        received: list[Any] = []

        def receive(gradients: Any) -> Any:
            dY = gradient_rows(device, gradients, shape)
            totals[self.name] += sum_of_squares(device, dY)
            return received.pop() + dY if received else dY

        def accumulate(gradients: Any) -> Any:
            received.append(receive(gradients).copy())
            return split(device.zeros(shape, F32), lengths)

        def finish(gradients: Any) -> Any:
            d_docs = backprop_model(wrap(receive(gradients)))
            if sgd is not None:
                self.finish_update(sgd)
            return d_docs

        number, tensors, listeners = batch_id(docs), export(batch), self.listeners
        for listener in listeners:
            listener.receive(number, tensors, finish if listener is listeners[-1] else accumulate)
        return totals
