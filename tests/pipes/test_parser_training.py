"""Training gives spaCy's losses and gradients, with the device out of the step loop."""

import random
from unittest import mock

import numpy as np
import pytest
from parsing import Spec, accelerated, both, load, parameters, plain_docs
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Adam, fix_random_seed, use_ops

from ops_plugin.pipes.parser import scorer


def make_examples(nlp, lengths=(6, 1, 0, 14, 30, 3), entity="B-C"):
    """The words decide the labels, so that they can be learnt."""
    examples = []
    for doc in plain_docs(nlp, lengths):
        words = [token.text.strip() or "z" for token in doc]
        heads = [i + 1 if word < "f" and i + 1 < len(words) else None for i, word in enumerate(words)]
        last = None
        for i in range(len(words)):
            if heads[i] is None:
                heads[i] = last = i if last is None else last
        deps = ["ROOT" if head == i else "a" if head > i else "dep" for i, head in enumerate(heads)]
        ents = ["B-A" if word in "abc" else f"B-{entity}" if word in "def" else "O" for word in words]
        for i in range(1, len(words)):
            if ents[i] == "B-A" and ents[i - 1][2:] == "A":
                ents[i] = "I-A"
        gold = Doc(nlp.vocab, words, heads=heads, deps=deps, ents=ents)
        examples.append(Example(Doc(nlp.vocab, words), gold))
    return examples


def update(nlp):
    return nlp.update(make_examples(nlp), sgd=False)


def update_twice(nlp):
    return nlp.update(make_examples(nlp, [5, 8]), sgd=False, losses=update(nlp))


def update_with_unseen_classes(nlp):
    nlp.pipeline[-1][1].add_label("LATE")
    # The first update masks the new classes, and the second only those that the first did not see.
    losses = nlp.update(make_examples(nlp, entity="LATE"), sgd=False)
    return nlp.update(make_examples(nlp, entity="LATE"), sgd=False, losses=losses)


def update_with_presets(nlp):
    """Our oracle leaves the second doc to spaCy's."""
    examples = make_examples(nlp, [14, 15, 16])
    examples[1].predicted[-1].is_sent_start = False
    return nlp.update(examples, sgd=False)


def update_beam(nlp):
    nlp.pipeline[-1][1].cfg.update(beam_width=3, beam_update_prob=1.0)
    # Short docs: once both beams make the same move, rounding decides which step is the worst violation.
    return nlp.update(make_examples(nlp, [2, 0, 3, 1, 3]), sgd=False)


def rehearse(nlp):
    nlp.resume_training()
    pipe = nlp.pipeline[-1][1]
    lower = pipe.model.get_ref("lower")
    lower.set_param("W", lower.get_param("W") * 1.5)
    return pipe.rehearse(make_examples(nlp, [6, 1, 14]))


def fixed_mask(shape, rate):
    """The same for every state, so that it does not matter how many rows are drawn at once."""
    return np.broadcast_to((np.arange(shape[-1]) % 10 >= 10 * rate) / (1 - rate), shape).astype("float32")


def test_hidden_masks_have_the_rate_and_follow_the_seed():
    np.random.seed(0)
    first, second = (scorer.draw_masks((1001, 101), 0.1) for _ in range(2))
    np.random.seed(0)
    assert np.array_equal(scorer.draw_masks((1001, 101), 0.1), first)
    assert not np.array_equal(first, second)
    assert set(np.unique(first)) == {0, np.float32(1 / 0.9)}
    assert abs((first == 0).mean() - 0.1) < 0.004  # four standard deviations


def losses_and_gradients(nlp, train):
    random.seed(0)
    with (
        mock.patch("thinc.backends.ops.Ops.get_dropout_mask", staticmethod(fixed_mask)),
        mock.patch.object(scorer, "draw_masks", fixed_mask),
    ):
        losses = train(nlp)
    gradients = [(f"{n.name}.{name}", n.ops.to_numpy(n.get_grad(name))) for n, name in parameters(nlp)]
    return {name: float(loss) for name, loss in losses.items()}, gradients


