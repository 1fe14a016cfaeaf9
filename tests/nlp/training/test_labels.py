"""`initialize` leaves a pipeline with the bytes that spaCy's own code gives it."""

import random

import pytest
import srsly
from corpora import blank, stock_and_fast, write_corpus, write_folder
from fusion import pipelines as p
from spacy.attrs import HEAD
from spacy.tokens import Doc, DocBin
from spacy.training import Corpus, Example
from thinc.api import fix_random_seed, use_ops

import ops_plugin
from ops_plugin.nlp.training.corpus import read_gold
from ops_plugin.nlp.training.doc_file import DocFile

# The emulator would take long over the models, so they stay on the CPU.
pytestmark = [
    pytest.mark.usefixtures("active"),
    pytest.mark.filterwarnings("ignore:accelerate has no effect"),
]


def transition_model(state_type):
    settings = {"extra_state_tokens": False, "hidden_width": 4, "maxout_pieces": 2, "use_upper": True}
    return p.layer("TransitionBasedParser.v2", state_type=state_type, tok2vec=p.LISTENER, **settings)


def pipeline(is_fast, **parser_settings):
    nlp = blank()
    for factory, config in [
        ("tok2vec", {"model": p.encoder()}),
        p.tagging("tagger", p.LISTENER),
        p.tagging("morphologizer", p.LISTENER),
        ("parser", {"model": transition_model("parser"), **parser_settings}),
        ("ner", {"model": transition_model("ner")}),
    ]:
        nlp.add_pipe(factory, config=config)
    return ops_plugin.accelerate(nlp) if is_fast else nlp


@pytest.fixture(autouse=True)
def on_the_cpu(active):
    with use_ops("numpy"):
        yield


def outcome(nlp, read):
    fix_random_seed(0)
    nlp.initialize(lambda: read(nlp))
    labels = [getattr(pipe, "labels", None) for _, pipe in nlp.pipeline]
    return labels, set(nlp.vocab.strings), random.random(), nlp.to_bytes()


def relabel(nlp, example):
    """Gives each pass labels of its own."""
    token, label = example.reference[0], f"L{random.randrange(99)}"
    token.tag_ = token.dep_ = token.ent_type_ = label
    token.set_morph(f"Kind={label}")
    yield example


def with_another_vocab(path):
    vocab = blank().vocab
    docs = list(DocBin().from_disk(path / "0.spacy").get_docs(vocab))
    return lambda nlp: [Example(nlp.make_doc(doc.text), doc) for doc in docs if len(doc)]


READERS = {
    "plain": (Corpus, {"min_action_freq": 1}),
    "rare labels": (lambda path: Corpus(path, limit=25), {"min_action_freq": 12, "learn_tokens": True}),
    "no frequent label": (lambda path: Corpus(path, max_length=9, shuffle=True), {"min_action_freq": 999}),
    "sentences": (lambda path: Corpus(path, gold_preproc=True), {"min_action_freq": 1}),
    "augmented": (lambda path: Corpus(path, augmenter=relabel, limit=9), {"min_action_freq": 1}),
    "custom": (with_another_vocab, {"min_action_freq": 2}),
}


@pytest.mark.parametrize("seed, name", list(enumerate(READERS)))
def test_the_initialized_pipeline_is_spacys(tmp_path, seed, name):
    make_reader, settings = READERS[name]
    write_folder(tmp_path, seed)
    stock, fast = (outcome(pipeline(is_fast, **settings), make_reader(tmp_path)) for is_fast in (False, True))
    assert stock == fast


def test_given_labels_and_added_ones_are_kept(tmp_path):
    corpus, outcomes = Corpus(write_corpus(tmp_path / "corpus.spacy", 1)), []
    srsly.write_json(
        tmp_path / "moves.json", {0: {"": 1}, 1: {"": 1}, 2: {"z": 1}, 3: {"z": 1}, 4: {"ROOT": 1}}
    )
    for is_fast in (False, True):
        nlp = pipeline(is_fast)
        nlp.config["initialize"]["components"] = {
            "tagger": {"labels": ["Z", "NN"]},
            "parser": {"labels": {"@readers": "spacy.read_labels.v1", "path": str(tmp_path / "moves.json")}},
        }
        nlp.get_pipe("ner").add_label("EARLY")
        outcomes.append(outcome(nlp, corpus))
    assert outcomes[0] == outcomes[1]


def test_sentences_are_cut_again_for_other_settings(tmp_path):
    path, seen = write_corpus(tmp_path / "corpus.spacy", 0), []
    corpora = [Corpus(path, max_length=3), Corpus(path, max_length=8), Corpus(path, gold_preproc=True)]
    for nlp in stock_and_fast():
        seen.append([[gold.columns.tolist() for gold in read_gold(each(nlp), [HEAD])] for each in corpora])
    assert seen[0] == seen[1]


@pytest.mark.parametrize("gold_preproc", [False, True])
def test_each_gold_doc_is_made_once_but_for_the_samples(tmp_path, monkeypatch, gold_preproc):
    path, made, fill = write_corpus(tmp_path / "corpus.spacy", 0, 40), [], DocFile.fill
    monkeypatch.setattr(DocFile, "fill", lambda *arguments: made.append(arguments[2]) or fill(*arguments))
    outcome(pipeline(True), Corpus(path, gold_preproc=gold_preproc))
    assert made.count(max(made)) == 1


def test_a_cycle_and_bad_examples_give_spacys_errors():
    errors = []
    for is_fast in (False, True):
        nlp = pipeline(is_fast)
        knot = Doc(nlp.vocab, list("abcde"), heads=[4, 2, 1, 4, 4], deps=list("xxxxx"))
        for name, get_examples in [
            ("parser", lambda knot=knot: [Example(knot, knot)]),
            *((name, bad) for name in ("tagger", "ner") for bad in (None, list, lambda: ["text"])),
        ]:
            with pytest.raises((TypeError, ValueError)) as raised:
                nlp.get_pipe(name).initialize(get_examples)
            errors.append(repr(raised.value))
    assert errors[:7] == errors[7:]
