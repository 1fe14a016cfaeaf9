"""Accelerated parsers remain spaCy components, and say when they keep spaCy's loop."""

import pickle
from unittest import mock

import pytest
import spacy
from parsing import (
    Spec,
    accelerated,
    annotations,
    both,
    check,
    load,
    on,
    oracle,
    pipe_all,
    plain_docs,
    without_spacys_loop,
)
from spacy.language import Language
from spacy.pipeline import DependencyParser, EntityRecognizer
from spacy.pipeline._parser_internals.ner import BiluoPushDown
from thinc.api import Model

import ops_plugin
from ops_plugin.nlp.components.parser import decoding

STOCK = {"parser": DependencyParser, "ner": EntityRecognizer}


class OwnMoves(BiluoPushDown):
    pass


class OwnRecognizer(EntityRecognizer):
    pass


@Language.factory("tests_own_moves")
def make_with_own_moves(nlp, name, model: Model):
    return EntityRecognizer(nlp.vocab, model, name, OwnMoves(nlp.vocab.strings))


@Language.factory("tests_own_class")
def make_own_class(nlp, name, model: Model):
    return OwnRecognizer(nlp.vocab, model, name)


def annotated(nlp):
    return annotations(pipe_all(nlp, plain_docs(nlp)))


@pytest.mark.parametrize(
    "spec, reason",
    [
        (Spec("parser", settings=(("beam_width", 2),), factory="beam_parser"), "beam search"),
        (Spec("ner", settings=(("beam_width", 2),), factory="beam_ner"), "beam search"),
        (Spec("ner", factory="tests_own_moves"), "custom transition system"),
    ],
)
def test_obstacles_are_reported(ops, spec, reason):
    expected = oracle(spec)
    with on(ops):
        nlp = load(spec)
        with pytest.warns(RuntimeWarning, match=f"{spec.kind} keeps spaCy's own loop.*{reason}"):
            ops_plugin.accelerate(nlp)
        summary = ops_plugin.explain(nlp).splitlines()[0]
        assert summary.startswith(f"{spec.kind}: spaCy's own loop") and reason in summary
        with mock.patch.object(decoding, "decode", side_effect=AssertionError("the kernel ran")):
            assert annotated(nlp) == expected
            assert annotations([nlp(plain_docs(nlp)[3])]) == expected[3:4]


def test_a_subclass_keeps_its_methods(ops):
    spec = Spec("ner", factory="tests_own_class")
    expected = oracle(spec)
    with pytest.warns(RuntimeWarning, match="ner keeps spaCy's own loop"), accelerated(ops, spec) as nlp:
        assert type(nlp.get_pipe("ner")) is OwnRecognizer
        assert "OwnRecognizer has no fused form" in ops_plugin.explain(nlp)
        assert annotated(nlp) == expected


def predict_and_set(nlp, docs):
    pipe = nlp.pipeline[-1][1]
    pipe.set_annotations(docs, pipe.predict(docs))
    return docs


@pytest.mark.parametrize("kind", both)
def test_predict_and_set_annotations(ops, kind):
    expected = oracle(Spec(kind))
    with accelerated(ops, Spec(kind)) as nlp:
        assert ops_plugin.explain(nlp).startswith(f"{kind}: decodes in a kernel")
        assert annotations(predict_and_set(nlp, plain_docs(nlp))) == expected


def pickled(nlp, docs):
    copied = pickle.loads(pickle.dumps(nlp))
    assert type(copied.pipeline[0][1]) is type(nlp.pipeline[0][1])
    return pipe_all(copied, plain_docs(copied))


def sourced(nlp, docs):
    other = spacy.blank("xx", vocab=nlp.vocab)
    other.add_pipe(nlp.pipe_names[0], source=nlp)
    return pipe_all(other, docs)


@pytest.mark.parametrize("kind", both)
@pytest.mark.parametrize("annotate", [pickled, sourced])
def test_copies_decode_in_the_kernel(ops, kind, annotate):
    check(ops, Spec(kind), plain_docs, annotate)


@pytest.mark.parametrize("kind", both)
@pytest.mark.parametrize("upper", [True, False])
def test_accelerate_and_restore_keep_the_state(ops, kind, upper):
    spec = Spec(kind, upper=upper)
    expected = oracle(spec)
    with on(ops):
        nlp = load(spec)
        before = nlp.get_pipe(kind)
        # An optimizer knows a layer by its id.
        data, ids = before.to_bytes(), [node.id for node in before.model.walk()]
        for change in (ops_plugin.accelerate, ops_plugin.accelerate, ops_plugin.restore):
            pipe = change(nlp).get_pipe(kind)
            assert (type(pipe) is STOCK[kind]) == (change is ops_plugin.restore)
            assert [node.id for node in pipe.model.walk()] == ids
            assert pipe.to_bytes() == data
            assert annotated(nlp) == expected


@pytest.mark.parametrize("kind", both)
def test_weights_may_come_after_accelerate(ops, kind, tmp_path):
    expected = oracle(Spec(kind))
    with accelerated(ops, Spec(kind)) as source, accelerated(ops, Spec(kind, seed=1)) as nlp:
        assert annotated(nlp) != expected
        source.to_disk(tmp_path)
        with without_spacys_loop(nlp, kind):
            assert annotated(nlp.from_disk(tmp_path)) == expected


@pytest.mark.parametrize("kind", both)
def test_earlier_references_share_the_state(ops, kind):
    expected = oracle(Spec(kind))
    with on(ops):
        nlp = load(Spec(kind))
        before = nlp.get_pipe(kind)
        ops_plugin.accelerate(nlp)
        assert annotations(before.pipe(plain_docs(nlp))) == expected
        before.add_label("LATE")
        assert "LATE" in nlp.get_pipe(kind).labels
        with without_spacys_loop(nlp, kind):
            assert annotated(nlp) == expected
        before.cfg["beam_width"] = 2
        assert "beam search" in ops_plugin.explain(nlp)


@pytest.mark.parametrize("kind", both)
def test_error_handlers(ops, kind):
    calls, error = [], ValueError("planted")
    with accelerated(ops, Spec(kind)) as nlp:
        pipe, docs = nlp.get_pipe(kind), plain_docs(nlp, [2, 3, 0, 0, 4])
        # The first batch goes the usual way, and the later ones are replayed.
        with mock.patch.object(type(pipe), "_write", side_effect=error):
            with pytest.raises(ValueError, match="planted"):
                nlp(docs[0])
            with pytest.raises(ValueError, match="planted"):
                pipe_all(nlp, docs)
            nlp.set_error_handler(lambda *arguments: calls.append(arguments))
            assert list(nlp.pipe(docs, batch_size=2)) == docs[2:4]
            assert pipe(docs[1]) is None
    assert calls == [(kind, pipe, batch, error) for batch in (docs[:2], docs[4:], docs[1:2])]


@pytest.mark.parametrize("kind", both)
def test_an_uninitialized_model_gives_spacys_error(ops, kind):
    with on(ops):
        nlp = spacy.blank("xx")
        nlp.add_pipe(kind)
        with pytest.raises(ValueError, match="E109"):
            ops_plugin.accelerate(nlp)("a b")
