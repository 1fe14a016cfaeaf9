"""Each language's lemmatizer against spaCy's own, on made-up tables."""

import os
import warnings
from importlib import import_module
from random import Random
from unittest.mock import Mock

import pytest
from ruling import assert_same, blank, docs_for, random_docs
from spacy.lookups import Lookups

import ops_plugin
from ops_plugin.nlp.rules import lemmatizer as fast_lemmatizer
from ops_plugin.upstream.sources import LEMMATIZERS

pytestmark = [pytest.mark.filterwarnings(r"ignore:\[W108"), pytest.mark.usefixtures("no_batch_too_small")]

STEMS = ["cat", "Cat", "habl", "niej", "l'o", "bhó", "3"]
WORDS = [stem + ending for stem in STEMS for ending in ("", "s", "es", "ing")] + [".", " ", "s"]
PARTS = ["NOUN", "VERB", "ADJ", "ADV", "AUX", "DET", "PRON", "PROPN", "ADP", "NUM", "PUNCT", "SPACE", "X"]
ANNOTATIONS = {
    "pos": PARTS + ["NOUN", "VERB"] * 6,
    "morphs": ["", "Number=Sing", "Number=Plur", "VerbForm=Inf", "Degree=Pos", "VerbForm=Part", "Form=HPref"],
    "lemmas": ["", "", "", "preset"],
    "sent_starts": [True, False, None],
}
BY_PART = {"IrishLemmatizer", "ItalianLemmatizer", "PolishLemmatizer"}
CASES = [
    (name, mode) for name in LEMMATIZERS for mode in ("lookup", "pos_lookup" if name in BY_PART else "rule")
]
SLAVIC_WORDS = {
    "RussianLemmatizer": [
        "стали",
        "Стали",
        "сталь",
        "мой",
        "мою",
        "три",
        "печь",
        "ежи",
        "ёжики",
        "были",
        "глокая",
        "«",
        "»",
        "5",
        "Debian",
    ],
    "UkrainianLemmatizer": [
        "мати",
        "Мати",
        "три",
        "люди",
        "діти",
        "мою",
        "гарні",
        "були",
        "глокая",
        "«",
        "»",
        "5",
        "Debian",
    ],
}
SLAVIC_MORPHS = ["", "Case=Gen|Number=Sing", "Case=Nom|Number=Plur", "Mood=Imp", "Number=Plur|Tense=Past"]


def made_up_tables(rng, stock_class, mode):
    parts = [part.lower() for part in PARTS[:7]]
    rules = [["s", ""], ["es", "e"], ["es", ""], ["ing", ""], ["ing", "-e"]]
    tables = {
        "lemma_rules": {part: rng.sample(rules, 3) for part in parts},
        "lemma_index": {part: rng.sample(WORDS, 9) for part in parts},
        "lemma_exc": {
            part: {word: rng.choices(STEMS, k=rng.randint(1, 3)) for word in rng.sample(WORDS, 4)}
            for part in parts
        },
        "lemma_rules_groups": {part: [[part, ["Number=Plur"]]] for part in parts},
    }
    lookups = Lookups()
    required, optional = stock_class.get_lookups_config(mode)
    for name in required + optional:
        lookups.add_table(
            name, tables.get(name) or {word: rng.choice(STEMS) for word in rng.sample(WORDS, 15)}
        )
    return lookups


def lemmatizers(name="EnglishLemmatizer", mode="rule", seed=0):
    stock_class, pair = getattr(import_module(LEMMATIZERS[name]), name), (blank(), blank())
    for nlp in pair:
        lemmatizer = stock_class(nlp.vocab, None, mode=mode, overwrite=seed % 2 == 1)
        lemmatizer.initialize(lookups=made_up_tables(Random(seed), stock_class, mode))
        nlp._components.append(("lemmatizer", lemmatizer))
    return pair[0], ops_plugin.accelerate(pair[1])


