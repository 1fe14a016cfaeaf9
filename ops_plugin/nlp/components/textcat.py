"""The text classifiers, which find their loss on the device, and download a batch's scores at once."""

import numpy
import spacy.pipeline
import spacy.pipeline.textcat_multilabel

from ...fusion.batch import Batch, Form
from ...fusion.exchange import Value, export, is_batch
from ...ops.fused.losses import UNKNOWN, binary_errors
from ...upstream.spacy_internals import check_categories
from ..tokens.columns import Tokens
from ..tokens.examples import ExampleBatch
from .trainable import BatchUpdating, ChoosingOnHost


class _Categorizing(ChoosingOnHost, BatchUpdating):
    __slots__ = ()
    _scores_each_token, _update_name = False, "TextCategorizer.update"

    def _write_scores(self, tokens: Tokens, scores: numpy.ndarray) -> None:
        labels = self._stock.labels
        if scores.shape != (len(tokens), len(labels)) or scores.dtype.kind != "f":
            return self._set_on_docs(tokens, scores)
        tokens.write_cats([dict(zip(labels, row, strict=True)) for row in scores.tolist()])

    def _add_gradients(self, examples: ExampleBatch) -> float:
        check_categories(self, examples)
        scores, backprop = self._begin_update(examples.predicted)
        loss, d_scores = self._loss(examples, scores)
        backprop(d_scores)
        return loss

    def _loss(self, examples: ExampleBatch, scores: Value) -> tuple[float, Value]:
        labels, absent = self._stock.labels, UNKNOWN if self._stock.support_missing_values else 0
        if not is_batch(scores, Form.MATRIX) or scores.shape != (len(examples), len(labels)):
            return self._stock.get_loss(examples, export(scores))
        golds = [example.reference.cats for example in examples]
        truths = numpy.array([[cats.get(label, absent) for label in labels] for cats in golds], "uint8")
        total, d_scores = binary_errors(scores.device, scores.rows, truths)
        return total / truths.size, Batch.of(scores.device, d_scores)


class TextCategorizer(_Categorizing, spacy.pipeline.TextCategorizer):  # type: ignore[misc]
    pass


class MultiLabel_TextCategorizer(  # type: ignore[misc]
    _Categorizing, spacy.pipeline.textcat_multilabel.MultiLabel_TextCategorizer
):
    pass
