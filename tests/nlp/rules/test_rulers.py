"""The rulers and the sentencizer against spaCy's own, on seeded docs and rules."""

import os
from copy import deepcopy
from random import Random

import pytest
from ruling import (
    ANNOTATIONS,
    WORDS,
    assert_same,
    docs_for,
    outcome,
    random_docs,
    random_pattern,
    stock_and_fast,
)
from spacy.tokens import Token
from spacy.util import filter_spans

from ops_plugin.nlp.rules.matching import automaton

pytestmark = [
    pytest.mark.usefixtures("fallen_back_to_cpu", "no_batch_too_small", "extensions"),
    pytest.mark.filterwarnings("error::UserWarning"),
]
seeded = pytest.mark.parametrize("seed", range(int(os.environ.get("RULE_SEEDS", "12"))))

SETTINGS = [
    *(
        {"LEMMA": "set"},
        {"LEMMA": ""},
        {"POS": "ADJ"},
        {"POS": "X"},
        {"TAG": "VB"},
        {"TAG": "NEW"},
        {"DEP": "x"},
    ),
    *(
        {"MORPH": ""},
        {"MORPH": "Number=Plur|Case=Acc"},
        {"ENT_TYPE": "A"},
        {"ENT_ID": "i"},
        {"ENT_KB_ID": "k"},
    ),
]
SETTINGS_FOR_SPACY = [{"NORM": "cat"}, {"SENT_START": True}, {"SPACY": False}, {"_": {"note": 1}}]


def attribute_rules(rng, count, settings=SETTINGS, indices=(0, -1)):
    return [
        {
            "patterns": [random_pattern(rng, "size") for _ in range(rng.randint(1, 2))],
            "attrs": rng.choice(settings) | rng.choice(SETTINGS),
            "index": rng.choice(indices),
        }
        for _ in range(count)
    ]


def span_patterns(rng, count):
    return [
        {
            "label": rng.choice("ABC"),
            "pattern": random_pattern(rng, "size")
            if rng.random() < 0.7
            else " ".join(rng.sample(WORDS[:9], 2)),
        }
        | rng.choice([{}, {"id": "one"}, {"id": "two"}])
        for _ in range(count)
    ]


def rulers(factory, patterns, **config):
    return stock_and_fast(lambda nlp: nlp.add_pipe(factory, config=config).add_patterns(deepcopy(patterns)))


def with_each_handler(stock, fast, docs):
    """Returns the errors that were handled."""
    assert_same(stock, fast, docs)
    for gives_the_doc in (False, True):
        handled = [], []
        for nlp, errors in zip((stock, fast), handled, strict=True):

            def handle(name, component, docs, error, errors=errors, gives_the_doc=gives_the_doc):
                errors.append((name, [doc.text for doc in docs], type(error), str(error)))
                return docs[0] if gives_the_doc else None

            nlp.set_error_handler(handle)
        assert_same(stock, fast, docs)
        assert handled[1] == handled[0]
    return handled[0]


@seeded
def test_attribute_ruler(seed, left_to_spacy):
    rng = Random(seed)
    stock, fast = rulers("attribute_ruler", attribute_rules(rng, rng.choice([1, 3, 12])))
    assert_same(stock, fast, random_docs(rng, 40, chance_of_each=0.8))
    assert not left_to_spacy


@seeded
def test_one_short_doc_at_a_time(seed, left_to_spacy):
    rng = Random(seed)
    docs = [doc for doc in complete_docs(rng, 30) if doc["words"]]
    assert_same(*rulers("attribute_ruler", attribute_rules(rng, 12)), docs * 2, batch_size=1)
    patterns = [{"label": str(i), "pattern": random_pattern(rng, "size")} for i in range(15)]
    assert_same(*rulers("span_ruler", patterns), docs * 2, batch_size=1)
    assert not left_to_spacy
    rules = attribute_rules(rng, 3, SETTINGS + SETTINGS_FOR_SPACY, (0, -1, 1, -2, 3))
    pair = rulers("attribute_ruler", rules)
    for doc in docs:
        assert_same(*pair, [doc])


@seeded
def test_attribute_ruler_with_other_settings_and_indices(seed, left_to_spacy):
    rng = Random(seed)
    rules = attribute_rules(rng, 3, SETTINGS + SETTINGS_FOR_SPACY, (0, 0, -1, 1, -2, 3))
    with_each_handler(*rulers("attribute_ruler", rules), random_docs(rng) + [{"words": []}, {"words": ["a"]}])
    assert len(left_to_spacy) < 3 * 22


@seeded
def test_every_match_is_found(seed, left_to_spacy):
    rng = Random(seed)
    patterns = [{"label": str(i), "pattern": random_pattern(rng)} for i in range(15)]
    docs = [doc | {"lemmas": doc["words"]} for doc in complete_docs(rng)]
    assert any(spans["ruler"] for _, _, spans, _ in assert_same(*rulers("span_ruler", patterns), docs))
    assert not left_to_spacy


def complete_docs(rng, count=20):
    return random_docs(rng, count, annotations=ANNOTATIONS | {"lemmas": ["cat", "run"]})


@seeded
def test_entity_ruler(seed, left_to_spacy):
    rng = Random(seed)
    config = {"overwrite_ents": seed % 2 == 0, "phrase_matcher_attr": rng.choice([None, "LOWER"])}
    assert_same(
        *rulers("entity_ruler", span_patterns(rng, rng.choice([1, 4, 12])), **config), complete_docs(rng)
    )
    assert not left_to_spacy


