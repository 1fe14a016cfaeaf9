"""The kernels' cuts, states and costs against spaCy's, on random trees, entities and tokenizations."""

import random
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from parsing import Spec, accelerated, assert_same_training, both, load, parameters, trained
from spacy.ml.parser_model import ParserStepModel
from spacy.tokens import Doc, Span
from spacy.training import Example
from thinc.api import use_ops

from ops_plugin.ops.fused import exploring
from ops_plugin.ops.fused.exploring import Exploration

pytestmark = pytest.mark.filterwarnings(r"ignore:\[W030\]")

N_BATCHES = 12
SPACYS_INVALID, OUR_INVALID = 9000, 32767


def random_heads(rng, start, stop):
    """A tree over these tokens, whose arcs may cross."""
    order = rng.sample(range(start, stop), stop - start)
    heads = {token: rng.choice(order[:i] or order[:1]) for i, token in enumerate(order)}
    return [heads[token] for token in range(start, stop)]


def random_spans(rng, doc, labels, share):
    bounds = [0, *(i for i in range(1, len(doc)) if rng.random() < 0.5), len(doc)]
    return [Span(doc, a, b, rng.choice(labels)) for a, b in pairwise(bounds) if rng.random() < share]


def random_reference(rng, vocab, words):
    n, gaps = len(words), rng.choice([0, 0, 0, 0.3, 0.8, 1])
    bounds = [0, *(i for i in range(1, n) if rng.random() < 0.2), n]
    heads = [head for start, stop in pairwise(bounds) for head in random_heads(rng, start, stop)]
    labels = ["a", "b", "dep", "new", "subtok"]
    deps = ["ROOT" if head == i else rng.choice(labels) for i, head in enumerate(heads)]
    gold = Doc(
        vocab, words, [False] * n, heads=heads, deps=[None if rng.random() < gaps else d for d in deps]
    )
    entities = [
        span for span in random_spans(rng, gold, ["A", "B-C"], 0.4 * (1 - gaps)) if span[0].text.strip()
    ]
    gold.set_ents(entities, default="missing" if gaps else "outside")
    if rng.random() < 0.5:
        wrong = [span for _ in range(3) for span in random_spans(rng, gold, ["A", "B-C", "other"], 0.5)]
        gold.spans["wrong"] = [span for span in wrong if span not in entities or rng.random() < 0.05]
    return gold


def random_example(rng, vocab):
    words = [rng.choice(["ab", "cd", "ef"] * 9 + ["\n\n"]) for _ in range(rng.randint(1, 20))]
    text, noise = "".join(words), rng.choice([0, 0, 0.05, 0.2])
    cuts = [i for i in range(1, len(text)) if (i % 2 == 0) != (rng.random() < noise)]
    predicted = Doc(vocab, [text[a:b] for a, b in pairwise([0, *cuts, len(text)])], [False] * (len(cuts) + 1))
    for _ in range(rng.choice([0, 0, 0, 0, 1, 2])):
        rng.choice(predicted).is_sent_start = rng.random() < 0.5
    if rng.random() < 0.15:
        presets = random_spans(rng, predicted, ["A"], 0.2)
        predicted.set_ents(presets[::2], blocked=presets[1::2], default="unmodified")
    return Example(predicted, random_reference(rng, vocab, words))


def spec_of(kind, **options):
    settings = (("incorrect_spans_key", "wrong"),) if kind == "ner" else (("learn_tokens", True),)
    return Spec(kind, labels=("a", "subtok", "dep", "b", "a||b"), settings=settings, **options)


def recording(pipe, steps):
    """A copy of spaCy's component that notes the features and the costs of each state that it trains."""
    reader = SimpleNamespace(state2vec=SimpleNamespace(nF=pipe.model.get_ref("lower").get_dim("nF")))

    class Recording(type(pipe)):
        def set_output(self, n_classes):
            """The constructor calls this, which would replace a model's layers."""

        def get_batch_loss(self, states, golds, scores, losses):
            features = ParserStepModel.get_token_ids(reader, states).tolist()
            for state, gold, tokens in zip(states, golds, features, strict=True):
                gold.update(state)
                steps.append((tokens, [self.moves.get_cost(state, gold, i) for i in range(scores.shape[1])]))
            return super().get_batch_loss(states, golds, scores, losses)

    recorder = Recording(pipe.vocab, pipe.model, pipe.name, pipe.moves)
    recorder.cfg = pipe.cfg
    return recorder


