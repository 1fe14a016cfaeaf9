"""The trainable lemmatizer, whose classes are trees of edits that turn a word into its lemma."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy
import spacy.pipeline
from spacy.attrs import LEMMA, ORTH
from spacy.strings import StringStore
from spacy.tokens import Doc
from spacy.training import Example

from ...fusion.exchange import export, split_on_host
from ...fusion.record import on_card_of
from ...ops.fused.classes import best_classes
from ...ops.support.checks import I64
from ...upstream.spacy_internals import lemmatizer_guesses
from ..tokens.columns import has_tokens, read_column, read_per_doc, work_for_the_wait
from .token_classifier import MISSING, TokenClassifier, are_scores_of

_NO_TREE = -1
# spaCy trains the first class where a word's tree is too rare to have one.
_RARE_TREE_CLASS = 0


class EditTreeLemmatizer(TokenClassifier, spacy.pipeline.EditTreeLemmatizer):
    _writes = _gold_attributes = (LEMMA,)

    def _truth_keys(self, examples: Sequence[Example], gold: numpy.ndarray) -> numpy.ndarray:
        return numpy.column_stack([read_column([example.predicted for example in examples], ORTH), gold])

    def _truth_finder(self) -> Callable[..., int]:
        strings = self.vocab.strings

        def find(word: int, lemma: int) -> int:
            if not lemma:
                return MISSING
            return self.tree2label.get(self.trees.add(strings[word], strings[lemma]), _RARE_TREE_CLASS)

        return find

    def predict(self, docs: Any) -> list[Any]:
        if self._obstacle() or not has_tokens(docs):
            return super().predict(docs)
        with on_card_of(self.model):
            scores = self._run_model(docs, False)[0]
            if not are_scores_of(scores, docs):
                return lemmatizer_guesses(self, docs, export(scores))
            if self.top_k != 1:
                return lemmatizer_guesses(
                    self, docs, split_on_host(scores.device.download(scores.rows), scores.lengths)
                )
            classes = best_classes(scores.device, scores.rows, work_for_the_wait(docs))
        return self._trees_that_fit(docs, split_on_host(classes, scores.lengths))

    def _may_replay(self) -> bool:
        return self.top_k == 1 and super()._may_replay()

    def _write_classes(self, docs: Sequence[Doc], classes: list[numpy.ndarray]) -> None:
        self.set_annotations(docs, self._trees_that_fit(docs, classes))

    def _trees_that_fit(self, docs: Sequence[Doc], classes: Sequence[numpy.ndarray]) -> list[numpy.ndarray]:
        @cache
        def tree_for(strings: StringStore, word: int, number: int) -> int:
            tree = self.cfg["labels"][number]
            return _NO_TREE if self.trees.apply(tree, strings[word]) is None else tree

        return [
            numpy.fromiter(map(tree_for, repeat(doc.vocab.strings), words.tolist(), numbers.tolist()), I64)
            for doc, words, numbers in zip(docs, read_per_doc(docs, [ORTH]), classes, strict=True)
        ]
