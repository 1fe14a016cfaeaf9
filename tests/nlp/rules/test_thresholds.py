"""Rules with their real thresholds: what they cost, and what a loop over their docs sees."""

import tracemalloc
from itertools import islice

import pytest
from calls import count_calls
from ruling import assert_same, blank, docs_for, stock_and_fast
from spacy.lookups import Lookups

from ops_plugin import accelerate
from ops_plugin.nlp.rules import ruler
from ops_plugin.nlp.rules.matching import automaton
from ops_plugin.nlp.runner import run
from ops_plugin.nlp.tokens.columns import Tokens

pytestmark = pytest.mark.usefixtures("fallen_back_to_cpu")


def patterns(count):
    return [{"label": "A", "pattern": [{"ORTH": f"w{i}"}]} for i in range(count)]


def with_patterns(entries):
    return stock_and_fast(lambda nlp: nlp.add_pipe("span_ruler").add_patterns(entries))


def same_docs(n_docs, n_tokens):
    return [{"words": ["w1"] * n_tokens, "pos": ["NOUN"] * n_tokens}] * n_docs


@pytest.mark.parametrize(("n_docs", "n_tokens"), [(1, 10), (2, 80), (100, 8)])
def test_a_small_job_makes_no_columns(n_docs, n_tokens, monkeypatch):
    _, fast = with_patterns(patterns(2))
    fast.add_pipe("sentencizer")
    accelerate(fast)
    reads = count_calls(monkeypatch, Tokens, "columns")
    docs = docs_for(fast, same_docs(n_docs, n_tokens))
    for _, component in fast.pipeline:
        assert len(list(component.pipe(docs))) == n_docs
    assert fast(docs[0]).spans["ruler"]
    assert not reads


def test_many_patterns_pay_on_short_docs(left_to_spacy):
    assert_same(*with_patterns(patterns(300)), same_docs(20, 8))
    assert not left_to_spacy


def test_short_docs_get_our_lemmas_only_while_they_bring_new_words(left_to_spacy):
    nlp, lookups = blank(), Lookups()
    lookups.add_table("lemma_rules", {"noun": [["s", ""]]})
    lookups.add_table("lemma_index", {"noun": ["cat"] * 50_000})
    nlp.add_pipe("lemmatizer", config={"mode": "rule"}).initialize(lookups=lookups)
    accelerate(nlp)
    counts = []
    for doc in docs_for(nlp, same_docs(4, 10)):
        nlp(doc)
        counts.append(len(left_to_spacy))
    assert counts == [1, 1, 2, 3]


def test_changed_patterns_are_compiled_only_once_that_pays(monkeypatch):
    pair = with_patterns(patterns(300))
    compiled = count_calls(monkeypatch, ruler, "BatchMatcher")
    for n_tokens, expected in ((20, 0), (20, 0), (4001, 1)):
        for nlp in pair:
            nlp.get_pipe("span_ruler").add_patterns(patterns(1))
        assert_same(*pair, same_docs(1, n_tokens))
        assert len(compiled) == expected


def test_many_open_attempts_are_soon_left_to_spacy(monkeypatch):
    pair = with_patterns([{"label": "A", "pattern": [{"OP": "*"}, {"ORTH": "z"}]}, *patterns(30)])
    steps = count_calls(monkeypatch, automaton.Automaton, "_advance")
    assert_same(*pair, same_docs(20, 200))
    assert len(steps) == 2


def test_the_matches_of_a_star_do_not_pile_up():
    star = {"label": "A", "pattern": [{"ORTH": "the"}, {"OP": "*"}, {"ORTH": "."}]}
    _, fast = with_patterns([star, *patterns(300)])
    docs = docs_for(fast, [{"words": ["the", *"abcde", "."] * 40}] * 80)
    tracemalloc.start()
    try:
        assert len(next(fast.get_pipe("span_ruler").pipe(docs)).spans["ruler"]) == 820
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # All the batch's 65,600 matches would take 10 MB as tuples.
    assert peak < 3_000_000


def test_slices_of_one_iterator_lose_no_text():
    _, fast = with_patterns(patterns(300))
    texts = iter(["w1 w2"] * 2000)
    assert sum(len(list(islice(fast.pipe(texts), 100))) for _ in range(20)) == 2000


@pytest.mark.parametrize("is_alone", [False, True])
def test_a_pattern_that_the_loop_adds_matches_in_the_next_doc(is_alone):
    _, fast = with_patterns(patterns(300))
    component, texts, n_matched = fast.get_pipe("span_ruler"), ["a new word in here"] * 500, 0
    docs = component.pipe(list(map(fast.make_doc, texts))) if is_alone else fast.pipe(texts)
    for place, doc in enumerate(docs):
        n_matched += len(doc.spans["ruler"])
        if place == 0:
            component.add_patterns([{"label": "B", "pattern": [{"ORTH": "new"}]}])
    assert n_matched == 499


@pytest.mark.parametrize("n_docs", [1, 20])
def test_a_failure_of_ours_warns_and_spacy_takes_over(n_docs, monkeypatch):
    pair = with_patterns(patterns(300))
    monkeypatch.setattr(run, "_WARNED", set())
    monkeypatch.setattr(ruler.BatchMatcher, "find", lambda *arguments: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert_same(*pair, same_docs(n_docs, 4001 // n_docs + 1))
