"""Labels that a parser or recognizer first meets on its docs, in memory zones and threads, and NaN."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from parsing import Spec, accelerated, both, load, plain_docs
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import use_ops, with_debug


def with_ruler(nlp, labels):
    patterns = [
        {"label": label, "id": f"id{i}", "pattern": [{"ORTH": f"w{i}"}]} for i, label in enumerate(labels)
    ]
    nlp.add_pipe("entity_ruler", first=True).add_patterns(patterns)
    return nlp


def entities(doc):
    return [(entity.start, entity.end, entity.label_, entity.id_) for entity in doc.ents]


def test_labels_first_met_in_memory_zones(ops):
    def annotate(nlp):
        found = []
        for text in ("a w0 b", "c w1 d", "e f", "w0 w1 g"):
            with nlp.memory_zone():
                found.append(entities(nlp(text)))
        return found

    with use_ops("numpy"):
        expected = annotate(with_ruler(load(Spec("ner")), ["FIRST", "SECOND"]))
    with accelerated(ops, Spec("ner")) as nlp:
        assert annotate(with_ruler(nlp, ["FIRST", "SECOND"])) == expected
    assert (1, 2, "SECOND", "id1") in expected[1]


@pytest.mark.parametrize("upper", [True, False])
def test_threads_that_each_bring_new_labels(ops, upper):
    spec, labels = Spec("ner", upper=upper), [f"NEW{i}" for i in range(24)]
    texts, start = [f"a b w{i} c" for i in range(24)], threading.Barrier(8)
    with use_ops("numpy"):
        expected = list(map(entities, map(with_ruler(load(spec), labels), texts)))

    def annotate(first):
        start.wait()
        return [entities(nlp(text)) for text in texts[first : first + 3]]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with accelerated(ops, spec) as nlp, ThreadPoolExecutor(8) as pool:
            with_ruler(nlp, labels)
            assert sum(pool.map(annotate, range(0, 24, 3)), []) == expected
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("kind", both)
def test_the_classes_afterwards_are_spacys(ops, kind):
    def classes_after_a_call(nlp):
        nlp(Doc(nlp.vocab, ["a", "b"], heads=[0, 0], deps=["ROOT", "old"], ents=["B-OLD", "O"]))
        moves = nlp.get_pipe(kind).moves
        return sorted(map(moves.get_class_name, range(moves.n_moves)))

    with use_ops("numpy"):
        expected = classes_after_a_call(load(Spec(kind)))
    with accelerated(ops, Spec(kind)) as nlp:
        assert classes_after_a_call(nlp) == expected
    assert ("B-OLD" in expected) == (kind == "ner")


@pytest.mark.parametrize("kind", both)
@pytest.mark.parametrize(("layer", "name"), [("upper", "W"), ("upper", "b"), ("lower", "W"), ("lower", "b")])
def test_nan_in_the_weights_is_an_error(ops, kind, layer, name):
    with accelerated(ops, Spec(kind)) as nlp:
        node = nlp.get_pipe(kind).model.get_ref(layer)
        sound = node.get_param(name)
        spoiled = np.array(node.ops.to_numpy(sound))
        spoiled[..., -1 if (layer, name) != ("upper", "b") else slice(None)] = np.nan
        node.set_param(name, node.ops.asarray(spoiled))
        docs = plain_docs(nlp, [9, 4])
        with pytest.raises(ValueError, match="NaN"):
            list(nlp.pipe(docs))
        assert not any(doc.has_annotation(attribute) for doc in docs for attribute in ("DEP", "ENT_IOB"))
        node.set_param(name, sound)
        assert len(list(nlp.pipe(docs))) == 2


def test_spacys_loop_in_one_thread_does_not_hold_up_another(ops):
    def annotate_meanwhile(*arguments):
        with ThreadPoolExecutor(1) as pool:
            lengths.append(len(pool.submit(other, "a b").result(timeout=60)))

    with accelerated(ops, Spec("ner")) as nlp, accelerated(ops, Spec("ner", seed=1)) as other:
        pipe, lengths = nlp.get_pipe("ner"), []
        with_debug(pipe.model.layers[0], on_forward=annotate_meanwhile)
        pipe.predict(plain_docs(nlp, [3]))
    assert lengths == [2]


@pytest.mark.parametrize("factory", ["ner", "beam_ner"])
@pytest.mark.filterwarnings("ignore:.*spaCy's own loop")
def test_new_labels_are_numbered_in_order_whatever_the_hash_seed(ops, factory):
    """Stock goes through a set, which has these in order once in 40,320 times."""
    labels = [f"NEW{i}" for i in range(8)]
    with accelerated(ops, Spec("ner", factory=factory)) as nlp:
        doc = Doc(nlp.vocab, labels)
        nlp.update([Example.from_dict(doc, {"entities": [f"U-{label}" for label in labels[::-1]]})])
        names = nlp.get_pipe("ner").move_names
    assert [name[2:] for name in names if name.startswith("U-NEW")] == labels
