"""Batching and working ahead must not show in what a program takes from its input or gets back."""

from itertools import islice

import pytest
import spacy
from spacy.attrs import ORTH

from ops_plugin import accelerate, activate, deactivate
from ops_plugin.nlp.rules.sentencizer import Sentencizer
from ops_plugin.nlp.runner.inputs import Inputs
from ops_plugin.nlp.tokens import chunks

pytestmark = pytest.mark.usefixtures("tokenized_in_batches", "rules_always_pay")

TEXTS = [f"Zork{i}x met Blip{i}y. Fine." for i in range(12)]


@pytest.fixture(autouse=True)
def deactivated_afterwards():
    yield
    deactivate()


def build(has_model):
    nlp = spacy.blank("xx")
    nlp.add_pipe("sentencizer")
    if has_model:
        tagger = nlp.add_pipe("tagger")
        tagger.add_label("X")
        nlp.initialize()
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "A", "pattern": [{"ORTH": "met"}]}])
    return nlp


def zones_around_parts_of_a_stream(nlp):
    docs = nlp.pipe(TEXTS, batch_size=4 if "tagger" in nlp.pipe_names else 100)
    for _ in range(3):
        with nlp.memory_zone():
            yield [[token.text for token in doc] for doc in islice(docs, 4)]


def what_is_left_of_a_generator(nlp):
    texts = (text for text in TEXTS)
    next(nlp.pipe(texts, batch_size=4))
    yield from texts


def what_is_left_of_an_iterator(nlp):
    texts = iter(TEXTS)
    list(islice(nlp.pipe(texts, batch_size=4), 4))
    yield from texts


def a_list_that_grows(nlp):
    queue = ["a"]
    for doc in nlp.pipe(queue, batch_size=1 if "tagger" in nlp.pipe_names else 100):
        yield doc.text
        queue += [f"{doc.text} a"] * (len(queue) < 4)


def a_special_case_between_batches(nlp):
    for doc in nlp.pipe(["gimme"] * 3, batch_size=1):
        yield len(doc)
        nlp.tokenizer.add_special_case("gimme", [{ORTH: "gim"}, {ORTH: "me"}])


def a_bad_text_in_a_later_batch(nlp):
    try:
        for doc in nlp.pipe([*TEXTS[:4], "\ud800", 5], batch_size=4):
            yield doc.text
    except UnicodeError as error:
        yield str(error)


@pytest.mark.parametrize("has_model", [False, True])
@pytest.mark.parametrize(
    "program",
    [
        zones_around_parts_of_a_stream,
        what_is_left_of_a_generator,
        what_is_left_of_an_iterator,
        a_list_that_grows,
        a_special_case_between_batches,
        a_bad_text_in_a_later_batch,
    ],
)
def test_a_program_sees_what_it_sees_on_stock(program, has_model):
    expected = list(program(build(has_model)))
    activate("emulator")
    assert list(program(accelerate(build(has_model)))) == expected


@pytest.mark.parametrize(("has_model", "sizes"), [(False, [1] * 12), (True, [5, 5, 2])])
def test_rules_take_batches_where_that_cannot_show(has_model, sizes, monkeypatch):
    activate("emulator")
    found = []
    monkeypatch.setattr(Sentencizer, "_is_too_small", lambda *_: False)
    monkeypatch.setattr(Sentencizer, "_run", lambda _, tokens, size: found.append(len(tokens)))
    list(accelerate(build(has_model)).pipe(iter(TEXTS), batch_size=5))
    assert found == sizes


@pytest.mark.parametrize(("source", "ahead"), [(list, 5), (tuple, 5), (iter, 0)])
def test_only_a_list_can_be_tokenized_while_the_card_works(source, ahead, monkeypatch):
    activate("emulator")
    split, seen = chunks.Chunks, []
    monkeypatch.setattr(chunks, "Chunks", lambda texts: seen.extend(texts) or split(texts))
    inputs = Inputs(accelerate(build(True)), source(TEXTS))
    if prefetch := inputs.read(7).prefetch:
        prefetch()
        prefetch()
    assert seen == TEXTS[: 7 + ahead]
    assert [doc.text for doc in inputs.read(7).docs()] == TEXTS[7:]
    assert seen == TEXTS


def test_all_the_rules_of_a_pipeline_work_ahead_on_a_list_of_docs(monkeypatch):
    found, nlp = [], build(False)
    nlp.add_pipe("sentencizer", "second")
    nlp.remove_pipe("entity_ruler")
    monkeypatch.setattr(Sentencizer, "_is_too_small", lambda *_: False)
    monkeypatch.setattr(Sentencizer, "_pays_on_docs", lambda *_: True)
    monkeypatch.setattr(Sentencizer, "_run", lambda stage, tokens, _: found.append((stage.name, len(tokens))))
    list(accelerate(nlp).pipe(list(map(nlp.make_doc, TEXTS)), batch_size=7))
    assert found == [("sentencizer", 7), ("second", 7), ("sentencizer", 5), ("second", 5)]
