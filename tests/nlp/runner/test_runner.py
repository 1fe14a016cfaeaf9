"""The runner keeps all that `Language` does, writes each doc once, and never hides a fault of its own."""

import copy
import pickle
from functools import wraps

import pytest
import spacy
from calls import count_calls
from replaying import USUAL, accelerated, annotations, load, texts
from spacy.attrs import IDS
from spacy.lang.en import English
from spacy.language import Language
from spacy.tokens import Doc

import ops_plugin
from ops_plugin.nlp.components.tagger import Tagger
from ops_plugin.nlp.runner import run
from ops_plugin.nlp.tokens.docs import ColumnWriter, DocSource

pytestmark = pytest.mark.usefixtures("tokenized_in_batches")
TEXTS = texts(9, 300, 0, 14, 700, 2)
MODELS_ONLY = "every classifier"


def annotated(docs):
    return [annotations(doc) for doc in docs]


@pytest.mark.parametrize("as_tuples", [False, True])
def test_texts_become_docs_that_are_written_once_and_never_read(ops, monkeypatch, as_tuples):
    reads, writes = (
        count_calls(monkeypatch, DocSource, "read"),
        count_calls(monkeypatch, ColumnWriter, "write"),
    )
    with accelerated(ops, MODELS_ONLY) as nlp:
        given = ((text, len(text)) if as_tuples else text for text in TEXTS)
        found = list(nlp.pipe(given, as_tuples=as_tuples))
    assert (len(reads), len(writes)) == (0, len(TEXTS))
    if as_tuples:
        found, contexts = zip(*found, strict=True)
        assert list(contexts) == list(map(len, TEXTS))
    assert annotated(found) == annotated(load(MODELS_ONLY).pipe(TEXTS))


def test_docs_are_read_once(ops, monkeypatch):
    reads = count_calls(monkeypatch, DocSource, "read")
    with accelerated(ops, MODELS_ONLY) as nlp:
        list(nlp.pipe(map(nlp.make_doc, TEXTS)))
    assert len(reads) == 1


@pytest.mark.parametrize("way", [lambda nlp: map(nlp, TEXTS), lambda nlp: nlp.pipe(TEXTS, batch_size=2)])
def test_a_failure_that_spacy_does_not_repeat_warns_once(ops, monkeypatch, way):
    monkeypatch.setattr(run, "_WARNED", set())
    monkeypatch.setattr(Tagger, "_write_classes", lambda *arguments: 1 / 0)
    with accelerated(ops, MODELS_ONLY) as nlp, pytest.warns(RuntimeWarning) as caught:
        found = annotated(way(nlp))
    (warning,) = caught
    assert "spaCy's tagger took the batch" in str(warning.message)
    assert "ZeroDivisionError" in str(warning.message)
    assert found == annotated(way(load(MODELS_ONLY)))


def test_a_failure_that_spacy_repeats_goes_to_the_handler(ops):
    def outcome(nlp):
        handled, tagger = [], nlp.get_pipe("tagger")
        tagger.cfg["labels"] = []
        tagger.set_error_handler(lambda name, _, docs, error: handled.append((name, len(docs), type(error))))
        return len(list(nlp.pipe(TEXTS, batch_size=4))), handled

    expected = outcome(load(MODELS_ONLY))
    assert expected[1]
    with accelerated(ops, MODELS_ONLY) as nlp:
        assert outcome(nlp) == expected


class Counting(English):
    n_calls = 0

    def __call__(self, text, **options):
        self.n_calls += 1
        return super().__call__(text, **options)

    def pipe(self, texts, **options):
        self.n_calls += 1
        return super().pipe(texts, **options)

    def make_doc(self, text):
        return super().make_doc(text.upper())


def test_a_subclass_keeps_its_methods_and_its_name():
    nlp = Counting()
    nlp.add_pipe("sentencizer")
    ops_plugin.accelerate(nlp)
    assert isinstance(nlp, Counting)
    assert type(nlp).__name__ == "Counting"
    assert [doc.text for doc in (nlp("a"), *nlp.pipe(["b"]))] == ["A", "B"]
    assert nlp.n_calls == 2
    assert type(ops_plugin.restore(nlp)) is Counting


@pytest.mark.parametrize("name", ["__call__", "pipe"])
def test_a_wrapper_around_spacys_method_is_called(ops, monkeypatch, name):
    with accelerated(ops, MODELS_ONLY) as nlp:
        calls, method = [], getattr(Language, name)

        @wraps(method)
        def wrapper(*arguments, **options):
            calls.append(name)
            return method(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Language, name, wrapper)
            found = annotated([nlp(TEXTS[0]), *nlp.pipe(TEXTS)])
    assert calls == [name]
    assert found == annotated(load(MODELS_ONLY).pipe([TEXTS[0], *TEXTS]))


@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda nlp: pickle.loads(pickle.dumps(nlp))])
def test_a_copy_has_the_runner(make_copy):
    nlp = ops_plugin.accelerate(spacy.blank("en"))
    other = make_copy(nlp)
    assert type(other) is type(nlp)
    assert isinstance(other("a"), Doc)
    assert type(ops_plugin.restore(other)) is English


@pytest.mark.parametrize("has_callback", [False, True])
def test_an_entity_ruler_between_models_costs_one_reading_of_the_entities(ops, monkeypatch, has_callback):
    def add_ruler(nlp):
        ruler = nlp.add_pipe("entity_ruler", before="ner")
        ruler.add_patterns([{"label": "A", "pattern": "Bergen"}, {"label": "B", "pattern": [{"ORTH": ","}]}])
        if has_callback:
            phrases = [nlp.make_doc("Bergen")]
            ruler.phrase_matcher.add("A", phrases, on_match=lambda _, doc, *__: setattr(doc[0], "norm_", "x"))
        return nlp

    monkeypatch.setattr("ops_plugin.nlp.rules.ruler._TOKENS_BEFORE_COMPILING", 0)
    reads = count_calls(monkeypatch, DocSource, "read")
    with accelerated(ops) as nlp:
        found = annotated(ops_plugin.accelerate(add_ruler(nlp)).pipe(TEXTS * 2))
    assert found == annotated(add_ruler(load(USUAL)).pipe(TEXTS * 2))
    assert any(IDS["SENT_START"] in attributes for _, attributes in reads) == has_callback