@pytest.mark.parametrize("kind", both)
@pytest.mark.parametrize(
    "shape, train",
    [
        ({}, update_twice),
        ({"hidden": 7, "pieces": 1}, update),
        ({"hidden": 130, "pieces": 3, "extra": True}, update),
        ({"upper": False, "pieces": 1}, update),
        ({"upper": False, "pieces": 2}, update),
        ({"encoder": "listener"}, update),
        ({"encoder": "unknown"}, update),
        ({"settings": (("update_with_oracle_cut_size", 6),)}, update),
        ({"settings": (("update_with_oracle_cut_size", 6),)}, update_with_presets),
        ({}, update_with_unseen_classes),
        ({"upper": False}, update_with_unseen_classes),
        ({}, update_beam),
        ({}, rehearse),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_loss_and_gradients_are_spacys(ops, kind, shape, train):
    spec = Spec(kind, **shape)
    with use_ops("numpy"):
        expected_losses, expected = losses_and_gradients(load(spec), train)
    refusal = AssertionError("spaCy's step model ran")
    with (
        accelerated(ops, spec) as nlp,
        mock.patch("spacy.ml.tb_framework.ParserStepModel", side_effect=refusal),
    ):
        losses, gradients = losses_and_gradients(nlp, train)
    assert losses == pytest.approx(expected_losses, rel=1e-5)
    for (name, actual), (_, wanted) in zip(gradients, expected, strict=True):
        assert wanted.any(), name
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-5 * abs(wanted).max(), err_msg=name)


def test_each_state_gets_a_fresh_dropout_mask(ops, monkeypatch):
    monkeypatch.setattr(scorer, "_MASK_ROWS", 4)
    with accelerated(ops, Spec("ner", hidden=130, pieces=3, extra=True)) as nlp:
        pipe, docs = nlp.get_pipe("ner"), plain_docs(nlp, [3])
        steps, _ = pipe.model.begin_update(docs)
        state = pipe.moves.init_batch(docs)
        scores = np.concatenate([steps.begin_update(state * n)[0] for n in (1, 2, 3, 9)])
        assert len(np.unique(scores, axis=0)) == 15
        np.testing.assert_array_equal(steps.predict(state), steps.predict(state))


def train_for(nlp, steps, seed=0, drop=0.0):
    fix_random_seed(seed)
    examples, optimizer = make_examples(nlp, [10] * 8), Adam(0.01)
    for _ in range(steps):
        nlp.update(examples, sgd=optimizer, drop=drop)
    return examples


@pytest.mark.parametrize("kind", both)
def test_training_repeats_bit_for_bit(ops, kind):
    def trained(seed):
        with accelerated(ops, Spec(kind)) as nlp:
            train_for(nlp, 3, seed, drop=0.2)
            return nlp.get_pipe(kind).model.to_bytes()

    assert trained(0) == trained(0) != trained(1)


@pytest.mark.parametrize("kind, score", [("parser", "dep_las"), ("ner", "ents_f")])
def test_learns_a_toy_set(ops, kind, score):
    with accelerated(ops, Spec(kind)) as nlp:
        assert nlp.evaluate(train_for(nlp, 0))[score] < 0.5
        assert nlp.evaluate(train_for(nlp, 40))[score] > 0.95


@pytest.mark.parametrize("kind", both)
def test_device_calls_do_not_grow_with_docs_or_steps(emulator_ops, kind):
    counts, seen = emulator_ops._device.counts, []
    with accelerated(emulator_ops, Spec(kind)) as nlp:
        optimizer = Adam()
        for lengths in ([4], [4, 5], [20] * 20):
            counts.clear()
            nlp.update(make_examples(nlp, lengths), sgd=optimizer, drop=0.1)
            seen.append(dict(counts))
    assert seen[1] == seen[2]
    assert seen[1]["waits"] == 1
