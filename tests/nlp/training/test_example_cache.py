"""What is remembered of examples is bounded, and never outlives a change to them."""

import pickle

import numpy as np
import pytest
from spacy.attrs import TAG
from spacy.tokens import Doc, Span
from spacy.training import Alignment, Example
from spacy.vocab import Vocab

from ops_plugin.nlp.training import example_cache


def example_of(*words, cls=Example, **options):
    vocab = Vocab()
    return cls(Doc(vocab, [*words]), Doc(vocab, [*words], tags=["A"] * len(words)), **options)


class Counting:
    def __init__(self):
        self.memo, self.n_made = example_cache.ExampleCache(), 0

    def make(self, example):
        self.n_made += 1
        return (np.zeros(1000),)

    def is_known(self, example):
        before = self.n_made
        self.memo.recall(example, self.make, [TAG], "key")
        return self.n_made == before


def merge(doc):
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[:2])


@pytest.mark.parametrize(
    "change",
    [
        lambda example: merge(example.predicted),
        lambda example: merge(example.reference),
        lambda example: setattr(example.reference[1], "tag_", "B"),
        lambda example: example.reference.spans.update(key=[Span(example.reference, 0, 1, "X")]),
        lambda example: example.reference.user_hooks.update(sents=iter),
    ],
)
def test_a_change_is_seen(change):
    counting, example = Counting(), example_of("a", "b", "c")
    assert not counting.is_known(example)
    assert counting.is_known(example.copy())
    change(example)
    assert not counting.is_known(example)


def test_subclasses_and_own_alignments_are_always_asked():
    class Own(Example):
        pass

    counting = Counting()
    counting.is_known(example_of("a"))
    assert not counting.is_known(example_of("a", cls=Own))
    assert not counting.is_known(example_of("a", alignment=Alignment.from_indices([[]], [[]])))


def test_the_longest_unused_goes_first(monkeypatch):
    monkeypatch.setattr(example_cache, "MOST_BYTES", 20_000)
    counting = Counting()
    found = [counting.is_known(example_of(word)) for word in "abacab"]
    assert found == [False, False, True, False, True, False]


def test_a_pickle_carries_nothing():
    counting = Counting()
    counting.is_known(example_of("a"))
    assert pickle.dumps(counting.memo) == pickle.dumps(example_cache.ExampleCache())