@seeded
def test_span_ruler(seed, left_to_spacy):
    rng = Random(seed)
    filters = ["first_longest_spans_filter", "prioritize_new_ents_filter", "prioritize_existing_ents_filter"]
    config = {
        "spans_key": rng.choice([None, "ruler"]),
        "annotate_ents": rng.random() < 0.7,
        "overwrite": rng.random() < 0.5,
        "ents_filter": {"@misc": f"spacy.{rng.choice(filters)}.v1"},
    }
    pair = rulers("span_ruler", span_patterns(rng, 6), **config)
    for nlp in pair:
        nlp.get_pipe("span_ruler").spans_filter = (lambda old, new: filter_spans(new)) if seed % 2 else None
        nlp.add_pipe("span_ruler", "earlier", first=True).add_patterns([{"label": "OLD", "pattern": "cat"}])
    assert_same(*pair, complete_docs(rng))
    assert not left_to_spacy


@pytest.mark.parametrize("factory", ["entity_ruler", "span_ruler", "future_entity_ruler"])
def test_a_missing_annotation_is_spacys_error(factory, left_to_spacy):
    pair = rulers(factory, [{"label": "A", "pattern": [{"TAG": "NN"}, {"POS": "VERB", "OP": "?"}]}])
    errors = with_each_handler(*pair, random_docs(Random(0), chance_of_each=0.9))
    assert "E155" in errors[0][-1]
    # The first of the three runs ends at its first error.
    assert len(left_to_spacy) == 1 + 2 * len(errors)


@pytest.mark.parametrize("factory", ["attribute_ruler", "entity_ruler", "span_ruler"])
@pytest.mark.parametrize("extension", ["size", "note", "unregistered"])
def test_an_extension_that_fails_is_reported_for_its_doc(factory, extension):
    Token.set_extension("size", getter=lambda token: 1 // (len(token.doc) - 9), force=True)
    pattern = [{"_": {extension: 0}}]
    rule = (
        {"patterns": [pattern], "attrs": {"TAG": "A"}}
        if "attr" in factory
        else {"label": "A", "pattern": pattern}
    )
    assert with_each_handler(*rulers(factory, [rule]), random_docs(Random(1)))


@pytest.mark.parametrize(
    "fault",
    [{"index": None}, {"index": 2**70}, {"index": "0"}, {"attrs": {"TAG": None}}, {"attrs": {"TAG": -1}}],
)
def test_a_faulty_rule_is_reported_where_it_matches(fault):
    stock, fast = rulers(
        "attribute_ruler", [{"patterns": [[{"ORTH": "dog"}]], "attrs": {"TAG": "A"}} | fault]
    )
    assert with_each_handler(stock, fast, random_docs(Random(1)))


def test_a_part_of_speech_that_spacy_lacks_is_stored_as_spacy_does():
    def build(nlp):
        nlp.add_pipe("attribute_ruler").add([[{"ORTH": "dog"}]], {"POS": "CANINE"})
        nlp.add_pipe("attribute_ruler", "second").add([[{"POS": "CANINE"}]], {"TAG": "SEEN"})

    assert_same(*stock_and_fast(build), random_docs(Random(1)))


def test_a_rule_that_changes_a_word_is_seen_by_the_next_doc():
    rules = [
        {"patterns": [[{"ORTH": "dog"}]], "attrs": {"IS_STOP": True}},
        {"patterns": [[{"IS_STOP": True}]], "attrs": {"TAG": "STOP"}},
    ]
    stock, fast = rulers("attribute_ruler", rules)
    docs = [{"words": ["dog", "ran"]}] * 3
    for nlp in (stock, fast):
        assert [doc[0].tag_ for doc in nlp.pipe(docs_for(nlp, docs))] == ["", "STOP", "STOP"]


def test_many_patterns_and_a_very_long_one():
    rng = Random(0)
    long_rule = {"patterns": [[{"IS_ALPHA": True, "OP": "{600}"}]], "attrs": {"LEMMA": "long"}}
    stock, fast = rulers("attribute_ruler", [*attribute_rules(rng, 150), long_rule])
    assert_same(stock, fast, random_docs(rng, 6))
    stock, fast = rulers("attribute_ruler", [long_rule])
    (doc,) = fast.pipe(docs_for(fast, [{"words": ["a"] * 602}]))
    assert [token.i for token in doc if token.lemma_] == [0, 1, 2]


@seeded
def test_sentencizer(seed, left_to_spacy):
    rng = Random(seed)
    config = {"overwrite": seed % 2 == 0, "punct_chars": rng.choice([None, ["cat", "\n", ",", "X"]])}
    stock, fast = stock_and_fast(lambda nlp: nlp.add_pipe("sentencizer", config=config))
    docs = random_docs(rng, 40, chance_of_each=0.5)
    assert_same(stock, fast, docs)
    assert not left_to_spacy
    assert outcome(map(fast, docs_for(fast, docs))) == outcome(map(stock, docs_for(stock, docs)))


def test_a_long_match_takes_no_array_step_for_each_token(monkeypatch, left_to_spacy):
    steps, advance = [], automaton.Automaton._advance
    monkeypatch.setattr(
        automaton.Automaton, "_advance", lambda *arguments: (steps.append(1), advance(*arguments))[1]
    )
    pair = rulers("span_ruler", [{"label": "A", "pattern": [{"ORTH": "a"}, {"OP": "*"}, {"ORTH": "z"}]}])
    long_doc = {"words": ["a", *["b"] * 500, "z", "b", "z"]}
    results = assert_same(*pair, [long_doc, *[{"words": ["a", "z"]}] * 40])
    assert results[0][2]["ruler"] == [(0, 502, "A", ""), (0, 504, "A", "")]
    assert 0 < len(steps) < 40
    assert left_to_spacy == ["span_ruler"]
