"""The fast tokenizer against spaCy's own."""

import copy
import pickle
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import spacy
from spacy.attrs import IDS, NORM, ORTH
from spacy.tokenizer import Tokenizer

import ops_plugin
from ops_plugin.nlp.rules.tokenizing import pieces
from ops_plugin.nlp.rules.tokenizing.letters import never_matches_letters

ATTRIBUTES = ["ORTH", "NORM", "SPACY", "IDX", "SENT_START", "LOWER", "SHAPE", "PREFIX", "SUFFIX", "LANG"]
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


needs_parser = pytest.mark.skipif(sys.version_info < (3, 11), reason="every rule runs on Python 3.10")


@pytest.fixture(autouse=True)
def early_proofs(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECES_WORTH_A_PROOF", 20)


def described(doc):
    return doc.text, doc.has_unknown_spaces, doc.to_array(ATTRIBUTES).tolist()


def random_texts(rng, bits, count):
    return [
        "".join(rng.choice(GAPS) + rng.choice(bits) for _ in range(rng.randrange(12)))[rng.randrange(2) :]
        + rng.choice(GAPS)
        for _ in range(count)
    ]


def pair(build):
    return ops_plugin.accelerate(build()), build()


def assert_same(ours, stock, texts):
    for text in texts:
        assert described(ours.make_doc(text)) == described(stock.make_doc(text)), repr(text)


def share_done_by_us(nlp, texts):
    tokenize = nlp.tokenizer._prepared.pieces.tokenize
    return sum(bool(text) and tokenize(text) is not None for text in texts) / len(texts)


@pytest.mark.parametrize("language", ["en", "de", "es", "fr", "ru", "tr", "xx"])
def test_random_texts_in_a_language(language, count=400):
    ours, stock = pair(lambda: spacy.blank(language))
    rng = random.Random(language)
    cases = sorted(stock.tokenizer.rules)
    texts = random_texts(rng, BITS + rng.sample(cases, min(len(cases), len(BITS))), count)
    assert_same(ours, stock, texts * 2)
    assert share_done_by_us(ours, texts) > 0.7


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
        words = ["".join(rng.choices("aab.-() ", k=rng.randint(1, 2))) for _ in range(rng.randint(1, 3))]
        specs = [{ORTH: word, NORM: f"norm{i}"} if i % 2 else {ORTH: word} for i, word in enumerate(words)]
        nlp.tokenizer.add_special_case("".join(words), specs)
    return nlp


@pytest.mark.parametrize("seed", range(25))
def test_random_rules_and_special_cases(seed):
    ours, stock = pair(lambda: with_random_rules(seed))
    texts = random_texts(random.Random(seed), [*"aab.-()", "ab", *stock.tokenizer.rules], 150)
    assert_same(ours, stock, texts)
    assert share_done_by_us(ours, texts) > 0.2


def random_pattern(rng, depth=3):
    if depth == 0:
        atoms = r"a B \. - . \d \D \w \W \s \S [0-9] [A-C] [^a] [^\W\d] [.-] [\d-] \b ^ $"
        return rng.choice([*atoms.split(), "(?<=a)", "(?<=-)", "(?<!-)", "(?i:\u212a)"])
    form = rng.choice(["{}{}", "{}{}", "(?:{}|{})", "({})", "(?:{})?{}", "(?:{})+", "(?={})", "(?!{}){}"])
    return form.format(random_pattern(rng, depth - 1), random_pattern(rng, depth - 1))


@needs_parser
def test_a_rule_that_is_skipped_matches_no_word_of_letters():
    rng = random.Random(0)
    words = ["".join(letters) for n in range(1, 5) for letters in product("aBk", repeat=n)]
    rules = [re.compile(random_pattern(rng, rng.randrange(4))).search for _ in range(1500)]
    skipped = list(filter(never_matches_letters, [*rules, re.compile("\u212a", re.I).search, str.lower]))
    assert len(skipped) > 300
    assert [rule for rule in skipped if any(map(rule, words))] == []


@needs_parser
def test_english_rules_do_not_run_on_plain_words():
    nlp = ops_plugin.accelerate(spacy.blank("en"))
    for text in (" ".join(map(str, range(30))), "more"):
        nlp(text)
    assert nlp.tokenizer._prepared.pieces._splitter._letters_stay_whole


CHANGES = {
    "new case": lambda tokenizer: tokenizer.add_special_case("gimme", [{ORTH: "gim"}, {ORTH: "me"}]),
    "replaced case": lambda tokenizer: tokenizer.add_special_case("don't", [{ORTH: "don't", NORM: "no"}]),
    "rules": lambda tokenizer: setattr(tokenizer, "rules", {}),
    "prefixes": lambda tokenizer: setattr(tokenizer, "prefix_search", re.compile("^g").search),
    "suffixes": lambda tokenizer: setattr(tokenizer, "suffix_search", None),
    "infixes": lambda tokenizer: setattr(tokenizer, "infix_finditer", re.compile("mm").finditer),
    "tokens": lambda tokenizer: setattr(tokenizer, "token_match", re.compile("well-").match),
    "urls": lambda tokenizer: setattr(tokenizer, "url_match", None),
    "loading": lambda tokenizer: tokenizer.from_bytes(spacy.blank("xx").tokenizer.to_bytes()),
}


@pytest.mark.parametrize("through_an_earlier_reference", [False, True])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_takes_effect_at_the_next_call(change, through_an_earlier_reference):
    text = "gimme (well-known) things, don't http://a.org/b-c."
    ours, stock = spacy.blank("en"), spacy.blank("en")
    earlier = ours.tokenizer
    before = described(ops_plugin.accelerate(ours)(text))
    change(earlier if through_an_earlier_reference else ours.tokenizer)
    change(stock.tokenizer)
    assert described(ours(text)) == described(stock(text)) != before


def test_the_users_lexical_attributes_are_set():
    ours, stock = pair(lambda: spacy.blank("en"))
    ours("before")
    for nlp in (ours, stock):
        nlp.vocab.add_flag(lambda word: word.endswith("y"), IDS["IS_BRACKET"])
        nlp.vocab.lex_attr_getters[IDS["SHAPE"]] = str.swapcase
    assert_same(ours, stock, ["Very new words"])
    assert ours("Very")[0].is_bracket
    assert type(ours.vocab.lex_attr_getters) is dict


@pytest.mark.parametrize("text", [None, b"bytes", 3, "a \ud800 b"])
def test_bad_input_gets_spacys_error(text):
    ours, stock = pair(lambda: spacy.blank("xx"))

    def outcome(nlp):
        try:
            return described(nlp.tokenizer(text))
        except Exception as error:
            return type(error), str(error)

    assert outcome(ours) == outcome(stock)


def test_what_is_saved_or_copied_is_the_same(tmp_path):
    ours, stock = pair(lambda: spacy.blank("en"))
    texts = ["I don't, (really)."]
    assert_same(ours, stock, texts)
    assert ours.tokenizer.to_bytes() == stock.tokenizer.to_bytes()
    assert ours.tokenizer.explain(texts[0]) == stock.tokenizer.explain(texts[0])
    ours.to_disk(tmp_path)
    blank = ops_plugin.accelerate(spacy.blank("en"))
    blank.tokenizer.rules = {}
    for other in (spacy.load(tmp_path), blank.from_disk(tmp_path), pickle.loads(pickle.dumps(ours))):
        assert_same(other, stock, texts)
    assert described(copy.deepcopy(ours.tokenizer)(texts[0])) == described(stock(texts[0]))


def test_a_copy_and_a_new_one_of_its_class_have_settings_of_their_own():
    nlp = ops_plugin.accelerate(spacy.blank("en"))
    twin = copy.copy(nlp.tokenizer)
    twin.infix_finditer = None
    new = type(nlp.tokenizer)(nlp.vocab, rules={}, suffix_search=re.compile("n$").search)
    assert [len(tokenizer("well-known")) for tokenizer in (nlp.tokenizer, twin, new)] == [3, 1, 2]


def test_restore_gives_back_the_very_tokenizer():
    nlp = spacy.blank("xx")
    original = nlp.tokenizer
    assert "tokenizer: splits each" in ops_plugin.explain(ops_plugin.accelerate(ops_plugin.accelerate(nlp)))
    assert ops_plugin.restore(nlp).tokenizer is original


def test_a_subclass_keeps_its_own_code():
    class Shouting(Tokenizer):
        def __call__(self, text):
            return super().__call__(text.upper())

    nlp = spacy.blank("xx")
    nlp.tokenizer = Shouting(nlp.vocab)
    assert ops_plugin.accelerate(nlp)("quiet").text == "QUIET"
    assert "tokenizer: its own methods, since Shouting" in ops_plugin.explain(nlp)


def test_memory_zones_free_their_words_and_leave_the_cache_right():
    ours, stock = pair(lambda: spacy.blank("en"))
    texts = random_texts(random.Random(0), [*BITS, "don't", "Cannot"], 60)
    ours("outside")
    sizes = len(ours.vocab.strings), len(list(ours.vocab))
    for _ in range(2):
        with ours.memory_zone(), stock.memory_zone():
            assert_same(ours, stock, texts)
        assert (len(ours.vocab.strings), len(list(ours.vocab))) == sizes
    assert_same(ours, stock, texts)


def test_first_use_inside_a_memory_zone():
    ours, stock = pair(lambda: spacy.blank("en"))
    with ours.memory_zone():
        ours("I don't know")
    assert_same(ours, stock, ["I don't know, and can't"])


def test_threads_share_a_cache_that_keeps_its_bound(monkeypatch):
    monkeypatch.setattr(pieces, "MOST_PIECES", 50)
    ours, stock = pair(lambda: spacy.blank("en"))
    texts = random_texts(random.Random(1), BITS, 600)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: described(ours(text)), texts))
    assert found == [described(stock(text)) for text in texts]
    assert 0 < len(ours.tokenizer._prepared.pieces._cache) <= 50 + 4