def recorded_steps(exploration, ops):
    """In spaCy's order, which advances all cuts together."""
    records = exploration.records[exploration.steps.argsort(kind="stable")]
    features, costs = (ops.to_numpy(each)[records] for each in (exploration.features, exploration.costs))
    costs[costs == OUR_INVALID] = SPACYS_INVALID
    return list(zip((features // features.shape[1] - 1).tolist(), costs.tolist(), strict=True))


def step_or_error(nlp, pipe, seed):
    rng = random.Random(seed)
    examples = [random_example(rng, nlp.vocab) for _ in range(rng.randint(1, 3))]
    examples.insert(rng.randrange(2), Example(Doc(nlp.vocab), Doc(nlp.vocab)))
    pipe.cfg["update_with_oracle_cut_size"] = rng.choice([0, 2, 6, 6, 100])
    n_classes = pipe.moves.n_moves
    pipe.model.attrs["unseen_classes"] = set(
        rng.sample(range(n_classes), rng.choice([0, 0, 2, n_classes - 2]))
    )
    for node, name in parameters(nlp):
        node.set_grad(name, node.ops.alloc_f(node.get_param(name).shape))
    try:
        return trained(nlp, lambda nlp: pipe.update(examples), seed=seed)
    except (ValueError, IndexError) as error:
        return str(error)


def compare_batches(ops, spec, seeds, prepare=lambda pipe: None):
    """Gives how many steps were compared."""
    with use_ops("numpy"):
        stock = load(spec)
    spacys_steps, n_steps = [], 0
    recorder = recording(stock.get_pipe(spec.kind), spacys_steps)
    learn = mock.patch.object(Exploration, "learn", autospec=True, side_effect=Exploration.learn)
    with accelerated(ops, spec) as nlp, learn as learning:
        pipe = nlp.get_pipe(spec.kind)
        prepare(pipe), prepare(recorder)
        for seed in seeds:
            spacys_steps.clear(), learning.reset_mock()
            with use_ops("numpy"):
                expected = step_or_error(stock, recorder, seed)
            actual = step_or_error(nlp, pipe, seed)
            if isinstance(expected, str):
                assert actual == expected, seed
                continue
            steps = recorded_steps(learning.call_args.args[0], ops) if learning.called else []
            assert steps == spacys_steps, seed
            assert_same_training(actual, expected)
            n_steps += len(steps)
    return n_steps


@pytest.mark.parametrize("kind", both)
@pytest.mark.parametrize(
    "first_seed, options",
    [
        (0, {}),
        (10_000, {"extra": True, "favoured": "SB"}),
        (20_000, {"favoured": "DI"}),
        (30_000, {"upper": False, "pieces": 1}),
    ],
    ids=str,
)
def test_each_state_and_cost_is_spacys(ops, kind, first_seed, options):
    seeds = range(first_seed, first_seed + N_BATCHES)
    assert compare_batches(ops, spec_of(kind, **options), seeds) > 6 * N_BATCHES


@pytest.mark.parametrize("kind", both)
def test_unseen_classes_win_ties_as_in_spacy(ops, kind):
    def clear_scores(pipe):
        upper = pipe.model.get_ref("upper")
        for name in "Wb":
            upper.set_param(name, np.zeros_like(upper.get_param(name)))

    assert compare_batches(ops, spec_of(kind), range(N_BATCHES), clear_scores) > 6 * N_BATCHES


@pytest.mark.parametrize("kind", both)
def test_a_block_takes_several_cuts_of_a_doc(ops, kind, monkeypatch):
    monkeypatch.setattr(exploring, "_MOST_BLOCKS_PER_DOC", 2)
    assert compare_batches(ops, spec_of(kind), range(N_BATCHES)) > 6 * N_BATCHES
