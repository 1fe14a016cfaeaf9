"""The curated transformer component, which here sums its listeners' gradients a batch at a time."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from spacy.tokens import Doc
from spacy.training import Example, validate_examples
from spacy_curated_transformers.models.listeners import ListenerStateUtils
from spacy_curated_transformers.models.output import TransformerModelOutput
from spacy_curated_transformers.pipeline import transformer
from thinc.api import Optimizer, set_dropout_rate
from thinc.types import Ragged

from ....device.array_types import Array
from ....fusion.optimizer import finish_update
from ....fusion.record import device_of
from ....ops.support.checks import F32
from ....ops.updates import sum_of_squares
from ...tokens.columns import Tokens, batch_id, has_tokens
from ..internals import pass_on_choice_of_layers
from ..retokenizing import note_tokens
from ..stage import TransformerStage
from .outputs import PackedOutput, join_gradients, split_like

# For each doc, a `Ragged` for each layer.
_ByDoc = Sequence[Sequence[Ragged]]


class CuratedTransformer(TransformerStage, transformer.CuratedTransformer):
    _call_uses_handler = True

    def _queue_annotations(self, tokens: Tokens) -> None:
        output = self.predict(tokens.docs())
        self.set_annotations(tokens.docs(), output)
        tokens.pieces = output.pieces if type(output) is PackedOutput else None

    def set_annotations(self, docs: Sequence[Doc], trf_output: TransformerModelOutput) -> None:
        super().set_annotations(docs, trf_output)
        for doc in docs:
            if doc._.trf_data is not None:
                note_tokens(doc, doc._.trf_data)

    def finish_update(self, sgd: Optimizer) -> None:
        if not self.frozen:
            finish_update(self.model, sgd)

    def update(
        self,
        examples: Iterable[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        validate_examples(examples, "Transformer.update")
        docs = [example.predicted for example in examples]
        if self._obstacle():
            return super().update(examples, drop=drop, sgd=sgd, losses=losses)
        losses = {} if losses is None else losses
        losses.setdefault(self.name, 0.0)
        if not has_tokens(docs):
            return losses
        set_dropout_rate(self.model, drop)
        pass_on_choice_of_layers(self)
        output, backprop = (self.model.predict(docs), None) if self.frozen else self.model.begin_update(docs)
        gradients = _GradientSum(self, output.all_outputs, backprop, sgd, losses)
        number, listeners = batch_id(docs), self.listeners
        for listener in listeners:
            take: Any = gradients.finish if listener is listeners[-1] else gradients.add
            ListenerStateUtils.receive(listener, number, output, take)
        return losses


class _GradientSum:
    """Takes each listener's gradient in turn. The last one starts the backward pass, if there is one."""

    def __init__(
        self,
        component: CuratedTransformer,
        outputs: _ByDoc,
        backprop: Callable[[_ByDoc], list[Doc]] | None,
        optimizer: Optimizer | None,
        losses: dict[str, float],
    ) -> None:
        self._component, self._backprop, self._optimizer = component, backprop, optimizer
        self._losses, self._earlier_loss = losses, losses[component.name]
        self._device, self._layers = device_of(component.model), list(zip(*outputs, strict=True))
        first = self._layers[0]
        shape = sum(len(ragged.data) for ragged in first), first[0].data_shape[1]
        self._totals: list[Array] = [self._device.zeros(shape, F32) for _ in self._layers]

    def add(self, gradients: _ByDoc, outputs_to_backprop: Iterable[int]) -> None:
        for place in outputs_to_backprop:
            rows, total = (
                join_gradients(self._device, [each[place] for each in gradients]),
                self._totals[place],
            )
            self._device.compute("add", total, rows, out=total)

    def finish(self, gradients: _ByDoc, outputs_to_backprop: Iterable[int]) -> list[Doc]:
        self.add(gradients, outputs_to_backprop)
        device, totals, d_docs = self._device, self._totals, []
        # As in the package, the component's loss is the sum of the squares of the summed gradients.
        loss = sum(sum_of_squares(device, total) for total in totals if total.size)
        self._losses[self._component.name] = self._earlier_loss + loss
        if self._backprop:
            layers = [split_like(device, *pair) for pair in zip(totals, self._layers, strict=True)]
            d_docs = self._backprop(list(map(list, zip(*layers, strict=True))))
        if self._optimizer is not None:
            self._component.finish_update(self._optimizer)
        return d_docs
