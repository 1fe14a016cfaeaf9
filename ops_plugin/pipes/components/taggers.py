"""Components that give each token a class: choices, loss and annotations a batch at a time."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy
import spacy.pipeline
from spacy.attrs import LEMMA, MORPH, ORTH, POS, SENT_START, TAG
from spacy.errors import Errors
from spacy.morphology import Morphology
from spacy.strings import get_string_id
from spacy.tokens import Doc
from spacy.training import Example, validate_examples
from thinc.api import Optimizer, set_dropout_rate

from ...fusion.batch import Batch, as_batch, export, lengths_of, split
from ...fusion.plan import device_of, kind_of, run_layer
from ...ops.fused.classes import MISSING, best_classes, cross_entropy, negated
from ...ops.support.checks import I32, I64
from ..docs.alignment import aligned
from ..steps.layers import read_attributes

# For shorter docs, a loop over the tokens costs less than the two calls that move whole columns.
_BULK_TOKENS = 48


class _TokenClassifier:
    """Goes before spaCy's class, whose methods take over wherever these do not apply."""

    __slots__ = ()
    model: Any
    cfg: Any
    name: str
    _gold: Sequence[int]

    def _truth_finder(self) -> Callable[..., int]:
        """A function from a token's `_keys` to its truth. KeyError leaves it to spaCy."""
        raise NotImplementedError

    def _smoothing(self) -> float:
        return 0.0

    def _score(self, docs: Sequence[Doc]) -> Batch | None:
        if not kind_of(self.model) or not any(map(len, docs)):
            return None
        return as_batch(device_of(self.model), run_layer(self.model, docs, False)[0])

    def _loss(self, examples: Sequence[Example], scores: Any) -> tuple[float, Batch] | None:
        batch = as_batch(device_of(self.model), scores) if kind_of(self.model) else None
        if batch is None or not numpy.array_equal(batch.lengths, lengths_of(examples)):
            return None
        values, known = map(
            numpy.concatenate, zip(*[aligned(eg, self._gold) for eg in examples], strict=True)
        )
        known, truths = numpy.asarray(known.all(axis=1)), numpy.full(batch.rows, MISSING, I32)
        try:
            truths[known] = list(map(cache(self._truth_finder()), *self._keys(examples, values, known)))
        except KeyError:
            return None
        smoothing, n_classes = float(self._smoothing()), batch.width
        if smoothing and (not 0 < smoothing < (n_classes - 1) / n_classes or truths.min() < MISSING):
            return None
        if n_classes != len(self.labels):  # type: ignore[attr-defined]
            return None
        loss, d_scores = cross_entropy(batch.device, batch.data, truths, smoothing)
        return loss, batch.maker()(d_scores)

    def _keys(
        self, examples: Sequence[Example], values: numpy.ndarray, known: numpy.ndarray
    ) -> list[list[int]]:
        return values[known].T.tolist()

    def get_loss(self, examples: Iterable[Example], scores: Any) -> tuple[float, Any]:
        validate_examples(examples, f"{type(self).__name__}.get_loss")
        result = self._loss(list(examples), scores)
        if result is None:
            return super().get_loss(examples, scores)  # type: ignore[misc]
        if numpy.isnan(result[0]):
            raise ValueError(Errors.E910.format(name=self.name))
        return result[0], export(result[1])


