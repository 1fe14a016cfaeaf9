"""The trainable lemmatizer, whose classes are trees of edits that turn a word into its lemma."""

from collections.abc import Callable, Sequence

import numpy
import spacy.pipeline
from spacy.attrs import IDS, LEMMA, ORTH
from spacy.training import Example

from ...arrays import split_on_host
from ...fusion.exchange import Value, export
from ...upstream.spacy_internals import lemmatizer_guesses
from ..tokens.columns import Tokens, as_tokens
from .token_classifier import MISSING, TokenClassifier, are_scores_of

# The ids that a token has under the same names as `Doc.to_array`. Any other backoff is left to spaCy.
_BACKOFFS = "orth", "lower", "norm"
# An odd number that moves a word's id far from every other, for each class.
_PER_CLASS = numpy.uint64(0x9E3779B97F4A7C15)
# spaCy trains the first class where a word's tree is too rare to have one.
_RARE_TREE_CLASS = 0


class EditTreeLemmatizer(TokenClassifier, spacy.pipeline.EditTreeLemmatizer):
    _writes = _gold_attributes = (LEMMA,)

    def _truth_keys(self, examples: Sequence[Example], gold: numpy.ndarray) -> numpy.ndarray:
        return numpy.column_stack([as_tokens([example.predicted for example in examples]).column(ORTH), gold])

    def _truth_finder(self) -> Callable[..., int]:
        strings = self.vocab.strings

        def find(word: int, lemma: int) -> int:
            if not lemma:
                return MISSING
            return self.tree2label.get(self.trees.add(strings[word], strings[lemma]), _RARE_TREE_CLASS)

        return find

    @property
    def _writes_columns(self) -> bool:
        return self.top_k == 1 and self.backoff in (None, *_BACKOFFS)

    def _may_replay(self) -> bool:
        return self._writes_columns and super()._may_replay()

    def _write_scores(self, tokens: Tokens, scores: Value) -> None:
        if not are_scores_of(scores, tokens.lengths):
            by_doc = export(scores)
        elif self._writes_columns:
            return super()._write_scores(tokens, scores)
        else:
            by_doc = split_on_host(scores.device.download(scores.rows), scores.lengths)
        self._set_on_docs(tokens, lemmatizer_guesses(self, tokens.docs(), by_doc))

    def _write_classes(self, tokens: Tokens, classes: numpy.ndarray) -> None:
        words, strings, trees = tokens.column(ORTH), tokens.vocab.strings, self.cfg["labels"]
        pairs = words + _PER_CLASS * classes.astype("uint64")
        _, firsts, places = numpy.unique(pairs, return_index=True, return_inverse=True)
        texts = [
            self.trees.apply(trees[number], strings[word])
            for word, number in zip(words[firsts].tolist(), classes[firsts].tolist(), strict=True)
        ]
        lemmas = numpy.array([strings.add(text or "") for text in texts], "uint64")[places]
        if None in texts:
            has_no_tree = numpy.array([text is None for text in texts])[places]
            backoff = tokens.column(IDS[self.backoff.upper()] if self.backoff else LEMMA)
            lemmas = numpy.where(has_no_tree, backoff, lemmas)
        tokens.write(LEMMA, lemmas, overwrite=self.overwrite)
