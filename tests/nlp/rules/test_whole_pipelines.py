"""Several fast forms together, with what users put between them and do to them."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from random import Random

import pytest
import spacy
from ruling import WORDS, assert_same, blank, described, outcome, random_docs, stock_and_fast
from spacy.language import Language
from spacy.lookups import Lookups
from spacy.pipeline import AttributeRuler

from ops_plugin import accelerate, explain, restore
from ops_plugin.nlp.component import Stage
from ops_plugin.nlp.rules.matching import batch_matcher

pytestmark = pytest.mark.usefixtures("fallen_back_to_cpu", "no_batch_too_small")

NAMES = ["sentencizer", "attribute_ruler", "lemmatizer", "entity_ruler", "span_ruler"]
_rng = Random(0)
TEXTS = [" ".join(_rng.choices(WORDS, k=_rng.choice([0, 1, 15, 30]))) for _ in range(60)]


def build(nlp):
    nlp.add_pipe("sentencizer")
    ruler = nlp.add_pipe("attribute_ruler")
    ruler.add([[{}]], {"POS": "NOUN", "TAG": "NN"})
    ruler.add(
        [[{"IS_SENT_START": True}, {"TEXT": {"REGEX": "^r"}}]], {"POS": "VERB", "MORPH": "Mood=Ind"}, -1
    )
    lemmatizer, lookups = nlp.add_pipe("lemmatizer", config={"mode": "rule"}), Lookups()
    for name in ("lemma_lookup", "lemma_exc", "lemma_rules_groups"):
        lookups.add_table(name, {})
    lookups.add_table("lemma_rules", {"noun": [["s", ""]], "verb": [["an", "un"]]})
    lookups.add_table("lemma_index", {"noun": ["cat", "dog"]})
    lemmatizer.initialize(lookups=lookups)
    nlp.add_pipe("entity_ruler").add_patterns(
        [
            {"label": "PET", "pattern": [{"LEMMA": {"IN": ["cat", "dog"]}, "OP": "+"}], "id": "pet"},
            {"label": "ACT", "pattern": "run", "id": "act"},
        ]
    )
    pattern = [{"ENT_TYPE": "PET"}, {"POS": "NOUN", "OP": "?"}]
    nlp.add_pipe("span_ruler").add_patterns([{"label": "AFTER", "pattern": pattern, "id": "after"}])


def assert_same_on_texts(stock, fast, **options):
    expected = outcome(stock.pipe(TEXTS, **options))
    assert outcome(fast.pipe(TEXTS, **options)) == expected
    assert len(expected) == len(TEXTS)
    return expected


@pytest.mark.parametrize("language", ["en", "nl", "es", "mk"])
def test_a_pipeline_gives_spacys_docs(language, left_to_spacy):
    stock, fast = spacy.blank(language), spacy.blank(language)
    build(stock)
    build(fast)
    accelerate(fast)
    assert all(isinstance(component, Stage) for _, component in fast.pipeline)
    assert any(spans["ruler"] for _, _, spans, _ in assert_same_on_texts(stock, fast))
    assert not left_to_spacy
    assert outcome(map(fast, TEXTS[:10])) == outcome(map(stock, TEXTS[:10]))


def replace_by_loading(ruler, path):
    other = blank().add_pipe(ruler.name)
    rule = {"patterns": [[{"ORTH": "a"}]], "attrs": {"POS": "X"}}
    other.add_patterns(
        [rule if ruler.name == "attribute_ruler" else {"label": "A", "pattern": [{"ORTH": "a"}]}]
    )
    if path:
        other.to_disk(path)
        return ruler.from_disk(path)
    return ruler.from_bytes(other.to_bytes())


def add_under_the_same_key(ruler, path):
    known = ruler.patterns[0]
    ruler.add_patterns([known | {"pattern": [{"ORTH": "b"}]}])


CHANGES = [
    ("sentencizer", lambda sentencizer, path: sentencizer.punct_chars.add(",")),
    ("attribute_ruler", lambda ruler, path: ruler.add([[{"ORTH": "a"}]], {"LEMMA": "dog"})),
    ("attribute_ruler", lambda ruler, path: ruler.attrs[0].update({spacy.attrs.TAG: 0})),
    ("attribute_ruler", lambda ruler, path: ruler.indices.__setitem__(1, 0)),
    ("attribute_ruler", lambda ruler, path: ruler.matcher.remove("1")),
    ("attribute_ruler", lambda ruler, path: setattr(ruler, "match", lambda doc: [])),
    ("entity_ruler", lambda ruler, path: ruler.remove("pet")),
    ("entity_ruler", lambda ruler, path: ruler.remove("act")),
    ("span_ruler", lambda ruler, path: ruler.remove_by_id("after")),
    *((name, add_under_the_same_key) for name in NAMES[3:]),
    *(
        (name, change)
        for name in ("attribute_ruler", "entity_ruler", "span_ruler")
        for change in (
            lambda ruler, path: ruler.clear(),
            replace_by_loading,
            lambda ruler, path: replace_by_loading(ruler, None),
        )
    ),
]


@pytest.mark.filterwarnings(r"ignore:\[W036", r"ignore:\[W108")
@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_a_change_shows_at_the_next_call(name, change, tmp_path):
    stock, fast = stock_and_fast(build)
    before = assert_same_on_texts(stock, fast)
    for nlp in (stock, fast):
        change(nlp.get_pipe(name), tmp_path / name)
    assert outcome(fast.pipe(TEXTS)) == outcome(stock.pipe(TEXTS)) != before


@Language.component("meddler_between_rules")
def meddle(doc):
    doc.user_data["seen"] = repr(described(doc))
    if len(doc) > 3:
        with doc.retokenize() as retokenizer:
            retokenizer.merge(doc[:2])
        doc[2].lemma_, doc[2].pos_ = "dog", "VERB"
    return doc


@pytest.mark.parametrize("place", range(1, len(NAMES)))
def test_a_custom_component_sees_spacys_docs_and_is_seen(place, left_to_spacy):
    stock, fast = stock_and_fast(build)
    for nlp in (stock, fast):
        nlp.add_pipe("meddler_between_rules", before=place)
    assert_same_on_texts(stock, fast)
    assert not left_to_spacy


def test_a_subclass_keeps_its_own_code():
    class Mine(AttributeRuler):
        def match(self, doc):
            return super().match(doc)[:1]

    def with_subclass(nlp):
        build(nlp)
        nlp.get_pipe("attribute_ruler").__class__ = Mine

    stock, fast = stock_and_fast(with_subclass)
    assert_same(stock, fast, random_docs(Random(0)))
    assert "attribute_ruler: its own methods, since Mine has no fused form" in explain(fast)


def test_restore_leaves_no_trace_and_nothing_else_is_saved():
    stock, fast = stock_and_fast(build)
    assert_same_on_texts(stock, fast)
    assert explain(fast).splitlines()[: len(NAMES)] == [f"{name}: works on whole batches" for name in NAMES]
    assert fast.to_bytes() == stock.to_bytes()
    restore(fast)
    assert explain(fast).splitlines()[: len(NAMES)] == [f"{name}: not accelerated" for name in NAMES]
    for (_, ours), (_, theirs) in zip(fast.pipeline, stock.pipeline, strict=True):
        assert (type(ours), vars(ours).keys()) == (type(theirs), vars(theirs).keys())
    assert_same_on_texts(stock, fast)


def test_restore_in_the_middle_of_a_stream():
    stock, fast = stock_and_fast(build)
    docs = fast.pipe(TEXTS)
    first = next(docs)
    restore(fast)
    assert outcome([first, *docs]) == outcome(stock.pipe(TEXTS))


@pytest.mark.parametrize("copied", [deepcopy, lambda nlp: pickle.loads(pickle.dumps(nlp))])
def test_a_copy_is_fast_too(copied, left_to_spacy):
    stock, fast = stock_and_fast(build)
    assert_same_on_texts(stock, fast)
    copy = copied(fast)
    assert_same_on_texts(stock, copy)
    assert explain(copy) == explain(fast)
    assert not left_to_spacy


def test_threads_share_a_pipeline():
    stock, fast = stock_and_fast(build)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda size: outcome(fast.pipe(TEXTS, batch_size=size)), range(3, 11)))
    assert results == [outcome(stock.pipe(TEXTS))] * 8


def test_memory_zones(left_to_spacy):
    stock, fast = stock_and_fast(build)
    for _ in range(2):
        with stock.memory_zone(), fast.memory_zone():
            assert_same_on_texts(stock, fast)
    assert_same_on_texts(stock, fast)
    assert not left_to_spacy


def test_the_automaton_has_a_bound(monkeypatch):
    monkeypatch.setattr(batch_matcher, "_MOST_ENTRIES", 60)
    stock, fast = stock_and_fast(build)
    docs = [{"words": [f"r{i}x{j}" for j in range(10)], "sent_starts": [True] * 10} for i in range(40)]
    sizes = []
    for doc in docs:
        assert_same(stock, fast, [doc])
        sizes.append(fast.get_pipe("attribute_ruler")._checked_patterns.compiled._automaton.size)
    assert 60 < max(sizes) < 100


def test_options_of_pipe():
    stock, fast = stock_and_fast(build)
    sizes = {
        "attribute_ruler": {"batch_size": 7},
        "entity_ruler": {"batch_size": 33},
        "span_ruler": {"batch_size": 0},
    }
    assert_same_on_texts(stock, fast, component_cfg=sizes)
    assert_same_on_texts(stock, fast, disable=["sentencizer"])
    docs, contexts = zip(*fast.pipe([(text, i) for i, text in enumerate(TEXTS)], as_tuples=True), strict=True)
    assert contexts == tuple(range(len(TEXTS)))
    assert outcome(docs) == outcome(stock.pipe(TEXTS))
    assert outcome(fast.pipe(TEXTS, n_process=2)) == outcome(docs)


def test_the_docs_before_a_bad_text_come_out():
    stock, fast = stock_and_fast(build)
    texts = [*TEXTS[:25], 5, *TEXTS]
    assert outcome(fast.pipe(texts)) == outcome(stock.pipe(texts))
    assert len(outcome(fast.pipe(texts))) == 26
