"""`nlp.pipe(n_process=2)` gives what one process gives."""

import errno
import gc
import itertools
import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy
import pytest
import spacy
from sending import whole
from spacy.language import Language
from spacy.matcher import Matcher
from spacy.tokens import Doc, Span, Token
from spacy.training import Example
from spacy.util import ignore_error
from thinc.api import Linear, get_current_ops

import ops_plugin
from ops_plugin.serving.workers import pool as workers
from ops_plugin.serving.workers import shared_files
from ops_plugin.upstream import private_state

TEXTS = ["Ann went via Rome.", "", "The zebra met Bo Li. They left.", "Rome via Oslo", "One more."]
LISTENER = {"@architectures": "spacy.Tok2VecListener.v1", "width": 32}
ENCODER = {
    "@architectures": "spacy.HashEmbedCNN.v2",
    "width": 32,
    "depth": 1,
    "embed_size": 50,
    "window_size": 1,
    "maxout_pieces": 2,
    "subword_features": True,
    "pretrained_vectors": None,
}


@pytest.fixture(autouse=True)
def own_extensions():
    before = private_state.extensions()
    private_state.set_extensions({owner: {} for owner in before})
    yield
    private_state.set_extensions(before)
    ops_plugin.deactivate()


@dataclass
class Note:
    words: list


class Annotator:
    """Leaves on each doc what spaCy's own formats change or refuse."""

    def __init__(self, nlp):
        self.nlp, self.lexeme, self.example = nlp, nlp.vocab["via"], nlp.make_doc("via Rome")[1:]

    def similarity(self, a, b):
        return 0.5

    def __call__(self, doc):
        doc._.notes = ["a", {"b": [1, 2]}, (3,), {4}, Note([token.text for token in doc]), doc[:1]]
        doc._.array = get_current_ops().asarray2f([[len(doc), 1]])[:, :1]
        doc.user_data["seen"] = self.lexeme.is_stop, self.example.text, doc._context, doc._.length
        doc.user_data["stops"] = "zebra" in self.nlp.Defaults.stop_words
        doc.user_data["new id"] = Linear().id > self.nlp.get_pipe("tagger").model.id
        doc.user_hooks["similarity"] = self.similarity
        for token in doc:
            token._.before = doc[max(token.i - 1, 0)]
        return doc


Language.factory("annotator_for_workers", func=lambda nlp, name: Annotator(nlp))


def rich_pipeline():
    nlp = spacy.blank("en")
    nlp.add_pipe("tok2vec", config={"model": ENCODER})
    for name in ("tagger", "morphologizer", "parser", "ner", "spancat"):
        nlp.add_pipe(name, config={"model": {"tok2vec": LISTENER}})
    gold = {
        "tags": ["N", "V", "N"],
        "morphs": ["Case=Nom", "", "Case=Acc"],
        "heads": [1, 1, 1],
        "deps": ["nsubj", "ROOT", "obj"],
        "entities": ["U-PER", "O", "U-LOC"],
        "spans": {"sc": [(0, 3, "WHO")]},
    }
    nlp.initialize(lambda: [Example.from_dict(nlp.make_doc("Ann saw Rome"), gold)])
    nlp.get_pipe("spancat").cfg["threshold"] = 0.1
    nlp.vocab["via"].is_stop = False
    route = [{"LOWER": "via", "IS_STOP": False}, {"IS_TITLE": True}]
    patterns = [{"label": "ROUTE", "pattern": route, "id": "r"}, {"label": "PER", "pattern": "Bo Li"}]
    nlp.add_pipe("entity_ruler", config={"overwrite_ents": True}).add_patterns(patterns)
    nlp.add_pipe("span_ruler").add_patterns(patterns)
    nlp.add_pipe("annotator_for_workers")
    Doc.set_extension("notes", default=None)
    Doc.set_extension("array", default=None)
    Doc.set_extension("length", getter=lambda doc: len(doc))
    Token.set_extension("before", default=None)
    return ops_plugin.accelerate(nlp)


def inputs(nlp, strings=()):
    """Texts, and docs with state of their own. One of them has its own vocabulary."""
    docs = [nlp.make_doc(TEXTS[0]), Doc(spacy.vocab.Vocab(strings=strings), ["no", "flags"])]
    for doc in docs:
        doc.user_data["given"], doc._context = ([1], doc[0]), {"row": [1]}
        doc.spans["given"] = [Span(doc, 0, 1, "a new label", span_id="a new id")]
    return [*TEXTS, *docs]


