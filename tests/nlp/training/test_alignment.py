"""Gold values in bulk, against `Example.get_aligned`."""

from collections import Counter

import numpy as np
import spacy
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.attrs import SENT_START, TAG
from spacy.tokens import Doc, Span
from spacy.training import Alignment, Example

from ops_plugin.nlp.tokens.examples import ExampleBatch
from ops_plugin.nlp.training.alignment import (
    FrozenExample,
    aligned,
    aligned_at_once,
    aligned_spans_at_once,
    frozen,
)

VOCAB = spacy.blank("xx").vocab  # a bare Vocab knows no whitespace


@st.composite
def tokenized(draw, text):
    """Cuts the text anywhere. Whitespace may be dropped, be a token or be part of one."""
    words, cut = [], True
    for letter in text.upper() if draw(st.integers(0, 9)) == 9 else text:
        if letter.isspace() and draw(st.booleans()):
            cut = True
            continue
        words += [letter] if cut else [words.pop() + letter]
        cut = draw(st.booleans())
    tags = [draw(st.sampled_from(["X", "X", "Y", ""])) for _ in words]
    return Doc(VOCAB, words, tags=tags, sent_starts=[draw(st.sampled_from([1, 0, -1])) for _ in words])


PAIRS = st.text("aé \n", max_size=9).flatmap(lambda text: st.tuples(tokenized(text), tokenized(text)))
SETTINGS = settings(max_examples=600, derandomize=True, database=None, deadline=None)


@SETTINGS
@given(PAIRS)
def test_matches_get_aligned(docs):
    example, attributes = Example(*docs), [TAG, SENT_START]
    values, known = aligned(example, attributes)
    for column, attribute in enumerate(attributes):
        pairs = zip(values[:, column].tolist(), known[:, column], strict=True)
        assert [value if is_known else None for value, is_known in pairs] == example.get_aligned(attribute)


@SETTINGS
@given(PAIRS)
def test_a_frozen_example_aligns_as_spacys(docs):
    def results(example):
        sides = example.alignment.x2y, example.alignment.y2x
        return [(side.data.tolist(), side.lengths.tolist()) for side in sides], example.get_aligned("TAG")

    assert results(FrozenExample(*docs)) == results(Example(*docs))


def test_whitespace_inside_a_gold_token_belongs_to_none():
    example = FrozenExample(Doc(VOCAB, ["a", "\n", "b"]), Doc(VOCAB, ["ab"]))
    assert example.alignment.y2x.data.tolist() == [0, 2]


def test_a_users_alignment_is_kept():
    docs, alignment = (Doc(VOCAB, ["colour"]), Doc(VOCAB, ["color"])), Alignment.from_indices([[0]], [[0]])
    assert frozen(Example(*docs, alignment=alignment)).alignment is alignment
    assert type(frozen(Example(*docs))) is FrozenExample


@st.composite
def cut_up(draw, text):
    """A doc with exactly this text. A space may be a token, be part of one or follow one."""
    words, spaces = [], []
    for letter in text:
        if words and not spaces[-1] and draw(st.integers(0, 2)):
            if letter == " " and draw(st.integers(0, 4)):
                spaces[-1] = True
            else:
                words[-1] += letter
        else:
            words, spaces = [*words, letter], [*spaces, False]
    return Doc(VOCAB, words, spaces, tags=[draw(st.sampled_from(["X", "X", "Y", ""])) for _ in words])


@st.composite
def example_with_spans(draw):
    text = draw(st.text("aΣ \n", max_size=7))
    cut = tokenized if draw(st.integers(0, 9)) == 9 else cut_up
    predicted, reference = draw(cut(text)), draw(cut(text))
    bounds = st.lists(st.integers(0, len(reference)), min_size=2, max_size=2).map(sorted)
    reference.spans["key"] = [
        Span(reference, *each, f"L{each}") for each in draw(st.lists(bounds, max_size=4))
    ]
    return Example(predicted, reference)


def test_a_batch_aligns_as_its_examples_do():
    n_taken = Counter()

    @SETTINGS
    @given(st.lists(example_with_spans(), min_size=1, max_size=3))
    def check(examples):
        found = aligned_at_once(ExampleBatch(examples), [TAG])
        spans = aligned_spans_at_once(ExampleBatch(examples), "key")
        if found:
            n_taken["tags"] += 1
            tags = [tag for example in examples for tag in example.get_aligned(TAG)]
            assert np.where(found[1], found[0], None)[:, 0].tolist() == tags
        if spans:
            n_taken["spans"] += len(spans.owners)
            assert list(zip(*(column.tolist() for column in spans), strict=True)) == [
                (place, [span.start, span.end], span.label)
                for place, example in enumerate(examples)
                for span in example.get_aligned_spans_y2x(example.reference.spans["key"], allow_overlap=True)
            ]

    check()
    assert min(n_taken["tags"], n_taken["spans"]) > 100


def test_letters_that_cross_into_the_next_doc_are_not_aligned():
    examples = [Example(Doc(VOCAB, [x]), Doc(VOCAB, [y])) for x, y in (("ab", "a"), ("c", "bc"))]
    assert aligned_at_once(ExampleBatch(examples), [TAG]) is None
