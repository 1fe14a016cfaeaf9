"""Lifted arcs go back to where spaCy puts them."""

from random import Random

import numpy as np
import pytest
from spacy.attrs import DEP, HEAD, SENT_START
from spacy.lang.xx import MultiLanguage
from spacy.tokens import Doc

from ops_plugin.nlp.components.parser.lifted_arcs import lower_arcs
from ops_plugin.nlp.tokens.columns import Tokens
from ops_plugin.upstream.spacy_internals import deprojectivize

LABELS = ["a", "b", "c", "a||b", "b||a", "c||c", "a||ROOT", "nsubj||a", "a||nsubj"]
VOCAB = MultiLanguage().vocab


def attach(rng, heads, start, stop, head):
    """Hangs the tokens from `start` up to `stop` beneath `head` as projective trees, or as sentences."""
    while start < stop:
        end = rng.randint(start + 1, stop)
        top = rng.randrange(start, end)
        heads[top] = top if head is None else head
        attach(rng, heads, start, top, top)
        attach(rng, heads, top + 1, end, top)
        start = end


def random_parse(rng):
    heads = [0] * rng.choice([0, 1, 5, 20, 60])
    attach(rng, heads, 0, len(heads), None)
    labels = rng.choice([LABELS, LABELS[:3], LABELS[:4]])
    deps = ["ROOT" if head == i else rng.choice(labels) for i, head in enumerate(heads)]
    return Doc(VOCAB, rng.choices(["word"] * 9 + ["\n"], k=len(heads)), heads=heads, deps=deps)


@pytest.mark.parametrize("seed", range(5))
def test_heads_labels_and_sentences_are_spacys(seed):
    rng = Random(seed)
    docs = [random_parse(rng) for _ in range(200)]
    tokens = Tokens.of(docs)
    before = tokens.rows([HEAD, DEP, SENT_START])
    offsets, labels, starts = before.T.copy()
    lifted = np.flatnonzero(["||" in token.dep_ for doc in docs for token in doc])
    lower_arcs(tokens, offsets.view("int64"), labels, starts, lifted)
    expected = Tokens.of(list(map(deprojectivize, docs))).rows([HEAD, DEP, SENT_START])
    assert np.count_nonzero(expected[:, 0] != before[:, 0]) > 100
    assert np.column_stack([offsets, labels, starts]).tolist() == expected.tolist()
