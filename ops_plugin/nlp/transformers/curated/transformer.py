"""The curated transformer component, which here sums its listeners' gradients a batch at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

from spacy.tokens import Doc
from spacy.training import Example
from spacy_curated_transformers.models.listeners import ListenerStateUtils
from spacy_curated_transformers.models.output import TransformerModelOutput
from spacy_curated_transformers.pipeline import transformer
from thinc.api import Optimizer
from thinc.types import Ragged

from ....fusion.optimizer import finish_update
from ....fusion.record import device_of
from ....ops.support.checks import F32
from ....ops.updates import sum_of_squares
from ...tokens.columns import Tokens, batch_id, has_tokens
from ..internals import install_extensions, pass_on_choice_of_layers
from ..retokenizing import defer_data, note_tokens
from ..stage import TransformerStage
from .outputs import PackedOutput, join_gradients, split_like

# For each doc, a `Ragged` for each layer.
_ByDoc = Sequence[Sequence[Ragged]]


class CuratedTransformer(TransformerStage, transformer.CuratedTransformer):
    _call_uses_handler = True

    def _queue_annotations(self, tokens: Tokens) -> None:
        install_extensions(transformer)
        pass_on_choice_of_layers(self)
        output = self.model.predict(tokens)
        if type(output) is PackedOutput:
            tokens.pieces = output.pieces
            defer_data(tokens, output.data_of)
        else:
            self.set_annotations(tokens.export(), output)

    def set_annotations(self, docs: Sequence[Doc], trf_output: TransformerModelOutput) -> None:
        super().set_annotations(docs, trf_output)
        for doc in docs:
            if doc._.trf_data is not None:
                note_tokens(doc, doc._.trf_data)

    def finish_update(self, sgd: Optimizer) -> None:
        if not self.frozen:
            finish_update(self.model, sgd)

    def _takes_update(self, tokens: Tokens) -> bool:
        """The package's own step would fail on a batch without tokens, which ours skips."""
        return True

    def _update(self, examples: list[Example], sgd: Optimizer | None, losses: dict[str, float]) -> None:
        docs, device = [example.predicted for example in examples], device_of(self.model)
        if not has_tokens(docs):
            return
        pass_on_choice_of_layers(self)
        output, backprop = (self.model.predict(docs), None) if self.frozen else self.model.begin_update(docs)
        layers, earlier_loss = list(zip(*output.all_outputs, strict=True)), losses[self.name]
        shape = sum(len(ragged.data) for ragged in layers[0]), layers[0][0].data_shape[1]
        totals = [device.zeros(shape, F32) for _ in layers]

        def add(gradients: _ByDoc, outputs_to_backprop: Iterable[int]) -> None:
            for place in outputs_to_backprop:
                rows = join_gradients(device, [each[place] for each in gradients])
                device.compute("add", totals[place], rows, out=totals[place])

        def add_and_backprop(gradients: _ByDoc, outputs_to_backprop: Iterable[int]) -> list[Doc]:
            add(gradients, outputs_to_backprop)
            # As in the package, the component's loss is the sum of the squares of the summed gradients.
            losses[self.name] = earlier_loss + sum(
                sum_of_squares(device, each) for each in totals if each.size
            )
            d_docs = []
            if backprop:
                d_layers = [split_like(device, *pair) for pair in zip(totals, layers, strict=True)]
                d_docs = backprop(list(map(list, zip(*d_layers, strict=True))))
            if sgd is not None:
                self.finish_update(sgd)
            return d_docs

        number, listeners = batch_id(docs), self.listeners
        for listener in listeners:
            take: Any = add_and_backprop if listener is listeners[-1] else add
            ListenerStateUtils.receive(listener, number, output, take)
