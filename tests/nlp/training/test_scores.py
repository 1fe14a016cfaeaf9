"""An accelerated pipeline's scores, against those of spaCy's own code on the same random examples."""

import json
import random
from collections import Counter

import pytest
import spacy
from spacy.scorer import Scorer
from spacy.tokens import Doc, Span
from spacy.training import Alignment, Example

import ops_plugin
from ops_plugin.nlp.training.scoring import scorer as batch_scorer
from ops_plugin.upstream import sources

STOCK_SCORE = Scorer.score
FACTORIES = (
    *("tagger", "morphologizer", "senter", "sentencizer", "parser", "ner", "entity_ruler", "attribute_ruler"),
    *("lemmatizer", "trainable_lemmatizer", "spancat", "span_finder"),
)
VALUES = {
    "tags": ["NN", "NN", "VB"],
    "pos": ["NOUN", "NOUN", "VERB"],
    "lemmas": ["be", "be", "go"],
    "morphs": ["Case=Nom|Number=Sing", "Case=Acc,Nom|Number=Sing", "Number=Plur", "Abbr=Yes", "_"],
    "deps": ["nsubj", "nsubj", "NSUBJ", "obj", "punct", "P"],
}


def draw_words(rng, text, keeps_whitespace):
    """Cuts the text mostly at the same places. Whitespace may be a token, be part of one, or be dropped."""
    words, spaces, is_cut = [], [], True
    for letter in text:
        if letter == " " and words and not spaces[-1] and rng.random() < 0.9:
            spaces[-1] = is_cut = True
        elif letter.isspace() and not keeps_whitespace:
            is_cut = True
        elif is_cut or rng.random() < (0.9 if letter.isspace() else 0.1):
            words.append(letter)
            spaces.append(False)
            is_cut = letter.isspace() and rng.random() < 0.8
        else:
            words[-1] += letter
    return words, spaces


