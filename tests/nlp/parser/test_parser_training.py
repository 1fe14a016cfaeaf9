"""Training gives spaCy's losses and gradients, with the device out of the step loop."""

from unittest import mock

import numpy as np
import pytest
from parsing import Spec, accelerated, assert_same_training, both, load, plain_docs, trained
from spacy.tokens import Doc, Span
from spacy.training import Example
from thinc.api import Adam, fix_random_seed, use_ops

from ops_plugin.nlp.components.parser import golds, state_scorer
from ops_plugin.nlp.training.alignment import FrozenExample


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


def test_hidden_masks_have_the_rate_and_follow_the_seed():
    np.random.seed(0)
    first, second = (state_scorer.draw_masks((1001, 101), 0.1) for _ in range(2))
    np.random.seed(0)
    assert np.array_equal(state_scorer.draw_masks((1001, 101), 0.1), first)
    assert not np.array_equal(first, second)
    assert set(np.unique(first)) == {0, np.float32(1 / 0.9)}
    assert abs((first == 0).mean() - 0.1) < 0.004  # four standard deviations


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
        expected = trained(load(spec), train)
    refusal = AssertionError("spaCy's step model ran")
    with (
        accelerated(ops, spec) as nlp,
        mock.patch("spacy.ml.tb_framework.ParserStepModel", side_effect=refusal),
    ):
        actual = trained(nlp, train)
    assert all(wanted.any() for _, wanted in expected.gradients)
    assert_same_training(actual, expected)


def test_each_state_of_spacys_loop_gets_a_fresh_dropout_mask(ops, monkeypatch):
    monkeypatch.setattr(state_scorer, "_MASK_ROWS", 4)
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
    def weights(seed):
        with accelerated(ops, Spec(kind)) as nlp:
            train_for(nlp, 3, seed, drop=0.2)
            return nlp.get_pipe(kind).model.to_bytes()

    assert weights(0) == weights(0) != weights(1)


@pytest.mark.parametrize("kind, score", [("parser", "dep_las"), ("ner", "ents_f")])
def test_learns_a_toy_set(ops, kind, score):
    with accelerated(ops, Spec(kind)) as nlp:
        assert nlp.evaluate(train_for(nlp, 0))[score] < 0.5
        assert nlp.evaluate(train_for(nlp, 40))[score] > 0.95


@pytest.mark.parametrize("kind", both)
def test_device_calls_do_not_grow_with_docs_or_steps(emulator_ops, kind):
    counts, seen = emulator_ops._device.counts, []
    with accelerated(emulator_ops, Spec(kind, settings=(("update_with_oracle_cut_size", 8),))) as nlp:
        optimizer = Adam()
        for lengths in ([4], [3, 16], [20] * 8 + [3, 40]):
            counts.clear()
            nlp.update(make_examples(nlp, lengths), sgd=optimizer, drop=0.1)
            seen.append(dict(counts))
    assert seen[1] == seen[2]
    assert seen[1]["waits"] == 3


def dropped_units(nlp):
    upper = nlp.get_pipe("ner").model.get_ref("upper")
    return ~upper.get_grad("W").any(axis=0)


def test_a_dropped_unit_is_dropped_in_both_passes(ops):
    spec = Spec("ner", hidden=130, pieces=3, extra=True)

    def one_move(nlp):
        return nlp.update([Example.from_dict(Doc(nlp.vocab, ["a"]), {"entities": ["U-A"]})], sgd=False)

    with accelerated(ops, spec) as nlp:
        fix_random_seed(0)
        actual, dropped = trained(nlp, one_move, rate=0.25), dropped_units(nlp)
    assert 15 < dropped.sum() < 50
    with use_ops("numpy"):
        assert_same_training(actual, trained(load(spec), one_move, mask=~dropped / 0.75))


@pytest.mark.parametrize("lengths", [[2], [1, 1]])
def test_each_state_has_a_mask_of_its_own(ops, lengths):
    with accelerated(ops, Spec("ner", hidden=130, pieces=3, extra=True)) as nlp:
        fix_random_seed(0)
        trained(nlp, lambda nlp: nlp.update(make_examples(nlp, lengths), sgd=False), rate=0.5)
        # A quarter of the units are dropped twice. One mask for both states would drop half.
        assert 18 < dropped_units(nlp).sum() < 48


def test_hidden_units_are_dropped_whatever_drop_is(ops):
    with accelerated(ops, Spec("ner", hidden=130, pieces=3, extra=True)) as nlp:
        fix_random_seed(0)
        nlp.update(make_examples(nlp, [1]), sgd=False, drop=0.0)
        assert 3 < dropped_units(nlp).sum() < 25


@pytest.mark.parametrize("kind", both)
def test_an_example_is_aligned_once_until_it_changes(emulator_ops, kind):
    def change(examples):
        gold = examples[0].reference
        gold[0].dep_ = "dep" if gold[0].dep_ == "a" else "a"
        gold.set_ents([Span(gold, 1, 4, "A")], default="outside")

    def train(nlp):
        examples, losses = make_examples(nlp, [6, 5]), {}
        for epoch in range(4):
            if epoch == 2:
                change(examples)
            nlp.update(examples, sgd=False, losses=losses)
        return losses

    with use_ops("numpy"):
        expected = trained(load(Spec(kind)), train)
    with (
        accelerated(emulator_ops, Spec(kind)) as nlp,
        mock.patch.object(golds, "gold_rows", wraps=golds.gold_rows) as aligning,
    ):
        assert_same_training(trained(nlp, train), expected)
    assert aligning.call_count == 3


def test_a_partly_annotated_example_is_aligned_only_in_its_first_epoch(emulator_ops):
    with accelerated(emulator_ops, Spec("ner")) as nlp:
        examples = make_examples(nlp, [6, 5])
        examples[0].reference.set_ents([Span(examples[0].reference, 1, 3, "A")], default="missing")
        examples[1].reference.set_ents([], default="missing")
        nlp.update(examples, sgd=False)
        with mock.patch.object(FrozenExample, "__init__", side_effect=AssertionError):
            assert nlp.update(examples, sgd=False)["ner"] > 0


@pytest.mark.parametrize("kind", both)
def test_frozen_and_annotating_components(ops, kind):
    def train(nlp):
        nlp.add_pipe("sentencizer", config={"punct_chars": ["a", "b"]}, before=kind)
        examples = make_examples(nlp, [9, 12])
        for example in examples:
            example.reference.set_ents([], default="outside")
        return nlp.update(examples, sgd=False, exclude=["tok2vec"], annotates=["tok2vec", "sentencizer"])

    spec = Spec(kind, encoder="listener")
    with use_ops("numpy"):
        expected = trained(load(spec), train)
    with accelerated(ops, spec) as nlp:
        assert_same_training(trained(nlp, train), expected)
