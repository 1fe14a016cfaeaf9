"""The batch tokenizer against spaCy's own."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import spacy
from spacy.attrs import IDS, NORM, ORTH
from spacy.tokenizer import Tokenizer

import ops_plugin
from ops_plugin.nlp.tokens import chunks, tokenizer
from ops_plugin.nlp.tokens.columns import Tokens
from ops_plugin.nlp.tokens.splitting import Chunks

pytestmark = pytest.mark.usefixtures("tokenized_in_batches")

ATTRIBUTES = ["ORTH", "NORM", "SPACY", "IDX", "SENT_START", "LOWER", "SHAPE", "PREFIX", "SUFFIX", "LANG"]
ATTRIBUTES += ["TAG", "HEAD", "LENGTH"]
ATTRIBUTES += [name for name in IDS if name.startswith(("IS_", "LIKE_"))]
GAPS = (
    [" "] * 12
    + [""] * 8
    + ["  ", "\n", " \n", "\n ", "\t", "\u00a0", "   ", "\r\n", "\u2009", "\x1c", "\x85"]
)
BITS = [
    *".,;:!?'\"()[]-–—/$%&*#@+=<>…_",
    "...",
    "--",
    "'s",
    "’s",
    "km",
    "US$",
    "°C",
    ":)",
    "😀",
    "👩‍👩‍👧",
    "\u200b",
]
BITS += [
    "https://example.org/a?b=1",
    "www.example.com",
    "a@example.org",
    "3.5",
    "10",
    "1990s",
    "two",
    "million",
]
BITS += ["word", "Word", "WORD", "wORd", "the", "a", "I", "naïve", "слово", "Straße", "l'eau", "x" * 120]


def described(doc):
    return doc.text, doc.has_unknown_spaces, doc.to_array(ATTRIBUTES).tolist()


def random_texts(rng, bits, count):
    return [
        "".join(rng.choice(GAPS) + rng.choice(bits) for _ in range(rng.randrange(12)))[rng.randrange(2) :]
        + rng.choice(GAPS)
        for _ in range(count)
    ]


def pair(build):
    return build(), build()


def assert_same(ours, stock, texts):
    """The columns must be right as well as the docs."""
    tokens, expected = Tokens(tokenizer.tokenize(ours, texts)), list(map(stock.make_doc, texts))
    rows = tokens.rows([IDS[name] for name in ATTRIBUTES]).tolist()
    for place, (doc, other) in enumerate(zip(tokens.docs(), expected, strict=True)):
        assert described(doc) == described(other), repr(texts[place])
        assert rows[tokens.bounds[place] : tokens.bounds[place + 1]] == described(other)[2]


def table_of(nlp):
    return tokenizer.batch_tokenizer_of(nlp)._table


def share_done_by_us(nlp, texts):
    """A text that went to spaCy whole is a chunk of the table."""
    is_one_chunk = numpy.diff(Chunks(texts).offsets) < 2
    return numpy.mean(is_one_chunk | [text not in table_of(nlp)._numbers for text in texts])


@pytest.mark.parametrize("language", ["en", "de", "es", "fr", "ru", "tr", "xx"])
def test_random_texts_in_a_language(language, count=400):
    ours, stock = pair(lambda: spacy.blank(language))
    rng = random.Random(language)
    cases = sorted(stock.tokenizer.rules)
    texts = random_texts(rng, BITS + rng.sample(cases, min(len(cases), len(BITS))), count)
    for batch in (texts[:100], texts, ["", *texts[::-3], ""]):
        assert_same(ours, stock, batch)
    assert share_done_by_us(ours, texts) > 0.6


def with_random_rules(seed):
    """A tiny alphabet makes the rules and the special cases run into each other all the time."""
    rng, nlp = random.Random(seed), spacy.blank("xx")

    def some(*patterns):
        return "|".join(rng.sample(patterns, rng.randint(1, len(patterns))))

    def maybe(function):
        return function if rng.random() < 0.8 else None

    nlp.tokenizer = Tokenizer(
        nlp.vocab,
        rules={},
        prefix_search=maybe(re.compile("^(?:" + some(r"\(", "-", r"\.\.", "ab") + ")").search),
        suffix_search=maybe(re.compile("(?:" + some(r"\)", r"\.", "(?<=a)b", "-+") + ")$").search),
        infix_finditer=maybe(re.compile(some("-", r"(?<=a)\.(?=b)", "(?<=b)(?=a)", r"\(+")).finditer),
        token_match=maybe(re.compile(r"a-a$|\(b").match),
        url_match=maybe(re.compile(r"b\.|a-b").match),
        faster_heuristics=rng.random() < 0.5,
    )
    for _ in range(rng.randrange(8)):
        words = [
            "".join(rng.choices("aab.-() \n"[: 8 + seed % 2], k=rng.randint(1, 2)))
            for _ in range(rng.randint(1, 3))
        ]
        specs = [{ORTH: word, NORM: f"norm{i}"} if i % 2 else {ORTH: word} for i, word in enumerate(words)]
        nlp.tokenizer.add_special_case("".join(words), specs)
    return nlp


@pytest.mark.parametrize("seed", range(60))
def test_random_rules_and_special_cases(seed):
    ours, stock = pair(lambda: with_random_rules(seed))
    texts = random_texts(random.Random(seed), [*"aab.-()", "ab", *stock.tokenizer.rules], 150)
    assert_same(ours, stock, texts)
    assert share_done_by_us(ours, texts) > 0.05


CHANGES = {
    "new case": lambda tokenizer: tokenizer.add_special_case("gimme", [{ORTH: "gim"}, {ORTH: "me"}]),
    "replaced case": lambda tokenizer: tokenizer.add_special_case("don't", [{ORTH: "don't", NORM: "no"}]),
    "deleted case": lambda tokenizer: tokenizer.rules.pop("don't"),
    "rules": lambda tokenizer: setattr(tokenizer, "rules", {}),
    "prefixes": lambda tokenizer: setattr(tokenizer, "prefix_search", re.compile("^g").search),
    "suffixes": lambda tokenizer: setattr(tokenizer, "suffix_search", None),
    "infixes": lambda tokenizer: setattr(tokenizer, "infix_finditer", re.compile("mm").finditer),
    "tokens": lambda tokenizer: setattr(tokenizer, "token_match", re.compile("well-").match),
    "urls": lambda tokenizer: setattr(tokenizer, "url_match", None),
    "loading": lambda tokenizer: tokenizer.from_bytes(spacy.blank("xx").tokenizer.to_bytes()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_has_the_effect_that_it_has_on_stock(change):
    texts = ["gimme (well-known) things, don't http://a.org/b-c."]
    ours, stock = pair(lambda: spacy.blank("en"))
    for _ in range(2):
        assert_same(ours, stock, texts)
        if "don't" in ours.tokenizer.rules:
            change(ours.tokenizer)
            change(stock.tokenizer)


@pytest.mark.parametrize("way", ["assigned", "added"])
def test_a_case_that_is_edited_and_loaded_again(way):
    ours, stock = pair(lambda: spacy.blank("xx"))
    for nlp in (ours, stock):
        nlp.tokenizer.rules = {"gimme": [{ORTH: "gim", NORM: "give"}, {ORTH: "me"}]}
    assert_same(ours, stock, ["gimme that"])
    for nlp in (ours, stock):
        rules = nlp.tokenizer.rules
        rules["gimme"][0][NORM] = "hand"
        if way == "assigned":
            nlp.tokenizer.rules = rules
        else:
            nlp.tokenizer.add_special_case("gimme", rules["gimme"])
    assert_same(ours, stock, ["gimme that"])


@pytest.mark.parametrize("case", [":)", "x:y)"])
def test_a_deleted_case_that_the_second_pass_still_finds_leaves_texts_to_spacy(case):
    nlp = spacy.blank("xx")
    if case not in nlp.tokenizer.rules:
        nlp.tokenizer.add_special_case(case, [{ORTH: case}])
        assert tokenizer.tokenize(nlp, ["these,:) )"])
    del nlp.tokenizer.rules[case]
    assert tokenizer.tokenize(nlp, ["these,:) )"]) is None
    nlp.tokenizer.rules = nlp.tokenizer.rules
    assert tokenizer.tokenize(nlp, ["these,:) )"])


def test_words_with_invisible_characters_are_asked_about_together(monkeypatch):
    ours, stock = pair(lambda: spacy.blank("xx"))
    asked, ask = [], chunks.ChunkTable._ask
    monkeypatch.setattr(chunks.ChunkTable, "_ask", lambda *each: asked.append(each[1]) or ask(*each))
    words = ["می\u200cروم", "soft\xadly", "plain", "👩\u200d👧"]
    assert_same(ours, stock, [" ".join(words)])
    assert asked == [words]


def test_many_special_cases_are_not_compared_for_a_small_batch(monkeypatch):
    monkeypatch.setattr(tokenizer, "FEWEST_CHARACTERS", 100)
    nlp = spacy.blank("xx")
    assert tokenizer.tokenize(nlp, ["a " * 50])
    nlp.tokenizer.rules = {f"w{i}": [{ORTH: f"w{i}"}] for i in range(3000)}
    assert [bool(tokenizer.tokenize(nlp, ["a " * length])) for length in (50, 100)] == [False, True]


def test_lexemes_are_read_afresh():
    ours, stock = pair(lambda: spacy.blank("en"))
    texts = ["Very new words, don't do it"]
    assert_same(ours, stock, texts)
    for nlp in (ours, stock):
        nlp.vocab.add_flag(lambda word: word.endswith("y"), IDS["IS_BRACKET"])
        nlp.vocab["new"].is_stop = True
    assert_same(ours, stock, texts)
    for nlp in (ours, stock):
        nlp.vocab["do"].norm_ = "make"
    assert tokenizer.tokenize(ours, texts) is None
    assert_same(ours, stock, texts)


def test_a_text_that_spacy_refuses_is_left_to_it():
    ours, stock = pair(lambda: spacy.blank("xx"))
    assert tokenizer.tokenize(ours, ["fine", "a \ud800 b"]) is None
    assert_same(ours, stock, ["fine", "a b"])


def test_spacy_is_asked_once_about_each_chunk():
    nlp, asked = spacy.blank("xx"), []
    nlp.tokenizer = Tokenizer(nlp.vocab, url_match=asked.append)
    tokenizer.tokenize(nlp, ["first"])
    asked.clear()
    for _ in range(2):
        tokenizer.tokenize(nlp, ["one two one", "two\none three"])
    assert [chunk for chunk in asked if chunk != "\n"] == ["one", "two", "three"]


def test_the_rules_are_read_only_once_that_pays(monkeypatch):
    monkeypatch.setattr(tokenizer, "CHARACTERS_PER_RULE", 1)
    nlp = spacy.blank("xx")
    texts = ["a" * (len(nlp.tokenizer.rules) * 3 // 4)]
    for _ in range(2):
        assert [tokenizer.tokenize(nlp, texts) is None for _ in range(3)] == [True, False, False]
        nlp.tokenizer.add_special_case("gimme", [{ORTH: "gim", NORM: str(random.random())}, {ORTH: "me"}])


def test_the_tokenizer_stays_spacys_own_with_a_larger_cache():
    nlp = spacy.blank("xx")
    original = nlp.tokenizer
    assert "tokenizer: splits each" in ops_plugin.explain(ops_plugin.accelerate(ops_plugin.accelerate(nlp)))
    assert nlp.tokenizer is original
    assert original.max_cache_size == 39_000
    assert ops_plugin.restore(nlp).tokenizer.max_cache_size == 10_000
    original.max_cache_size = 7
    assert ops_plugin.accelerate(nlp).tokenizer.max_cache_size == 7


def test_a_subclass_or_an_own_make_doc_keeps_its_code():
    class Shouting(Tokenizer):
        pass

    first, second = pair(lambda: ops_plugin.accelerate(spacy.blank("xx")))
    first.tokenizer, second.make_doc = Shouting(first.vocab), lambda text: second.tokenizer(text.upper())
    for nlp, reason in ((first, "Shouting is not"), (second, "the pipeline has its own make_doc")):
        assert tokenizer.tokenize(nlp, ["quiet"]) is None
        assert f"tokenizer: its own code, since {reason}" in ops_plugin.explain(nlp)


def test_memory_zones_free_their_words_and_leave_the_table_right():
    ours, stock = pair(lambda: spacy.blank("en"))
    texts = random_texts(random.Random(0), [*BITS, "don't", "Cannot"], 60)
    sizes = len(ours.vocab.strings), len(list(ours.vocab))
    for _ in range(2):
        with ours.memory_zone(), stock.memory_zone():
            assert_same(ours, stock, texts)
        assert (len(ours.vocab.strings), len(list(ours.vocab))) == sizes
    assert_same(ours, stock, texts)


def test_threads_share_a_table_that_keeps_its_bound(monkeypatch):
    monkeypatch.setattr(chunks, "MOST_TOKENS", 50)
    ours, stock = pair(lambda: spacy.blank("en"))
    texts = random_texts(random.Random(1), BITS, 600)

    def tokenize(text):
        source = tokenizer.tokenize(ours, [text])
        return source and described(source.docs()[0])

    with ThreadPoolExecutor(4) as pool:
        found = [(text, doc) for text, doc in zip(texts, pool.map(tokenize, texts), strict=True) if doc]
    assert found
    assert all(doc == described(stock(text)) for text, doc in found)
    assert table_of(ours) is None or len(table_of(ours)._words) <= 50
