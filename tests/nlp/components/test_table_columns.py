"""A table's spans, categories and vectors are those of spaCy's docs, and need no docs."""

import random
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from fusion import pipelines as p
from fusion.compare import assert_close, counted, noise
from spacy.language import Language
from spacy.vectors import Vectors
from thinc.api import get_current_ops

from ops_plugin import accelerate, activate, to_arrow
from ops_plugin.nlp.tokens.tokenizer import TextSource

pytestmark = pytest.mark.usefixtures("tokenized_in_batches")
WORDS = [*(row[0] for row in p.WORDS), "Dog", "Ærø", "\n", " "]
SHARED = "tok2vec", {"model": p.encoder()}


def texts(n):
    rng = random.Random(0)
    return [" ".join(rng.choices(WORDS, k=(7, 0, 1, 12)[i % 4])) for i in range(n)]


def with_no_docs():
    return mock.patch.object(TextSource, "docs", side_effect=AssertionError)


def classifiers():
    preset = {"@misc": "spacy.preset_spans_suggester.v1", "spans_key": "sc"}
    finders = [
        p.span_finder(p.LISTENER, spans_key=key, max_length=3, threshold=0.3) for key in ("sc", "other")
    ]
    nlp = p.blank([SHARED, finders[0], p.spancat("spancat", p.LISTENER, suggester=preset), p.ensemble()])
    nlp.add_pipe("span_finder", "second_finder", config=finders[1][1])
    nlp.add_pipe("textcat_multilabel", config={"model": p.bow(3, False)})
    return p.initialized(nlp)


def test_spans_and_categories(device):
    docs = list(classifiers().pipe(texts(9)))
    expected = [
        {
            "spans": [
                {
                    "start": s.start_char,
                    "end": s.end_char,
                    "label": s.label_,
                    "text": s.text,
                    "kb_id": "",
                    "key": key,
                }
                for key, group in doc.spans.items()
                for s in group
            ],
            "cats": doc.cats,
        }
        for doc in docs
    ]
    assert {(span["key"], span["label"]) for row in expected for span in row["spans"]} == {
        ("sc", "X"),
        ("sc", "Y"),
        ("other", ""),
    }
    activate(device)
    nlp = accelerate(classifiers())
    with with_no_docs():
        assert_close(to_arrow(nlp, texts(9), columns=["spans", "cats"]).to_pylist(), expected)
    # Its own `pipe` makes the table read docs.
    nlp.get_pipe("textcat").pipe = nlp.get_pipe("textcat").pipe
    assert_close(to_arrow(nlp, texts(9), columns=["spans", "cats"]).to_pylist(), expected)


def test_a_pipeline_with_no_spans_has_empty_lists(device):
    activate(device)
    nlp = accelerate(p.initialized(p.blank([SHARED])))
    assert to_arrow(nlp, texts(3), columns=["spans"])["spans"].to_pylist() == [[], [], []]


@Language.component("tests_double_tensor")
def double_tensor(doc):
    doc.tensor = doc.tensor[:5] * 2
    return doc


@Language.component("tests_own_vector")
def own_vector(doc):
    if len(doc) == 1:
        doc.vector = np.float32([1, 2])
    elif len(doc) < 9:
        doc.user_hooks["vector"] = lambda doc: np.float32([len(doc)])
    return doc


def with_vectors(kind):
    nlp = p.initialized(p.blank([SHARED], kind if kind in ("default", "floret") else None))
    if kind == "by norm":
        nlp.vocab.vectors = Vectors(
            strings=nlp.vocab.strings, data=noise(3, 5), keys=["dog", "not", "oslo"], attr="NORM"
        )
    if kind.startswith("tests_"):
        nlp.add_pipe(kind)
    if nlp.vocab.vectors.size:
        nlp.vocab.vectors.to_ops(get_current_ops())
    return nlp


@pytest.mark.parametrize(
    "kind", ["tensors", "default", "floret", "by norm", "tests_double_tensor", "tests_own_vector"]
)
def test_vectors(device, kind):
    expected = [doc.vector for doc in with_vectors(kind).pipe(texts(9))]
    assert_close(list(map(np.float32, vectors_of(with_vectors(kind), 9))), expected)
    activate(device)
    nlp = accelerate(with_vectors(kind))
    with nullcontext() if kind.startswith("tests_") else with_no_docs():
        assert_close(list(map(np.float32, vectors_of(nlp, 9))), expected)


def vectors_of(nlp, n_texts):
    return to_arrow(nlp, texts(n_texts), columns=["vector"])["vector"].to_pylist()


@pytest.mark.parametrize("kind", ["tensors", "default", "floret"])
@pytest.mark.parametrize("has_docs", [False, True])
def test_the_launches_and_waits_for_vectors_do_not_grow_with_the_texts(kind, has_docs):
    activate("emulator")
    nlp = accelerate(with_vectors(kind))
    if has_docs:
        nlp.make_doc = lambda text: nlp.tokenizer(text)
    few, many = (counted(lambda n=n: vectors_of(nlp, n)) for n in (20, 60))
    assert few == many and few["launches"]
