"""What the components that give each token a class share: choices and loss, a batch at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy
from spacy.errors import Errors
from spacy.training import Example, validate_examples

from ...device.recorder import NotRecordable
from ...fusion.batch import Batch, Form
from ...fusion.exchange import Value, adopt, export, is_batch
from ...fusion.planner import plan_for
from ...fusion.record import device_of, on_card_of
from ...fusion.steps.blocks import slab_rows
from ...ops.fused.classes import best_classes, find_best_classes
from ...ops.fused.losses import Truths, checked_categorical
from ...ops.support.checks import I32
from ...upstream.spacy_internals import Component, tagger_guesses
from ..component import Unsaved
from ..runner.replay import Replayed
from ..tokens.columns import Attribute, Tokens
from ..tokens.distinct import Compute, Memo, hash_inputs, once_each
from ..tokens.examples import ExampleBatch
from ..tokens.padded_tokens import Collector, PaddedTokens
from ..training.alignment import aligned, aligned_at_once
from .trainable import BatchUpdating, Trainable

# The truth of a token that has no gold class.
MISSING = -1


class TokenClassifier(Trainable, Replayed):
    """A token's truth is the number of its gold class, or MISSING, or n_classes + c if it is not class c."""

    __slots__ = ()
    # The attributes of the reference that decide the truth.
    _gold_attributes: Sequence[Attribute]
    _update_only_reads = True

    def _truth_finder(self) -> Callable[..., int]:
        """A function from a token's `_truth_keys` to its truth. A KeyError leaves the loss to spaCy."""
        raise NotImplementedError

    def _once_each(self, keys: numpy.ndarray, compute: Compute) -> numpy.ndarray:
        return once_each(keys, compute)

    def _truth_keys(self, examples: ExampleBatch, gold: numpy.ndarray) -> numpy.ndarray:
        return gold

    def _smoothing(self) -> float:
        return 0.0

    def _write_classes(self, tokens: Tokens, classes: numpy.ndarray) -> None:
        """Takes each token's best class."""
        raise NotImplementedError

    def _write_scores(self, tokens: Tokens, scores: Value) -> None:
        if are_scores_of(scores, tokens.lengths):
            parts = [best_classes(scores.device, scores.read(*slab)) for slab in slabs_of(scores)]
            self._write_classes(tokens, numpy.concatenate(parts))
        else:
            self._set_on_docs(tokens, tagger_guesses(self, export(scores)))

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        with on_card_of(self.model):
            scores = plan_for(self.model).run(tokens, False)[0]
            self._write_scores(tokens, adopt(device_of(self.model), scores))

    def _record(self, padded: PaddedTokens) -> Collector:
        scores = self._record_model(self.model, padded)
        if not is_batch(scores, Form.LIST):
            raise NotRecordable
        best = padded.recorder.output((padded.n_rows,), I32)
        find_best_classes(padded.recorder, best.address, scores.rows)
        return lambda given: partial(self._write_classes, given, best.on_host[: given.n_tokens].copy())

    def _aligned_one_by_one(self, examples: Sequence[Example]) -> Iterable[numpy.ndarray]:
        align = partial(aligned, attributes=self._gold_attributes)
        found = [self._golds.recall(example, align, self._gold_attributes) for example in examples]
        return map(numpy.concatenate, zip(*found, strict=True))

    def _find_truths(self, examples: ExampleBatch) -> numpy.ndarray | None:
        at_once = aligned_at_once(examples, self._gold_attributes)
        gold, is_known = at_once or self._aligned_one_by_one(examples)
        has_truth, truths = is_known.all(axis=1), numpy.full(len(gold), MISSING, I32)
        keys = self._truth_keys(examples, gold)[has_truth].T

        def compute(places: numpy.ndarray) -> list[int]:
            # What is worked out once for each key must not be negative.
            return [truth - MISSING for truth in map(self._truth_finder(), *keys[:, places].tolist())]

        try:
            truths[has_truth] += self._once_each(hash_inputs(keys), compute).astype(I32)
        except KeyError:
            return None
        return truths

    def _suits_the_kernel(self, scores: Batch, truths: numpy.ndarray) -> bool:
        """If not, spaCy's loss either refuses the batch or treats it in a way of its own."""
        smoothing, n_classes = self._smoothing(), scores.width
        if smoothing and (not 0 < smoothing < (n_classes - 1) / n_classes or truths.max() >= n_classes):
            return False
        return n_classes == len(self._stock.labels)

    def _loss(self, examples: ExampleBatch, scores: Value, is_update: bool) -> tuple[float, Value]:
        """Scores that are NaN or are no probabilities go to spaCy's code, which has an error for each."""
        truths = self._find_truths(examples) if are_scores_of(scores, examples.predicted.lengths) else None
        if truths is not None and self._suits_the_kernel(scores, truths):
            device, smoothing = scores.device, float(self._smoothing())
            right, wrong = 1 - smoothing, smoothing / max(scores.width - 1, 1)
            labels = Truths([device.upload(truths)], MISSING, right, wrong, may_negate=True)
            loss, d_scores = checked_categorical(device, scores.rows, labels)
            if not math.isnan(loss):
                return loss, Batch.of(device, d_scores, scores.layout)
        scores = export(scores)
        if is_update and any(self.model.ops.xp.isnan(each.sum()) for each in scores):
            raise ValueError(Errors.E940)
        return self._stock.get_loss(examples, scores)

    def get_loss(self, examples: Iterable[Example], scores: Value) -> tuple[float, Value]:
        if self._obstacle():
            return self._stock.get_loss(examples, scores)
        validate_examples(examples, f"{type(self).__name__}.get_loss")
        with on_card_of(self.model):
            scores = adopt(device_of(self.model), scores)
            loss, d_scores = self._loss(ExampleBatch.of(examples), scores, is_update=False)
            return loss, export(d_scores)


