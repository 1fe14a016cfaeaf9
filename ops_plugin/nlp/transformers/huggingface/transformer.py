"""The transformer component of spacy-transformers, which here sums gradients a batch at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from spacy.tokens import Doc
from spacy.training import Example
from spacy_transformers import pipeline_component
from spacy_transformers.annotation_setters import null_annotation_setter
from spacy_transformers.data_classes import FullTransformerBatch, TransformerData
from thinc.api import Optimizer
from transformers.utils import ModelOutput

from ....fusion.exchange import gradient_rows
from ....fusion.optimizer import finish_update
from ....fusion.planner import remembered_plan
from ....fusion.record import device_of, on_card_of
from ....ops.support.checks import F32
from ....ops.updates import sum_of_squares
from ...tokens.columns import Tokens, batch_id
from ..encoder.tensors import as_tensor
from ..retokenizing import note_tokens
from ..stage import TransformerStage
from .model import HuggingFaceModel
from .outputs import LAST, as_rows, with_states


class Transformer(TransformerStage, pipeline_component.Transformer):  # type: ignore[misc]
    def _runs_our_code(self) -> bool:
        """The user's annotation setter may change anything, and must see each batch once."""
        return self.set_extra_annotations is null_annotation_setter and super()._runs_our_code()

    def _step_on_columns(self) -> HuggingFaceModel | None:
        step, *others = remembered_plan(self.model).plan.steps
        return step if isinstance(step, HuggingFaceModel) and not others and step.takes_columns() else None

    @property
    def _works_on_docs(self) -> bool:  # type: ignore[override]
        with on_card_of(self.model):
            return not (self._runs_our_code() and self._step_on_columns())

    def _queue_annotations(self, tokens: Tokens) -> None:
        pipeline_component.install_extensions()
        with on_card_of(self.model):
            step = self._step_on_columns()
            if not (step and step.annotate(tokens, self.cfg["max_batch_items"])):
                list(self._stock.pipe(tokens.export(), batch_size=len(tokens)))

    def set_annotations(self, docs: Iterable[Doc], predictions: FullTransformerBatch) -> None:
        docs = list(docs)
        # This comes first, since the user's annotation setter may merge tokens.
        for doc, data in zip(docs, predictions.doc_data, strict=False):
            note_tokens(doc, data)
        super().set_annotations(docs, predictions)

    def finish_update(self, sgd: Optimizer) -> None:
        finish_update(self.model, sgd)

    def _update(self, examples: list[Example], sgd: Optimizer | None, losses: dict[str, float]) -> None:
        docs, device = [example.predicted for example in examples], device_of(self.model)
        output, backprop = self.model.begin_update(docs)
        n_spans, longest, width = output.model_output[LAST].shape
        total = device.zeros((n_spans * longest, width), F32)

        def add(gradients: Sequence[TransformerData]) -> None:
            parts = [as_rows(each.model_output[LAST]) for each in with_states(gradients)]
            rows = gradient_rows(device, parts, total.shape)
            # As in the package, the component's loss is the sum of the squares of what its listeners send.
            losses[self.name] += sum_of_squares(device, rows)
            device.compute("add", total, rows, out=total)

        def add_and_backprop(gradients: Sequence[TransformerData]) -> list[Doc]:
            add(gradients)
            gradient = ModelOutput({LAST: as_tensor(device, total).view(n_spans, longest, width)})
            d_docs = backprop(replace(output, model_output=gradient, cached_doc_data=None))
            if sgd is not None:
                self.finish_update(sgd)
            return d_docs

        number, listeners = batch_id(docs), self.listeners
        for listener in listeners:
            listener.receive(number, output.doc_data, add_and_backprop if listener is listeners[-1] else add)