class _Tagging(_TokenClassifier):
    __slots__ = ()

    def predict(self, docs: Sequence[Doc]) -> list[Any]:
        batch = self._score(docs)
        if batch is None:
            return super().predict(docs)  # type: ignore[misc]
        return split(best_classes(batch.device, batch.data).astype(I64), batch.lengths)

    def update(
        self,
        examples: Sequence[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        validate_examples(examples, "Tagger.update")
        docs, result = [example.predicted for example in examples], None
        if kind_of(self.model) and any(map(len, docs)):
            set_dropout_rate(self.model, drop)
            scores, backprop = run_layer(self.model, docs, True)
            result = self._loss(list(examples), scores)
        if result is None:
            return super().update(examples, drop=drop, sgd=sgd, losses=losses)  # type: ignore[misc]
        loss, d_scores = result
        if numpy.isnan(loss):
            raise ValueError(Errors.E940)
        backprop(d_scores)
        if sgd not in (None, False):
            self.finish_update(sgd)  # type: ignore[attr-defined]
        losses = {} if losses is None else losses
        losses[self.name] = losses.get(self.name, 0.0) + loss
        return losses


@lru_cache(maxsize=16)
def _hashes(labels: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(map(get_string_id, labels))


def _are_host_choices(docs: Any, choices: Any) -> bool:
    if not isinstance(docs, list | tuple) or set(map(type, choices)) != {numpy.ndarray}:
        return False
    return [ids.shape for ids in choices] == [(len(doc),) for doc in docs]


def _write(docs: Sequence[Doc], attributes: list[Any], values: numpy.ndarray, overwrite: bool) -> None:
    if not overwrite:
        old = read_attributes(docs, attributes).reshape(values.shape)
        values = numpy.where(old, old, values)
    for doc, rows in zip(docs, split(values, lengths_of(docs)), strict=True):
        doc.from_array(attributes, rows)


class Tagger(_Tagging, spacy.pipeline.Tagger):
    _gold = (TAG,)

    def _smoothing(self) -> float:
        return self.cfg["label_smoothing"]

    def _truth_finder(self) -> Callable[..., int]:
        numbers, prefix = {label: i for i, label in enumerate(self.labels)}, self.cfg["neg_prefix"]

        def find(tag: int) -> int:
            label = self.vocab.strings[tag]
            if prefix and label.startswith(prefix):
                return negated(numbers[label.removeprefix(prefix)])
            return numbers[label] if label else MISSING

        return find

    def set_annotations(self, docs: Any, batch_tag_ids: Any) -> None:
        tags = _hashes(self.labels)
        if sum(map(len, batch_tag_ids)) >= _BULK_TOKENS * len(batch_tag_ids) and _are_host_choices(
            docs, batch_tag_ids
        ):
            values = numpy.array(tags, "uint64")[numpy.concatenate(batch_tag_ids)]
            return _write(docs, [TAG], values, self.cfg["overwrite"])
        # Half of the time in spaCy's loop goes to hashing each token's label, so it gets them hashed.
        hashed = SimpleNamespace(
            cfg=self.cfg, labels=tuple(range(len(tags))), vocab=SimpleNamespace(strings=tags)
        )
        choices = [ids.tolist() if type(ids) is numpy.ndarray else ids for ids in batch_tag_ids]
        spacy.pipeline.Tagger.set_annotations(hashed, docs, choices)


class Morphologizer(_Tagging, spacy.pipeline.Morphologizer):
    _gold = (POS, MORPH)

    def _smoothing(self) -> float:
        return self.cfg["label_smoothing"]

    def _truth_finder(self) -> Callable[..., int]:
        numbers, strings = {label: i for i, label in enumerate(self.labels)}, self.vocab.strings

        def find(pos: int, morph: int) -> int:
            if not pos and not morph:
                return MISSING
            features = Morphology.feats_to_dict(strings[morph]) | (
                {self.POS_FEAT: strings[pos]} if pos else {}
            )
            return numbers.get(strings[self.vocab.morphology.add(features)], MISSING)

        return find

    def set_annotations(self, docs: Any, batch_tag_ids: Any) -> None:
        if self.cfg["extend"] or not _are_host_choices(docs, batch_tag_ids):
            return super().set_annotations(docs, batch_tag_ids)
        ids, labels = numpy.concatenate(batch_tag_ids), self.labels
        meanings = numpy.zeros((len(labels), 2), "uint64")
        for i in numpy.unique(ids).tolist():
            # `from_array` looks it up in the docs' vocabulary, which need not be ours.
            morph = docs[0].vocab.morphology.add(self.cfg["labels_morph"].get(labels[i], 0))
            meanings[i] = self.cfg["labels_pos"].get(labels[i], 0), morph
        _write(docs, [POS, MORPH], meanings[ids], self.cfg["overwrite"])


class SentenceRecognizer(_Tagging, spacy.pipeline.SentenceRecognizer):
    _gold = (SENT_START,)

    def _truth_finder(self) -> Callable[..., int]:
        return lambda sent_start: int(sent_start == 1)


class EditTreeLemmatizer(_TokenClassifier, spacy.pipeline.EditTreeLemmatizer):  # type: ignore[misc]
    _gold = (LEMMA,)

    def _keys(
        self, examples: Sequence[Example], values: numpy.ndarray, known: numpy.ndarray
    ) -> list[list[int]]:
        words = read_attributes([example.predicted for example in examples], ORTH)
        return [words[known].tolist(), values[known, 0].tolist()]

    def _truth_finder(self) -> Callable[..., int]:
        strings = self.vocab.strings
        return lambda word, lemma: (
            self.tree2label.get(self.trees.add(strings[word], strings[lemma]), 0) if lemma else MISSING
        )

    def predict(self, docs: Any) -> list[Any]:
        batch = self._score(docs)
        if batch is None:
            return super().predict(docs)
        if self.top_k != 1:
            # spaCy's own ranking, which settles ties in its own way.
            scores = split(batch.device.download(batch.data), batch.lengths)
            is_few = self.top_k <= spacy.pipeline.edit_tree_lemmatizer.TOP_K_GUARDRAIL
            return (self._scores2guesses_top_k_greater_1 if is_few else self._scores2guesses_top_k_guardrail)(
                docs, scores
            )

        @cache
        def tree_if_it_fits(word: int, label: int) -> int:
            tree = self.cfg["labels"][label]
            return MISSING if self.trees.apply(tree, docs[0].vocab.strings[word]) is None else tree

        trees = map(
            tree_if_it_fits,
            read_attributes(docs, ORTH).tolist(),
            best_classes(batch.device, batch.data).tolist(),
        )
        return split(numpy.fromiter(trees, I64, batch.rows), batch.lengths)
