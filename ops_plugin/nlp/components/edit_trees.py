"""The trainable lemmatizer, whose classes are trees of edits that turn a word into its lemma."""

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace

import numpy
import spacy.pipeline
from spacy.attrs import IDS, LEMMA, ORTH

from ...fusion.batch import Batch
from ...fusion.exchange import Value, export
from ...ops.ends import take_rows
from ...ops.fused.classes import TIED, best_classes
from ...upstream.spacy_internals import Component, lemmatizer_guesses
from ..component import Unsaved
from ..tokens.columns import Tokens
from ..tokens.distinct import Memo, hash_inputs, once_each
from ..tokens.examples import ExampleBatch
from .token_classifier import MISSING, TokenClassifier, are_scores_of, slabs_of

# The attributes of a token that are the ids of strings. `Doc.to_array` knows them by the same names.
_BACKOFFS = (
    *("orth", "lower", "norm", "shape", "prefix", "suffix", "lang"),
    *("lemma", "tag", "pos", "dep", "ent_type", "ent_id", "ent_kb_id"),
)
# spaCy trains the first class where a word's tree is too rare to have one.
_RARE_TREE_CLASS = 0
# It stands for the lemma of a word to which its tree does not apply.
_NO_LEMMA = 2**64 - 1


class _KnownLemmas:
    """The lemma for each word and class, for as long as the classes mean the same trees."""

    def __init__(self, lemmatizer: spacy.pipeline.EditTreeLemmatizer) -> None:
        self.memo, self._labels = Memo(), lemmatizer.cfg["labels"]
        self._state = lemmatizer.vocab, lemmatizer.trees, len(lemmatizer.trees), list(self._labels)

    def still_hold(self, lemmatizer: spacy.pipeline.EditTreeLemmatizer) -> bool:
        # `initialize` can put other trees under the same numbers, but it also makes a new list of labels.
        labels, trees = lemmatizer.cfg["labels"], lemmatizer.trees
        return labels is self._labels and (lemmatizer.vocab, trees, len(trees), labels) == self._state


class EditTreeLemmatizer(TokenClassifier, spacy.pipeline.EditTreeLemmatizer):
    _writes = _gold_attributes = (LEMMA,)

    def _truth_keys(self, examples: ExampleBatch, gold: numpy.ndarray) -> numpy.ndarray:
        return numpy.column_stack([examples.predicted.column(ORTH), gold])

    def _truth_finder(self) -> Callable[..., int]:
        strings = self.vocab.strings

        def find(word: int, lemma: int) -> int:
            if not lemma:
                return MISSING
            return self.tree2label.get(self.trees.add(strings[word], strings[lemma]), _RARE_TREE_CLASS)

        return find

    @cached_property
    def _known_lemmas(self) -> Unsaved[_KnownLemmas]:
        return Unsaved()

    def _release(self) -> Component:
        self.__dict__.pop("_known_lemmas", None)
        return super()._release()

    def _obstacle(self) -> str | None:
        if self.backoff is not None and self.backoff not in _BACKOFFS:
            return f"its backoff {self.backoff} is not the id of a string"
        return f"its top_k is {self.top_k}" if self.top_k < 1 else super()._obstacle()

    def _may_replay(self) -> bool:
        return self.top_k == 1 and super()._may_replay()

    def _write_scores(self, tokens: Tokens, scores: Value) -> None:
        if not are_scores_of(scores, tokens.lengths):
            self._set_on_docs(tokens, lemmatizer_guesses(self, tokens.docs(), export(scores)))
        elif self.top_k == 1:
            super()._write_scores(tokens, scores)
        else:
            parts = [self._first_that_apply(tokens, scores, *slab) for slab in slabs_of(scores)]
            self._write_lemmas(tokens, numpy.concatenate(parts))

    def _write_classes(self, tokens: Tokens, classes: numpy.ndarray) -> None:
        self._write_lemmas(tokens, self._lemmas(tokens, tokens.column(ORTH), classes))

    def _write_lemmas(self, tokens: Tokens, lemmas: numpy.ndarray) -> None:
        if numpy.count_nonzero(has_none := lemmas == _NO_LEMMA):
            lemmas = numpy.where(has_none, tokens.column(IDS[(self.backoff or "lemma").upper()]), lemmas)
        tokens.write(LEMMA, lemmas, overwrite=self.overwrite)

    def _first_that_apply(self, tokens: Tokens, scores: Batch, start: int, stop: int) -> numpy.ndarray:
        """The best tree applies to nearly all words. For the others, and in a tie, spaCy ranks the trees."""
        device, rows, words = scores.device, scores.read(start, stop), tokens.column(ORTH)[start:stop]
        classes = best_classes(device, rows, marks_ties=True)
        lemmas = self._lemmas(tokens, words, classes.clip(0))
        if len(asked := numpy.flatnonzero((lemmas == _NO_LEMMA) | (classes == TIED))):
            on_host = device.download(take_rows(device, device.dense(rows), device.upload(asked)))
            stand_ins = [SimpleNamespace(text=tokens.vocab.strings[word]) for word in words[asked].tolist()]
            trees = lemmatizer_guesses(self, [stand_ins], [on_host])[0].tolist()
            found = [
                self._apply(tokens, tree, word.text) for tree, word in zip(trees, stand_ins, strict=True)
            ]
            lemmas[asked] = numpy.array(found, "uint64")
        return lemmas

    def _lemmas(self, tokens: Tokens, words: numpy.ndarray, classes: numpy.ndarray) -> numpy.ndarray:
        inputs = numpy.array([words, classes.astype("uint64")])
        keys, strings, trees = hash_inputs(inputs), tokens.vocab.strings, self.cfg["labels"]

        def compute(places: numpy.ndarray) -> list[int]:
            pairs = zip(*inputs[:, places].tolist(), strict=True)
            return [self._apply(tokens, trees[number], strings[word]) for word, number in pairs]

        if tokens.vocab is not self.vocab:
            return once_each(keys, compute)
        known = self._known_lemmas.value
        if known is None or not known.still_hold(self):
            known = self._known_lemmas.value = _KnownLemmas(self)
        # A string that is made in a memory zone dies with the zone.
        return known.memo.get(keys, compute, keeps=not self.vocab.in_memory_zone)  # type: ignore[attr-defined]

    def _apply(self, tokens: Tokens, tree: int, word: str) -> int:
        """spaCy gives -1 for no tree."""
        lemma = self.trees.apply(tree, word) if tree >= 0 else None
        return _NO_LEMMA if lemma is None else tokens.vocab.strings.add(lemma)
