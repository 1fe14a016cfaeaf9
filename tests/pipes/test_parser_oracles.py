"""Our oracles and cuts against spaCy's, on random trees and tokenizations."""

import random
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import pytest
from parsing import Spec, accelerated, both, load
from spacy.ml.parser_model import ParserStepModel
from spacy.pipeline.transition_parser import Parser
from spacy.tokens import Doc, Span
from spacy.training import Example
from thinc.api import use_ops

from ops_plugin.pipes.docs.alignment import FrozenExample
from ops_plugin.pipes.parser import arc_oracle, dependencies, entities

pytestmark = pytest.mark.filterwarnings(r"ignore:\[W030\]")


def random_heads(rng, start, stop):
    """A tree over these tokens, whose arcs may cross."""
    order = rng.sample(range(start, stop), stop - start)
    heads = {token: rng.choice(order[:i] or order[:1]) for i, token in enumerate(order)}
    return [heads[token] for token in range(start, stop)]


def random_example(vocab, seed):
    rng = random.Random(seed)
    n, noise, has_gaps = rng.randint(1, 24), rng.choice([0, 0.1, 0.4]), rng.random() < 0.2
    words = [rng.choice(["ab", "cd", "ef"] * 9 + ["\n\n"]) for _ in range(n)]
    bounds = [0, *(i for i in range(1, n) if rng.random() < 0.2), n]
    heads = [head for start, stop in pairwise(bounds) for head in random_heads(rng, start, stop)]
    deps = ["ROOT" if head == i else rng.choice(["a", "b", "dep", "new"]) for i, head in enumerate(heads)]
    if has_gaps:
        deps = [None if rng.random() < 0.3 else dep for dep in deps]
    gold = Doc(vocab, words, [False] * n, heads=heads, deps=deps)
    bounds = [0, *(i for i in range(1, n) if rng.random() < 0.5), n]
    spans = [Span(gold, a, b, rng.choice(["A", "B-C"])) for a, b in pairwise(bounds) if rng.random() < 0.3]
    gold.set_ents(spans, default="missing" if has_gaps else "outside")
    if rng.random() < 0.1:
        gold.spans["wrong"] = [Span(gold, 0, 1, "other")]

    text = "".join(words)
    cuts = [i for i in range(1, len(text)) if (i % 2 == 0) != (rng.random() < noise / 2)]
    predicted = Doc(vocab, [text[a:b] for a, b in pairwise([0, *cuts, len(text)])], [False] * (len(cuts) + 1))
    if rng.random() < 0.1:
        predicted[rng.randrange(len(predicted))].is_sent_start = rng.random() < 0.5
    if rng.random() < 0.1:
        predicted.set_ents([Span(predicted, 0, 1, "A")], default="unmodified")
    return Example(predicted, gold)


def spec_of(kind):
    settings = (("incorrect_spans_key", "wrong"),) if kind == "ner" else ()
    return Spec(kind, labels=("a", "dep", "b"), settings=settings)


def or_error(call, *arguments):
    try:
        return call(*arguments)
    except (ValueError, IndexError) as error:
        return type(error)


@pytest.mark.parametrize("kind", both)
def test_the_oracle_chooses_spacys_moves(kind):
    with use_ops("numpy"):
        nlp = load(spec_of(kind))
    moves, compared = nlp.get_pipe(kind).moves, 0
    names = [moves.get_class_name(i) for i in range(moves.n_moves)]
    for seed in range(3000):
        example = random_example(nlp.vocab, seed)
        expected = or_error(moves.get_oracle_sequence, example)
        if kind == "ner":
            actual = entities.biluo_oracle(example, names, "wrong")
        else:
            actual = or_error(arc_oracle.arc_eager_oracle, example, names)
        if actual is not None and expected:
            assert actual == expected, seed
            compared += 1
    assert compared > 1000


@pytest.mark.parametrize("kind", both)
def test_docs_are_cut_where_spacy_cuts_them(emulator_ops, kind):
    def cuts(cls, examples):
        states, golds, length = cls._init_gold_batch(pipe, examples, 7)
        places = [(id(state.doc), list(state.stack), list(state.queue), state.arcs) for state in states]
        # Unlike the places, these are numbered across the batch.
        features = ParserStepModel.get_token_ids(SimpleNamespace(state2vec=SimpleNamespace(nF=8)), states)
        return places, features.tolist(), list(map(golds.index, golds)), length

    with accelerated(emulator_ops, spec_of(kind)) as nlp:
        pipe = nlp.get_pipe(kind)
        for seed in range(0, 600, 3):
            examples = [random_example(nlp.vocab, seed + i) for i in range(3)]
            frozen = [FrozenExample(example.x, example.y) for example in examples]
            assert or_error(cuts, type(pipe), frozen) == or_error(cuts, Parser, examples), seed


@pytest.mark.parametrize(
    "kind, module, oracle", [("parser", dependencies, "arc_eager_oracle"), ("ner", entities, "biluo_oracle")]
)
def test_an_update_asks_our_oracle(emulator_ops, kind, module, oracle):
    with (
        accelerated(emulator_ops, Spec(kind, settings=(("update_with_oracle_cut_size", 2),))) as nlp,
        mock.patch.object(module, oracle, wraps=getattr(module, oracle)) as asked,
    ):
        gold = Doc(nlp.vocab, [*"abcde"], heads=[0] * 5, deps=["ROOT", *"aaaa"], ents=["B-A", *"OOOO"])
        nlp.update([Example(Doc(nlp.vocab, [*"abcde"]), gold)])
    asked.assert_called_once()
