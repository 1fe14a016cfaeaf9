"""Edit trees, extended morphologies and thousands of labels give spaCy's annotations, on columns."""

import pickle
from random import Random
from unittest import mock

import numpy as np
import pytest
from fusion import pipelines as p
from fusion.compare import counted, host, randomize
from spacy.tokens import Doc
from spacy.training import Example

from ops_plugin import accelerate, activate, explain, restore, to_arrow
from ops_plugin.fusion.steps import blocks
from ops_plugin.nlp.components import token_classifier
from ops_plugin.nlp.components.edit_trees import EditTreeLemmatizer
from ops_plugin.nlp.components.trainable import Trainable

ENDINGS = ["", "s", "en", "ed", "ing", "est"]
WORDS = [stem + ending for stem in ("a", "Walk", "geh", "Häus") for ending in ENDINGS]
MORPHS = ["", "Case=Nom", "Case=Acc,Dat|Number=Sing", "Number=Plur", "Reading=ネコ"]


@pytest.fixture(autouse=True)
def on_columns(monkeypatch):
    monkeypatch.delattr(Trainable, "_set_on_docs")


def lemmatizer(endings=ENDINGS, **settings):
    nlp = p.blank([p.tagging("trainable_lemmatizer", min_tree_freq=1, **settings)])
    pairs = [(f"xyz{old}", f"xyz{new}") for old in endings[1:] for new in endings] + [("a", "b")]
    words, lemmas = map(list, zip(*pairs, strict=True))
    nlp.initialize(lambda: [Example(Doc(nlp.vocab, words), Doc(nlp.vocab, words, lemmas=lemmas))])
    randomize(nlp.get_pipe("trainable_lemmatizer").model)
    return nlp


def annotated_docs(vocab, lengths=(40, 0, 150)):
    rng, choices = (
        Random(0),
        {"lemmas": ["", "", "old"], "tags": ["", "NN"], "pos": ["", "X"], "morphs": MORPHS},
    )
    return [
        Doc(vocab, rng.choices(WORDS, k=n), **{key: rng.choices(each, k=n) for key, each in choices.items()})
        for n in lengths
    ]


def lemmas(nlp, vocab=None):
    docs = nlp.pipe(annotated_docs(vocab or nlp.vocab))
    return [token.lemma_ for doc in docs for token in doc]


def check(device, build, work):
    expected = work(build())
    activate(device)
    assert work(accelerate(build())) == expected
    return expected


@pytest.mark.parametrize("top_k", [1, 2, 20, 21, 1000])
@pytest.mark.parametrize("has_ties", [False, True])
def test_any_top_k(device, top_k, has_ties, monkeypatch):
    def build():
        nlp = lemmatizer(top_k=top_k, overwrite=True)
        layer = nlp.get_pipe("trainable_lemmatizer").model.get_ref("softmax")
        if has_ties:
            layer.get_param("W").fill(0)
            layer.set_param("b", layer.ops.asarray1f(np.arange(layer.get_dim("nO")) % 4))
        return nlp

    monkeypatch.setattr(blocks, "SLAB_BYTES", 10_000)
    assert len(set(check(device, build, lemmas)) - set(WORDS)) > 0


