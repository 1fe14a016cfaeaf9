"""The transformer component of spacy-transformers, which here sums gradients a batch at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from spacy.tokens import Doc
from spacy.training import Example, validate_examples
from spacy_transformers import pipeline_component
from spacy_transformers.annotation_setters import null_annotation_setter
from spacy_transformers.data_classes import FullTransformerBatch, TransformerData
from spacy_transformers.util import batch_by_length
from thinc.api import Optimizer, set_dropout_rate
from transformers.utils import ModelOutput

from ....fusion.exchange import gradient_rows
from ....fusion.optimizer import finish_update
from ....fusion.record import device_of
from ....ops.support.checks import F32
from ....ops.updates import sum_of_squares
from ...tokens.columns import Tokens, batch_id, has_tokens
from ..encoder.tensors import as_tensor
from ..retokenizing import note_tokens
from ..stage import TransformerStage
from .outputs import LAST, as_rows, with_states


class Transformer(TransformerStage, pipeline_component.Transformer):  # type: ignore[misc]
    def _runs_our_code(self) -> bool:
        """The user's annotation setter may change anything, and must see each batch once."""
        return self.set_extra_annotations is null_annotation_setter and super()._runs_our_code()

    def _queue_annotations(self, tokens: Tokens) -> None:
        """The package's groups of docs decide how far `trf_data` is padded, so we keep them."""
        pipeline_component.install_extensions()
        batch, tokens.pieces = tokens.docs(), None
        for places in batch_by_length(batch, self.cfg["max_batch_items"]):
            docs = [batch[place] for place in places]
            self.set_annotations(docs, self.predict(docs))

    def set_annotations(self, docs: Iterable[Doc], predictions: FullTransformerBatch) -> None:
        docs = list(docs)
        # This comes first, since the user's annotation setter may merge tokens.
        for doc, data in zip(docs, predictions.doc_data, strict=False):
            note_tokens(doc, data)
        super().set_annotations(docs, predictions)

    def finish_update(self, sgd: Optimizer) -> None:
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
        if self._obstacle() or not has_tokens(docs):
            return super().update(examples, drop=drop, sgd=sgd, losses=losses)
        losses = {} if losses is None else losses
        losses.setdefault(self.name, 0.0)
        set_dropout_rate(self.model, drop)
        output, backprop = self.model.begin_update(docs)
        gradients = _GradientSum(self, output, backprop, sgd, losses)
        number, listeners = batch_id(docs), self.listeners
        for listener in listeners:
            listener.receive(
                number, output.doc_data, gradients.finish if listener is listeners[-1] else gradients.add
            )
        return losses


class _GradientSum:
    """Takes each listener's gradient in turn. The last one starts the backward pass."""

    def __init__(
        self,
        component: Transformer,
        output: FullTransformerBatch,
        backprop: Callable[[FullTransformerBatch], list[Doc]],
        optimizer: Optimizer | None,
        losses: dict[str, float],
    ) -> None:
        self._component, self._output, self._backprop = component, output, backprop
        self._optimizer, self._losses, self._device = optimizer, losses, device_of(component.model)
        self._shape = n_spans, longest, width = tuple(output.model_output[LAST].shape)
        self._total = self._device.zeros((n_spans * longest, width), F32)

    def add(self, gradients: Sequence[TransformerData]) -> None:
        """As in the package, the component's loss is the sum of the squares of what its listeners send."""
        device, total = self._device, self._total
        parts = [as_rows(each.model_output[LAST]) for each in with_states(gradients)]
        rows = gradient_rows(device, parts, total.shape)
        self._losses[self._component.name] += sum_of_squares(device, rows)
        device.compute("add", total, rows, out=total)

    def finish(self, gradients: Sequence[TransformerData]) -> list[Doc]:
        self.add(gradients)
        gradient = ModelOutput({LAST: as_tensor(self._device, self._total).view(self._shape)})
        d_docs = self._backprop(replace(self._output, model_output=gradient, cached_doc_data=None))
        if self._optimizer is not None:
            self._component.finish_update(self._optimizer)
        return d_docs