def are_scores_of(scores: Value, lengths: numpy.ndarray) -> bool:
    """Whether kernels can read the scores, and there is a row of them for each token."""
    return is_batch(scores, Form.LIST) and numpy.array_equal(scores.lengths, lengths)


def slabs_of(scores: Batch) -> list[tuple[int, int]]:
    """Ranges of rows. With thousands of classes, a whole batch's scores would take gigabytes."""
    return list(pairwise([*range(0, scores.n_rows, slab_rows(scores.width)), scores.n_rows]))


def ids_of_classes(classes: numpy.ndarray, id_of: Callable[[int], int]) -> numpy.ndarray:
    """Asks only about the classes that occur."""
    used = numpy.bincount(classes).nonzero()[0]
    ids = numpy.empty(used[-1] + 1, "uint64")
    ids[used] = numpy.fromiter(map(id_of, used.tolist()), "uint64", len(used))
    return ids[classes]


class ArgmaxClassifier(TokenClassifier, BatchUpdating):
    """spaCy's tagger and its subclasses, which take each token's best class."""

    __slots__ = ()
    _update_name = "Tagger.update"

    @cached_property
    def _known_truths(self) -> Unsaved[tuple[object, Memo]]:
        return Unsaved()

    def _release(self) -> Component:
        vars(self).pop("_known_truths", None)
        return super()._release()

    def _once_each(self, keys: numpy.ndarray, compute: Compute) -> numpy.ndarray:
        """A gold value has the same truth in every step, until the labels change."""
        settings, known = (self._stock.labels, self.cfg.get("neg_prefix")), self._known_truths
        if known.value is None or known.value[0] != settings:
            known.value = settings, Memo()
        return known.value[1].get(keys, compute)

    def _add_gradients(self, examples: ExampleBatch) -> float:
        scores, backprop = self._begin_update(examples.predicted)
        loss, d_scores = self._loss(examples, scores, is_update=True)
        backprop(d_scores)
        return loss