def draw_doc(rng, vocab, text, keeps_whitespace):
    words, spaces = draw_words(rng, text, keeps_whitespace)
    n, unknown_share = len(words), rng.choice([0, 0, 0.2])
    columns = {
        name: ["" if rng.random() < unknown_share else rng.choice(values) for _ in words]
        for name, values in VALUES.items()
        if rng.random() < 0.85
    }
    if "deps" in columns:
        columns["heads"] = [max(i - rng.choice([0, 1, 1, 1, 2]), 0) for i in range(n)]
    elif rng.random() < 0.7:
        columns["sent_starts"] = [rng.choice([1, 0, -1, -1]) for _ in words]
    doc = Doc(vocab, words, spaces if rng.random() < 0.9 else None, **columns)

    def draw_spans(shortest):
        starts = [rng.randrange(n) for _ in range(n // 2)]
        return [Span(doc, i, min(i + rng.randint(shortest, 2), n), rng.choice("AAB")) for i in starts]

    if rng.random() < 0.8:
        spans = spacy.util.filter_spans(draw_spans(1))
        doc.set_ents(spans[1:], missing=spans[:1] if unknown_share else [])
    if rng.random() < 0.8:
        doc.spans["sc"] = draw_spans(0)
    return doc


def draw_examples(seed, vocab, n=None):
    rng, examples = random.Random(seed), []
    for _ in range(n or rng.choice([1, 2, 8])):
        text = "".join(
            rng.choices("aabé   \n" if rng.random() < 0.5 else "abİ  ", k=rng.choice([0, 2, 30, 30]))
        )
        gold_text = text.replace("a", "A") if rng.random() < 0.1 else text
        predicted = draw_doc(rng, vocab, text, rng.random() < 0.8)
        examples.append(Example(predicted, draw_doc(rng, vocab, gold_text, rng.random() < 0.3)))
    return examples


@pytest.fixture(scope="module")
def built():
    ops_plugin.activate("emulator")
    nlp = spacy.blank("en")
    for factory in FACTORIES:
        nlp.add_pipe(factory)
    ops_plugin.deactivate()
    return nlp


@pytest.fixture
def active():
    ops_plugin.activate("emulator")
    yield
    ops_plugin.deactivate()


@pytest.fixture
def nlp(built, active):
    yield ops_plugin.accelerate(built)
    ops_plugin.restore(built)


@pytest.fixture
def counted(monkeypatch):
    """For each component that a `BatchScorer` has met, whether it counted that one's scores itself."""
    outcomes, count = [], batch_scorer.BatchScorer._count

    def noting(self, measures):
        scores = count(self, measures)
        outcomes.append(scores is not None)
        return scores

    monkeypatch.setattr(batch_scorer.BatchScorer, "_count", noting)
    return outcomes


def outcome(score, *arguments, **options):
    try:
        return score(*arguments, **options)
    except Exception as error:
        return type(error), str(error)


def compare(scorer, make_examples, **options):
    """Each side gets examples of its own, since spaCy's code leaves its alignments in them."""
    ours = outcome(scorer.score, make_examples(), **options)
    assert ours == outcome(STOCK_SCORE, scorer, make_examples(), **options)
    return ours


def test_random_examples_get_spacys_scores(nlp, counted):
    telling = Counter()
    for seed in range(400):
        counted.clear()
        examples = draw_examples(seed, nlp.vocab)
        scores = compare(Scorer(nlp), lambda: [Example(e.x, e.y) for e in examples], per_component=True)  # noqa: B023
        has_tokens = any(len(e.x) for e in examples) and any(len(e.y) for e in examples)
        assert counted == [has_tokens] * (len(FACTORIES) + 1)
        for own in scores.values():
            telling.update({key: isinstance(score, float) and 0 < score < 1 for key, score in own.items()})
    assert {key for key, n in telling.items() if n < 50} == {key for key in telling if "_per_" in key}


@pytest.mark.parametrize("seed", range(5))
def test_keys_come_in_spacys_order_and_scores_are_plain_floats(nlp, seed):
    """spaCy takes the labels of spans from sets, so those have no order to keep."""
    with nlp.select_pipes(disable=["ner", "entity_ruler", "spancat"]):
        ours, stock = (f(Scorer(nlp), draw_examples(seed, nlp.vocab, 8)) for f in (Scorer.score, STOCK_SCORE))
    assert repr(ours) == repr(stock)


@pytest.mark.parametrize("per_component", [False, True])
def test_evaluate_differs_only_in_speed(active, counted, per_component):
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "A", "pattern": "a"}])
    nlp.add_pipe("attribute_ruler").add([[{"ORTH": "b"}]], {"TAG": "NN", "MORPH": "Number=Plur"})
    nlp.add_pipe("span_ruler", config={"spans_key": "sc"}).add_patterns([{"label": "B", "pattern": "b"}])
    examples = [Example(nlp.make_doc(e.y.text), e.y) for e in draw_examples(0, nlp.vocab, 30)]
    options = {"per_component": per_component, "scorer_cfg": {"unused": 1}}
    options["component_cfg"] = {"sentencizer": {"batch_size": 2}}
    stock, saved = nlp.evaluate(examples, **options), nlp.to_bytes()
    assert counted == []
    ours = ops_plugin.accelerate(nlp).evaluate(examples, **options)
    assert counted == [True, True, True, True, False]
    assert ours.pop("speed") > 0 and stock.pop("speed") > 0
    assert json.loads(json.dumps(ours)) == stock and nlp.to_bytes() == saved


def test_texts_that_differ_give_spacys_error(nlp):
    def examples(spaces):
        return [
            *draw_examples(0, nlp.vocab, 3),
            Example(nlp.make_doc("a b"), Doc(nlp.vocab, ["a", "c"], spaces)),
        ]

    assert "E949" in compare(Scorer(nlp), lambda: examples([True, False]))[1]
    # The tokenizer's scorer never aligns a doc whose spaces are unknown.
    with nlp.select_pipes(disable=nlp.pipe_names):
        assert compare(Scorer(nlp), lambda: examples(None))["token_f"] > 0


@pytest.mark.parametrize(
    ("words", "gold_words"),
    [(["a", " ", " b"], ["a", " b"]), (["ΑΣ", "\n", "Β"], ["ΑΣ", "Β"]), (["a\n"], ["a"]), (["\n"], [])],
)
def test_odd_whitespace_aligns_as_in_spacy(nlp, words, gold_words):
    def doc(words):
        n = len(words)
        return Doc(nlp.vocab, words, [False] * n, heads=[min(1, n - 1)] * n, deps=["obj"] * n)

    compare(Scorer(nlp), lambda: [Example(doc(words), doc(gold_words)), *draw_examples(1, nlp.vocab, 2)])