def some_docs(seed=0, count=40):
    rng = Random(seed)
    docs = random_docs(rng, count, 0.95, WORDS, ANNOTATIONS)
    return [{"pos": rng.choices(PARTS, k=len(doc["words"]))} | doc for doc in docs]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RULE_SEEDS", "2"))))
@pytest.mark.parametrize(("name", "mode"), CASES)
def test_lemmas_are_spacys(name, mode, seed, left_to_spacy):
    stock, fast = lemmatizers(name, mode, seed)
    assert len(assert_same(stock, fast, some_docs(seed))) == 40
    assert fast.get_pipe("lemmatizer").cache == stock.get_pipe("lemmatizer").cache
    assert isinstance(fast.get_pipe("lemmatizer"), fast_lemmatizer._FastLemmatizer)
    assert not left_to_spacy


@pytest.mark.parametrize("seed", range(3))
def test_lemmas_of_one_short_doc_at_a_time_are_spacys(seed, left_to_spacy):
    stock, fast = lemmatizers(seed=seed)
    docs = [doc for doc in some_docs(seed) if doc["words"]]
    assert len(assert_same(stock, fast, docs * 2, batch_size=1)) == 2 * len(docs)
    assert fast.get_pipe("lemmatizer").cache == stock.get_pipe("lemmatizer").cache
    assert not left_to_spacy


def slavic_docs(name="RussianLemmatizer", count=40):
    return random_docs(Random(0), count, 0.9, SLAVIC_WORDS[name], ANNOTATIONS | {"morphs": SLAVIC_MORPHS})


def counting_questions(nlp):
    analyzer = nlp.get_pipe("lemmatizer")._morph
    analyzer.parse = Mock(wraps=analyzer.parse)
    return analyzer.parse


@pytest.mark.parametrize("name", SLAVIC_WORDS)
@pytest.mark.parametrize(("mode", "seed"), [("pymorphy3", 0), ("pymorphy3", 1), ("pymorphy3_lookup", 1)])
def test_pymorphy_is_asked_once_and_gives_spacys_lemmas(name, mode, seed, left_to_spacy):
    stock, fast = lemmatizers(name, mode, seed)
    parse, docs = counting_questions(fast), slavic_docs(name)
    with stock.memory_zone(), fast.memory_zone():
        assert_same(stock, fast, docs)
    assert parse.called
    parse.reset_mock()
    for batch_size in (20, 1):
        assert len(assert_same(stock, fast, docs, batch_size=batch_size)) == len(docs)
    assert not parse.called and not left_to_spacy


def other_analyzer(lemmatizer):
    lemmatizer._morph = type(lemmatizer._morph)(lang="uk")


def other_method(lemmatizer):
    lemmatizer._pymorphy_lookup_lemmatize = lambda token: [str(token.i)]


@pytest.mark.parametrize("change", [other_analyzer, other_method])
def test_a_change_to_pymorphy_shows_at_the_next_call(change):
    pair, docs = lemmatizers("RussianLemmatizer", "pymorphy3"), slavic_docs(count=10)
    before = assert_same(*pair, docs)
    for nlp in pair:
        change(nlp.get_pipe("lemmatizer"))
    assert assert_same(*pair, docs) != before


def test_pymorphys_answers_have_a_bound(monkeypatch):
    monkeypatch.setattr(fast_lemmatizer, "_MOST_CACHED", 20)
    stock, fast = lemmatizers("RussianLemmatizer", "pymorphy3")
    assert_same(stock, fast, slavic_docs())
    assert 0 < len(fast.get_pipe("lemmatizer")._lemmas().analyzed) <= 20


def edit_exceptions(lemmatizer):
    exceptions = lemmatizer.lookups.get_table("lemma_exc")["noun"]
    exceptions.update(dict.fromkeys(exceptions, ["edited"]))
    lemmatizer.cache.clear()


def edit_index(lemmatizer):
    lemmatizer.lookups.get_table("lemma_index")["noun"][:] = [*STEMS, "cate", "hable"]
    lemmatizer.cache = {}


def load_other_tables(lemmatizer):
    lemmatizer.from_bytes(lemmatizers(seed=5)[0].get_pipe("lemmatizer").to_bytes())
    lemmatizer.cache.clear()


