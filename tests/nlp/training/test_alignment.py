"""Gold values in bulk, against `Example.get_aligned`."""

import spacy
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.attrs import SENT_START, TAG
from spacy.tokens import Doc
from spacy.training import Alignment, Example

from ops_plugin.nlp.training.alignment import FrozenExample, aligned, frozen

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