@pytest.mark.parametrize("device", ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_rich_pipeline_gives_the_same_whole_docs(device, request):
    ops = ops_plugin.activate(device)
    nlp = rich_pipeline()
    nlp.Defaults.stop_words.add("zebra")
    request.addfinalizer(lambda: nlp.Defaults.stop_words.remove("zebra"))
    given = inputs(nlp)
    docs = list(nlp.pipe(given, n_process=2, batch_size=2))
    # Unlike the workers, one process fails on a doc whose vocabulary lacks the pipeline's labels.
    singles = list(nlp.pipe(inputs(nlp, list(nlp.vocab.strings)), batch_size=2))
    assert [entity.text for entity in docs[0].ents if entity.id_ == "r"] == ["via Rome"]
    assert [doc.vocab for doc in docs] == [nlp.vocab] * (len(docs) - 1) + [given[-1].vocab]
    for doc, single in zip(docs, singles, strict=True):
        assert type(doc.tensor) is numpy.ndarray
        numpy.testing.assert_allclose(doc.tensor.ravel(), ops.to_numpy(single.tensor).ravel(), atol=1e-4)
        single._.array = ops.to_numpy(single._.array)
        assert whole(doc) == whole(single)
        assert doc.user_hooks["similarity"].__self__ is nlp.get_pipe("annotator_for_workers")


class Finder:
    """Adds one dict for each word, and edits it in between."""

    def __init__(self, vocab, copied):
        self.matcher, token = Matcher(vocab), {}
        for word in ("Rome", "Oslo"):
            token["ORTH"] = word
            self.matcher.add("CITY", [[copied(token)]])

    def __call__(self, doc):
        doc.user_data.update(found=[span.text for span in self.matcher(doc, as_spans=True)], pid=os.getpid())
        return doc


Language.factory(
    "finder_for_workers", func=lambda nlp, name, reuses: Finder(nlp.vocab, (lambda x: x) if reuses else dict)
)


@pytest.mark.parametrize("reuses", [True, False])
def test_a_pattern_that_was_edited_and_added_again_keeps_its_meaning(reuses, recwarn):
    ops_plugin.activate("emulator")
    nlp = spacy.blank("xx")
    nlp.add_pipe("tok2vec", config={"model": ENCODER})
    nlp.add_pipe("finder_for_workers", config={"reuses": reuses})
    nlp.initialize()
    docs = list(ops_plugin.accelerate(nlp).pipe(["Rome via Oslo"] * 3, n_process=2, batch_size=2))
    assert [doc.user_data["found"] for doc in docs] == [["Rome", "Oslo"]] * 3
    has_warned = any("uses no workers" in str(warning.message) for warning in recwarn)
    assert has_warned == (docs[0].user_data["pid"] == os.getpid()) == reuses


class Refused(Exception):
    pass


class Awkward(Exception):
    """Pickle can write it, but not read it."""

    def __init__(self, first, second):
        super().__init__(first + second)


@Language.component("fussy_for_workers")
def fussy(doc):
    if doc.text == "bad":
        raise KeyError("a bad text")
    if doc.text == "awkward":
        raise Awkward("an awkward ", "text")
    if doc.text == "lock":
        doc._.held = threading.Lock()
    return doc


@pytest.fixture
def nlp(monkeypatch):
    """Its worker is a thread, which gets and sends the same pickles and starts much sooner."""
    monkeypatch.setattr(workers, "exit_with_parent", lambda: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(
        workers, "ProcessPoolExecutor", lambda n, context, *start: ThreadPoolExecutor(1, "worker", *start)
    )
    ops_plugin.activate("emulator")
    nlp = spacy.blank("en")
    nlp.add_pipe("tok2vec", config={"model": ENCODER})
    nlp.initialize()
    nlp.add_pipe("fussy_for_workers")
    return nlp


def outcome(nlp, texts, n_process):
    """The texts that came out, and the error that ended them."""
    finished = []
    try:
        for doc in nlp.pipe(texts, n_process=n_process, batch_size=3):
            finished.append(doc.text)
    except Exception as error:
        return finished, error
    return finished, None


def refuse(name, component, docs, error):
    raise Refused(name, docs[0].text)


@pytest.mark.parametrize("handler", [ignore_error, refuse])
@pytest.mark.parametrize("text", ["bad", "far too long", 5])
def test_handlers_act_as_in_one_process(nlp, handler, text):
    nlp.max_length = 5
    nlp.set_error_handler(handler)
    texts = ["a", "b", "c", "d", text, "e", "f"]
    assert repr(outcome(nlp, texts, 2)) == repr(outcome(nlp, texts, 1))


def test_with_no_handler_the_error_is_spacys_and_has_the_original_as_its_cause(nlp):
    finished, error = outcome(nlp, ["a", "bad", "b"], 2)
    assert (finished, type(error), repr(error.__cause__)) == (["a"], ValueError, "KeyError('a bad text')")
    assert "E871" in str(error) and "in fussy" in str(error)


def test_an_error_that_pickle_cannot_carry_is_still_told(nlp):
    with pytest.raises(ValueError, match="an awkward text"):
        list(nlp.pipe(["awkward"], n_process=2))


def test_docs_come_out_before_an_error_in_the_input(nlp):
    def texts():
        yield from "abcdef"
        raise Refused("the file ended")

    assert repr(outcome(nlp, texts(), 2)) == repr(outcome(nlp, texts(), 1))


def test_docs_of_another_vocabulary_stay_on_it_and_can_read_their_labels(nlp):
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "a new label", "pattern": "a"}])
    given = [Doc(spacy.vocab.Vocab(), ["a"]) for _ in range(2)]
    docs = list(nlp.pipe(given, n_process=2, batch_size=1))
    assert [(doc.vocab, doc[0].ent_type_) for doc in docs] == [(doc.vocab, "a new label") for doc in given]