CHANGES = [
    edit_exceptions,
    edit_index,
    load_other_tables,
    lambda lemmatizer: lemmatizer.lookups.get_table("lemma_rules").set("propn", [["s", "z"]]),
    lambda lemmatizer: setattr(lemmatizer, "overwrite", True),
    lambda lemmatizer: setattr(lemmatizer, "lemmatize", lambda token: [str(token.i)]),
    lambda lemmatizer: setattr(lemmatizer, "is_base_form", lambda token: token.i % 2),
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("refills_the_cache", [False, True])
@pytest.mark.parametrize("batch_size", [1, 20])
def test_a_change_shows_at_the_next_call(change, refills_the_cache, batch_size):
    pair, docs = lemmatizers(), some_docs()
    before = assert_same(*pair, docs, batch_size=batch_size)
    for nlp in pair:
        change(nlp.get_pipe("lemmatizer"))
        for word in range(400 * refills_the_cache):
            (doc,) = docs_for(nlp, [{"words": [f"w{word}"], "pos": ["NOUN"]}])
            nlp.get_pipe("lemmatizer").rule_lemmatize(doc[0])
    assert assert_same(*pair, docs, batch_size=batch_size) != before


def test_a_lookup_table_may_be_edited_in_place():
    pair = lemmatizers(mode="lookup")
    before = assert_same(*pair, some_docs())
    for nlp in pair:
        nlp.get_pipe("lemmatizer").lookups.get_table("lemma_lookup")["cats"] = "edited"
    assert assert_same(*pair, some_docs()) != before


def test_an_entry_that_the_loop_replaces_shows_in_the_next_doc():
    for nlp in lemmatizers(mode="lookup"):
        lemmatizer = nlp.get_pipe("lemmatizer")
        table, lemmas = lemmatizer.lookups.get_table("lemma_lookup"), []
        table["cats"] = "first"
        for doc in lemmatizer.pipe(docs_for(nlp, [{"words": ["cats"]}] * 3)):
            lemmas.append(doc[0].lemma_)
            table["cats"] = "later"
        assert lemmas == ["first", "later", "later"]


def test_missing_tables_are_spacys_error():
    pair = blank(), blank()
    for nlp in pair:
        nlp.add_pipe("lemmatizer")
    assert "E1004" in assert_same(pair[0], ops_plugin.accelerate(pair[1]), some_docs())[-1][1]


def test_a_warning_that_is_an_error_comes_after_the_docs_before_it():
    docs = [{"words": ["cats"] * 20, "pos": ["NOUN"] * 20}, {"words": ["cats"]}]
    pair = lemmatizers()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        _, (_, message) = assert_same(*pair, docs)
    assert "W108" in message


def test_lemmas_from_a_memory_zone_are_not_remembered(left_to_spacy):
    stock, fast = lemmatizers()
    for _ in range(2):
        with stock.memory_zone(), fast.memory_zone():
            assert_same(stock, fast, some_docs())
    assert_same(stock, fast, some_docs())
    assert not left_to_spacy


@pytest.mark.parametrize("batch_size", [1, 2])
def test_spacys_cache_has_a_bound(monkeypatch, batch_size):
    monkeypatch.setattr(fast_lemmatizer, "_MOST_CACHED", 50)
    stock, fast = lemmatizers()
    docs = [{"words": [f"w{i}x{j}s" for j in range(10)], "pos": ["NOUN"] * 10} for i in range(40)]
    assert_same(stock, fast, docs, batch_size=batch_size)
    lemmatizer = fast.get_pipe("lemmatizer")
    assert 0 < len(lemmatizer.cache) <= 70


def test_the_generic_rules_list_the_same_lemmas_in_the_same_order():
    for seed in range(2, 12):
        stock, fast = lemmatizers(seed=seed)
        assert_same(stock, fast, some_docs(seed, 100))
        assert fast.get_pipe("lemmatizer").cache == stock.get_pipe("lemmatizer").cache != {}