@pytest.mark.parametrize("settings", [{}, {"allow_overlap": True}])
def test_a_gold_token_goes_to_the_first_sentence_that_spells_it(nlp, settings):
    def examples():
        predicted = Doc(nlp.vocab, ["a", " ", " ", "b"], [False] * 4, sent_starts=[1, -1, 1, -1])
        return [Example(predicted, Doc(nlp.vocab, ["a", "  ", "b"], [False] * 3, sent_starts=[1, -1, 1]))]

    assert compare(Scorer(nlp, **settings), examples)["sents_p"] == (0.5 if settings else 1)


def test_the_gold_docs_may_have_another_vocabulary(nlp, counted):
    def examples():
        others = draw_examples(3, spacy.blank("en").vocab, 20)
        return [
            Example(e.x, other.y) for e, other in zip(draw_examples(3, nlp.vocab, 20), others, strict=True)
        ]

    assert compare(Scorer(nlp), examples)["tag_acc"] > 0
    assert counted and all(counted)


@pytest.mark.parametrize(
    "settings",
    [
        {"ignore_labels": ["obj"]},
        {"missing_values": {0, "", "nsubj"}},
        {"head_getter": lambda token, _: token},
        {"getter": lambda token, _: 1},
        {"labeled": False},
        {"allow_overlap": False},
        {"has_annotation": None},
        {"attr": "tag"},
        {"spans_key": "other"},
    ],
)
def test_the_scorers_settings_take_effect(nlp, settings):
    def examples():
        return draw_examples(2, nlp.vocab, 40)

    assert compare(Scorer(nlp, **settings), examples) != Scorer(nlp).score(examples())


@pytest.mark.parametrize("attribute", ["scorer", "score"])
def test_a_components_own_scorer_runs_and_its_changes_are_seen(nlp, counted, monkeypatch, attribute):
    def copying_lemmas(examples, **settings):
        for example in examples:
            for token in (*example.predicted, *example.reference):
                token.lemma_ = token.text
        return {"mine": len(examples)}

    # Undoing `setattr` would leave the bound method behind on the object.
    monkeypatch.setitem(vars(nlp.get_pipe("attribute_ruler")), attribute, copying_lemmas)
    assert compare(Scorer(nlp), lambda: draw_examples(4, nlp.vocab, 9))["mine"] == 9
    assert counted.count(False) == 1


class OwnExample(Example):
    def get_aligned_spans_x2y(self, spans, allow_overlap=False):
        return []


def with_own_alignment(example):
    alignment = Alignment.from_indices([[]] * len(example.x), [[]] * len(example.y))
    return Example(example.x, example.y, alignment=alignment)


def with_sentence_hook(example):
    example.y.user_hooks["sents"] = lambda doc: [doc[:]]
    return example


@pytest.mark.parametrize("change", [lambda e: OwnExample(e.x, e.y), with_own_alignment, with_sentence_hook])
def test_unusual_examples_keep_spacys_code(nlp, counted, change):
    compare(Scorer(nlp), lambda: list(map(change, draw_examples(5, nlp.vocab, 9))))
    assert not any(counted)


@pytest.mark.parametrize("given", [iter, lambda examples: [], lambda examples: [e.x for e in examples]])
def test_what_is_no_list_of_examples_is_left_to_spacy(nlp, counted, given):
    compare(Scorer(nlp), lambda: given(draw_examples(5, nlp.vocab, 3)))
    assert not any(counted)


def test_restore_and_deactivate_each_bring_back_spacys_code(nlp, counted):
    Scorer(ops_plugin.restore(nlp)).score(draw_examples(0, nlp.vocab, 3))
    assert counted == [] and Scorer.score is not STOCK_SCORE
    ops_plugin.deactivate()
    assert Scorer.score is STOCK_SCORE


def test_a_changed_scorer_gives_spacys_code_and_one_warning(nlp, counted, monkeypatch):
    ops_plugin.deactivate()
    monkeypatch.setattr(sources, "is_checked", lambda name: name != "scorer.py")
    ops_plugin.activate("emulator")
    with pytest.warns(RuntimeWarning, match="scoring, since spacy's scorer.py") as caught:
        ops_plugin.accelerate(nlp)
        compare(Scorer(nlp), lambda: draw_examples(0, nlp.vocab, 3))
    assert len(caught) == 1 and counted == []
    assert "scoring: spaCy's own code, since spacy's scorer.py" in ops_plugin.explain(nlp)