@pytest.mark.parametrize("backoff", [None, "lower", "norm", "shape", "suffix", "tag", "pos", "lemma", "lang"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_any_backoff(device, backoff, overwrite):
    check(device, lambda: lemmatizer(backoff=backoff, overwrite=overwrite), lemmas)


def test_a_table_of_lemmas_runs_the_component_that_sets_the_backoff(device):
    def build():
        nlp = lemmatizer(backoff="tag")
        tagger = nlp.add_pipe("tagger", first=True, config=p.tagging("tagger")[1])
        tagger.initialize(lambda: p.examples(nlp)[:1], labels=["NN"])
        return nlp

    text = " ".join(WORDS)
    expected = [token.lemma_ for token in build()(text)]
    activate(device)
    assert "NN" in expected
    assert to_arrow(accelerate(build()), [text], columns=["lemmas"])["lemmas"].to_pylist() == [expected]


@pytest.mark.parametrize(("setting", "value"), [("backoff", "i"), ("top_k", 0)])
def test_explain_names_a_setting_that_keeps_spacys_code(device, setting, value):
    def work(nlp):
        return [doc.to_array("LEMMA").tolist() for doc in nlp.pipe(annotated_docs(nlp.vocab))]

    check(device, lambda: lemmatizer(**{setting: value}), work)
    assert f"its own methods, since its {setting}" in explain(accelerate(lemmatizer(**{setting: value})))


def test_lemmas_are_remembered_but_not_from_a_zone_or_for_another_vocabulary(device):
    def work(nlp):
        with nlp.memory_zone():
            in_zone = lemmas(nlp)
        return in_zone, lemmas(nlp), lemmas(nlp, p.blank([]).vocab)

    expected = check(device, lemmatizer, work)[1]
    nlp = accelerate(lemmatizer())
    lemmas(nlp)
    with mock.patch.object(EditTreeLemmatizer, "_apply", side_effect=AssertionError):
        assert lemmas(nlp) == expected
    component = nlp.get_pipe("trainable_lemmatizer")
    assert pickle.loads(pickle.dumps(component._known_lemmas)).value is None
    assert "_known_lemmas" not in vars(restore(nlp).get_pipe("trainable_lemmatizer"))


def test_other_trees_show_at_the_next_call(device):
    def work(nlp):
        component, found = nlp.get_pipe("trainable_lemmatizer"), [lemmas(nlp)]
        component.cfg["labels"].reverse()
        found.append(lemmas(nlp))
        labels = lemmatizer([*ENDINGS[:1], *ENDINGS[:0:-1]]).get_pipe("trainable_lemmatizer").label_data
        component._add_labels(labels | {"labels": component.labels})
        return [*found, lemmas(nlp)]

    first, second, third = check(device, lemmatizer, work)
    assert first != second != third


@pytest.mark.parametrize("overwrite", [False, True])
def test_extended_morphologies(device, overwrite):
    def work(nlp):
        docs = [*nlp.pipe(annotated_docs(nlp.vocab)), *nlp.pipe(["a geh", "Walks"])]
        return [(token.pos_, token.morph.key, str(token.morph)) for doc in docs for token in doc]

    pipe = p.tagging("morphologizer", extend=True, overwrite=overwrite)
    found = check(device, lambda: p.initialized(p.blank([pipe])), work)
    assert any("Reading" in morph and "Number" in morph for *_, morph in found)


def wide_tagger(normalize=False):
    nlp = p.blank([("tagger", {"model": p.layer("Tagger.v2", tok2vec=p.encoder(), normalize=normalize)})])
    tagger = nlp.get_pipe("tagger")
    tagger.initialize(lambda: p.examples(nlp)[:1], labels=[f"T{number}" for number in range(4200)])
    randomize(tagger.model)
    return nlp


@pytest.mark.parametrize("normalize", [False, True])
def test_scores_of_thousands_of_labels_come_in_slabs(device, normalize, monkeypatch):
    def work(nlp):
        docs = list(nlp.pipe([" ".join(WORDS)] * 2))
        scores = nlp.get_pipe("tagger").model.predict(docs)
        return [token.tag_ for doc in docs for token in doc], [
            host(each).argmax(1).tolist() for each in scores
        ]

    monkeypatch.setattr(blocks, "SLAB_BYTES", 20 * 4200 * 4)
    with mock.patch.object(token_classifier, "best_classes", wraps=token_classifier.best_classes) as choosing:
        check(device, lambda: wide_tagger(normalize), work)
    slabs = [call.args[1] for call in choosing.call_args_list]
    assert [len(slab) for slab in slabs] == [20, 20, 8]


def test_a_tagger_with_thousands_of_labels_is_replayed(monkeypatch):
    # The emulator has so few multiprocessors that this product would count as a large one.
    monkeypatch.setattr("ops_plugin.device.products.MOST_PANELS", 1000)
    activate("emulator")
    nlp = accelerate(wide_tagger())
    tags = [[token.tag_ for token in nlp("the dog")] for _ in range(3)]
    assert counted(lambda: nlp("the dog"))["replays"] == 1
    assert counted(lambda: nlp("the dog"))["waits"] == 1
    assert tags[0] == tags[2]