def test_no_file_of_docs_has_a_name_that_a_killed_job_would_leave_behind(nlp, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    texts = [str(i) for i in range(40)]
    for doc, text in zip(nlp.pipe(texts, n_process=2, batch_size=1), texts, strict=True):
        assert (doc.text, list(tmp_path.iterdir())) == (text, [])


def test_docs_still_come_when_the_disk_fills_up(nlp, monkeypatch):
    write, n_writes = shared_files.SharedFile.write, itertools.count()

    def write_or_fail(file, data):
        if next(n_writes) % 3 == 1:
            write(file, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, data)

    monkeypatch.setattr(shared_files.SharedFile, "write", write_or_fail)
    assert outcome(nlp, list("abcdefghij" * 3), 2) == (list("abcdefghij" * 3), None)


def test_no_texts_give_no_docs(nlp):
    assert outcome(nlp, [], 2) == ([], None)


@pytest.mark.parametrize(
    ("spoil", "name"),
    [
        (lambda nlp, lock: setattr(nlp.get_pipe("tok2vec"), "held", [lock]), "the component 'tok2vec'"),
        (lambda nlp, lock: setattr(nlp, "held", lock), "nlp.held"),
        (lambda nlp, lock: nlp.vocab.add_flag(lambda text: lock.locked()), "the vocabulary"),
        (lambda nlp, lock: Span.set_extension("held", default=lock), "the extension Span._.held"),
    ],
)
def test_a_part_that_cannot_be_pickled_is_named(nlp, spoil, name):
    # The ruler leads to every other part, and must not get the blame.
    nlp.add_pipe("span_ruler", first=True)
    spoil(nlp, threading.Lock())
    with pytest.raises(TypeError, match=f"in {name}, a _thread.lock cannot be pickled"):
        list(nlp.pipe(["a"], n_process=2))


def test_a_value_on_a_doc_that_cannot_be_pickled_is_named(nlp):
    Doc.set_extension("held", default=None)
    with pytest.raises(TypeError, match="in the extension 'held', a _thread.lock"):
        list(nlp.pipe(["lock"], n_process=2))
    doc = nlp.make_doc("a")
    doc.user_data["rows"] = (row for row in [])
    with pytest.raises(TypeError, match=r"in doc.user_data\['rows'\], a builtins.generator"):
        list(nlp.pipe([doc], n_process=2))


class Caller:
    def __init__(self, nlp):
        self.nlp = nlp

    def __call__(self, doc):
        return self.nlp.get_pipe(doc.text)(doc)


Language.factory("caller_for_workers", func=lambda nlp, name: Caller(nlp))


def test_a_disabled_component_goes_along_if_it_can_and_is_named_if_not(nlp):
    nlp.add_pipe("caller_for_workers")
    nlp.add_pipe("sentencizer", "fine")
    nlp.add_pipe("sentencizer", "locked").lock = threading.Lock()
    nlp.select_pipes(disable=["fine", "locked"])
    finished, error = outcome(nlp, ["fine", "locked"], 2)
    assert finished == ["fine"]
    assert "in the disabled component 'locked', a _thread.lock" in str(error)
