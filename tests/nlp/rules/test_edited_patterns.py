"""A pattern means what it meant when it was added, though its dicts are edited afterwards."""

import pickle
import subprocess
import sys
from copy import deepcopy

import pytest
from ruling import blank

import ops_plugin
from ops_plugin import accelerate, explain

pytestmark = pytest.mark.usefixtures("no_batch_too_small")
each_ruler = pytest.mark.parametrize("factory", ["attribute_ruler", "entity_ruler", "span_ruler"])

ANIMALS = ["cat", "dog", "owl"]
TEXTS = ["a cat saw a dog and an owl"] * 30
RIGHT = [[(animal, animal.upper()) for animal in ANIMALS]] * len(TEXTS)


def add_with_one_dict(ruler, word_class=str):
    words = []
    pattern = [{"LOWER": {"IN": words}}]
    for animal in ANIMALS:
        words[:] = [word_class(animal)]
        if ruler.name == "attribute_ruler":
            ruler.add([pattern], {"TAG": animal.upper()})
        else:
            ruler.add_patterns([{"label": animal.upper(), "pattern": pattern}])


def labelled(docs):
    return [
        [(token.text, token.tag_) for token in doc if token.tag]
        + [(span.text, span.label_) for span in [*doc.ents, *doc.spans.get("ruler", [])]]
        for doc in docs
    ]


def assert_right(nlp, says="works on whole batches"):
    assert labelled(nlp.pipe(TEXTS)) == labelled(map(nlp, TEXTS)) == RIGHT
    assert says in explain(nlp).splitlines()[0]


@each_ruler
def test_added_after_activate(factory, fallen_back_to_cpu):
    nlp = blank()
    add_with_one_dict(nlp.add_pipe(factory))
    assert_right(accelerate(nlp))


@each_ruler
def test_added_after_accelerate_and_after_clear(factory):
    ops_plugin.deactivate()
    nlp = blank()
    ruler = nlp.add_pipe(factory)
    accelerate(nlp)
    for _ in range(2):
        add_with_one_dict(ruler)
        assert_right(nlp)
        ruler.clear()


@each_ruler
def test_added_before_both(factory):
    ops_plugin.deactivate()
    nlp = blank()
    add_with_one_dict(nlp.add_pipe(factory))
    assert_right(accelerate(nlp), "added before `activate`")


@each_ruler
def test_a_pattern_that_cannot_be_copied(factory, fallen_back_to_cpu):
    class Word(str):
        pass

    nlp = blank()
    add_with_one_dict(nlp.add_pipe(factory), Word)
    assert_right(accelerate(nlp), "cannot be copied")


@each_ruler
def test_copies_of_the_pipeline(factory, fallen_back_to_cpu):
    nlp = blank()
    add_with_one_dict(nlp.add_pipe(factory))
    accelerate(nlp)
    assert_right(deepcopy(nlp))
    assert_right(pickle.loads(pickle.dumps(nlp)))


def test_workers(fallen_back_to_cpu):
    nlp = blank()
    add_with_one_dict(nlp.add_pipe("entity_ruler"))
    assert labelled(accelerate(nlp).pipe(TEXTS, n_process=2)) == RIGHT


@each_ruler
def test_what_is_saved_does_not_change(factory, fallen_back_to_cpu):
    saved = []
    for _ in range(2):
        ruler = blank().add_pipe(factory)
        add_with_one_dict(ruler)
        saved.append((ruler.to_bytes(), pickle.dumps(ruler.matcher.__reduce__()[1][1:])))
        ops_plugin.deactivate()
    assert saved[0] == saved[1]


def test_spacy_may_be_imported_after_activate():
    program = """
import sys, ops_plugin
ops_plugin.activate("emulator")
assert "spacy" not in sys.modules
import spacy
nlp = spacy.blank("xx")
nlp.add_pipe("entity_ruler").add_patterns([{"label": "A", "pattern": [{"ORTH": "a"}]}])
print(ops_plugin.explain(ops_plugin.accelerate(nlp)))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "entity_ruler: works on whole batches" in result.stdout
