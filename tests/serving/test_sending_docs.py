"""Docs arrive whole, on a vocabulary that lacks their strings."""

import gc
import random
from collections import Counter, defaultdict
from fractions import Fraction

import numpy
import pytest
import spacy
from sending import sent, whole
from spacy.attrs import DEP, HEAD, IS_PUNCT, SENT_START
from spacy.tokens import Doc, Span, SpanGroup

from ops_plugin.serving.workers.pickling import dumps, loads


@pytest.fixture(scope="module")
def vocab():
    return spacy.blank("en").vocab


def received(value, vocab):
    return loads(dumps(value, [vocab])[0], [spacy.vocab.create_vocab("en", spacy.lang.en.English.Defaults)])[
        0
    ]


def parsed(vocab, cls=Doc):
    words, spaces = ["Ann", "met", "Bo", "Li", ".", "ROOT"], [True, True, True, False, True, False]
    return cls(vocab, words, spaces, heads=[1, 1, 3, 1, 1, 5], deps=["a", "ROOT", "b", "c", "d", "ROOT"])


def tokens_are_annotated(doc):
    doc[0].lemma_, doc[0].norm_, doc[0].tag_, doc[0].pos_ = "a lemma", "a norm", "a tag", "PROPN"
    doc[0].set_morph("Case=Nom,Acc|Odd=Yes")
    doc[1].set_morph("")
    entity = Span(doc, 2, 4, "a label", kb_id="Q1", span_id="an id")
    doc.set_ents([entity], blocked=[doc[0:1]], missing=[doc[1:2]])


def sentences_disagree_with_the_tree(doc):
    doc.from_array([SENT_START], numpy.array([0, 1, -1, 0, 1, -1]).astype("uint64"))


def the_tree_has_no_labels(doc):
    doc.from_array([DEP], numpy.zeros(len(doc), "uint64"))


def the_heads_were_never_linked(doc):
    fresh = Doc(doc.vocab, ["a", "b"])
    doc.user_data["other"] = fresh.from_array([HEAD], numpy.array([1, 0], "uint64"))


def groups_have_everything(doc):
    spans = [Span(doc, 0, 2, "x", kb_id="Q2", span_id="i"), doc[3:3], doc[6:6]]
    attrs = {"scores": numpy.float32([0.5, 1]), "pair": (1, [2]), 3: {4}, "head": doc[1]}
    doc.spans["key"] = SpanGroup(doc, name="another name", attrs=attrs, spans=spans)
    doc.spans["empty"] = []


def values_have_types(doc):
    doc.cats = {"a": numpy.float32(0.25), ("b", 1): True}
    doc.sentiment, doc.has_unknown_spaces, doc._context = 0.5, True, {"row": (1, [2])}
    doc.user_data["._.", "notes", None, None] = ["a", {"b": [1, 2]}, (3,), {4}, b"5", Fraction(1, 3), 2**70]
    doc.user_data[frozenset([1])] = Counter("aab"), numpy.int8(3), numpy.eye(2, dtype="float16")


def values_are_parts_of_docs(doc):
    other = parsed(doc.vocab)
    doc.spans["key"] = [doc[1:3]]
    doc.user_data["parts"] = [doc, doc[1], Span(doc, 0, 1, "new"), doc.spans["key"], other, other[1:2]]
    doc.user_data["by span"] = {doc[0:2]: doc[3]}


def dicts_are_of_other_types(doc):
    doc.cats = defaultdict(float)


CHANGES = [
    tokens_are_annotated,
    sentences_disagree_with_the_tree,
    the_tree_has_no_labels,
    the_heads_were_never_linked,
    groups_have_everything,
    values_have_types,
    values_are_parts_of_docs,
    dicts_are_of_other_types,
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_doc_arrives_whole(vocab, change):
    doc = parsed(vocab)
    change(doc)
    assert whole(received(doc, vocab)) == whole(doc)


def random_doc(vocab, rng):
    """It has some kinds of annotation and lacks others. Its words are new, or else symbols of spaCy's."""
    if rng.random() < 0.3:
        doc = parsed(vocab)
        rng.choice(CHANGES)(doc)
        return doc
    n = rng.choice([0, 1, 2, 5, 30])

    def strings():
        made_up = ("".join(rng.choices("abXYé1.$ ", k=rng.randint(1, 4))) for _ in range(n))
        return [rng.choice([string, string, "ROOT", "ten", "the"]) for string in made_up]

    # Each token's head is itself or comes earlier in this order, so there is no cycle.
    order = rng.sample(range(n), n)
    heads = [rng.choice(order[: order.index(i) + 1]) for i in range(n)]
    kinds = [
        {"spaces": rng.choices([True, False], k=n)},
        {"heads": heads, "deps": strings()},
        {"lemmas": strings()},
        {"tags": strings(), "pos": rng.choices(["NOUN", "X"], k=n)},
        {"morphs": rng.choices(["", "A=b", "A=b,c|D=e"], k=n)},
        {"sent_starts": rng.choices([True, False, None], k=n)},
        {"ents": rng.choices(["O", "B-one", "B-two", None], k=n)},
    ]
    return Doc(vocab, strings(), **{k: v for kind in kinds if rng.random() < 0.5 for k, v in kind.items()})


@pytest.mark.parametrize("seed", range(10))
def test_unlike_docs_arrive_whole_from_one_batch(vocab, seed):
    rng = random.Random(seed)
    docs = [random_doc(vocab, rng) for _ in range(20)]
    docs.append(docs[0])
    copies = received(docs, vocab)
    assert list(map(whole, copies)) == list(map(whole, docs))
    assert copies[-1] is copies[0]


def test_new_words_get_their_attributes_from_the_receivers_getters(vocab):
    receiver = spacy.blank("en").vocab
    receiver.lex_attr_getters[IS_PUNCT] = lambda word: word == "stop"
    (doc,), _ = loads(dumps([Doc(vocab, ["go", "stop"])], [vocab])[0], [receiver])
    assert [token.is_punct for token in doc] == [False, True]


def test_a_batch_brings_again_the_words_that_a_memory_zone_has_freed(vocab):
    receiver, doc = spacy.blank("en").vocab, parsed(vocab)
    doc[0].lemma_ = "a lemma"
    for _ in range(2):
        with receiver.memory_zone():
            assert whole(loads(dumps([doc], [vocab])[0], [receiver])[0][0]) == whole(doc)
        assert "Ann" not in receiver.strings


@pytest.mark.parametrize("words", [None, [], ["a"], ["a", " ", "é\n"]])
def test_bare_docs_arrive_whole(vocab, words):
    doc = Doc(vocab, words)
    assert whole(received(doc, vocab)) == whole(doc)


def test_an_annotation_may_be_a_number_with_no_string(vocab):
    doc = parsed(vocab)
    doc[0].ent_id = 2**63 + 5
    assert received(doc, vocab)[0].ent_id == 2**63 + 5


def test_spans_that_merging_left_behind_stay_as_they_are(vocab):
    doc = parsed(vocab)
    doc.spans["key"] = SpanGroup(doc, attrs={"kept": [1]}, spans=[Span(doc, 0, 3, "x"), doc[4:6]])
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[0:2])
    copy = received(doc, vocab)
    assert copy.spans["key"].to_bytes() == doc.spans["key"].to_bytes()
    assert (copy.spans["key"][0].label_, doc.spans["key"].attrs) == ("x", {"kept": [1]})


def test_hooks_vectors_and_the_tensor_arrive(vocab):
    doc = parsed(vocab)
    doc.user_hooks["similarity"] = lambda a, b: 1
    doc.user_span_hooks["similarity"] = lambda a, b: 2
    doc.user_token_hooks["similarity"] = lambda a, b: 3
    doc.noun_chunks_iterator = lambda doc: [(2, 4, 0)]
    doc.vector, doc.vector_norm, doc.tensor = numpy.float32([1, 2]), 7.0, numpy.eye(6)[:, ::2]
    doc.user_data["span"] = Span(doc, 0, 1, vector=numpy.float32([3]), vector_norm=4.0)
    copy = received(doc, vocab)
    assert [part.similarity(copy) for part in (copy, copy[:1], copy[0])] == [1, 2, 3]
    assert [chunk.text for chunk in copy.noun_chunks] == ["Bo Li"]
    assert (copy.vector.tolist(), copy.vector_norm) == ([1, 2], 7)
    assert (copy.user_data["span"].vector.tolist(), copy.user_data["span"].vector_norm) == ([3], 4)
    numpy.testing.assert_array_equal(copy.tensor, doc.tensor, strict=True)
    assert copy.tensor.flags.writeable


class Letter(Doc):
    __slots__ = ("__dict__", "sender")


def test_a_subclass_keeps_its_class_and_attributes(vocab):
    doc = parsed(vocab, Letter)
    doc.sender, doc.greeting = "Ann", doc[0:1]
    copy = received(doc, vocab)
    assert whole(copy) == whole(doc)
    assert (copy.sender, copy.greeting) == ("Ann", copy[0:1])


@pytest.mark.parametrize(
    "part_of",
    [lambda doc: doc[1:3], lambda doc: doc[1], lambda doc: doc.spans["key"], lambda doc: doc.spans],
    ids=["span", "token", "group", "groups"],
)
def test_a_part_may_come_before_the_doc_that_holds_it(vocab, part_of):
    doc = parsed(vocab)
    doc.spans["key"] = [doc[0:1]]
    part = doc.user_data["part"] = part_of(doc)
    part_copy, copy = received((part, doc), vocab)
    assert part_copy is copy.user_data["part"]
    assert part_copy == part_of(copy)
    assert list(copy.spans["key"]) == [copy[0:1]]


def test_a_group_keeps_its_doc_while_the_shared_objects_live(vocab):
    doc = parsed(vocab)
    group, _shared = loads(dumps(SpanGroup(doc, spans=[doc[0:2]]))[0])
    gc.collect()
    assert group[0].text == "Ann met"


def test_analyses_lexemes_and_underscores_arrive(vocab):
    doc = parsed(vocab)
    tokens_are_annotated(doc)
    copy, analyses, lexeme, underscore = received((doc, [t.morph for t in doc], doc[0].lex, doc._), vocab)
    assert [(a.key, a.to_dict()) for a in analyses] == [(t.morph.key, t.morph.to_dict()) for t in doc]
    assert (lexeme.text, lexeme.vocab) == ("Ann", copy.vocab)
    assert underscore._obj is copy


def test_docs_keep_their_own_vocabularies(vocab):
    other = spacy.vocab.Vocab()
    other["Ann"].is_stop = True
    docs = [parsed(vocab), parsed(other), parsed(other)]
    copies = sent(docs)
    assert list(map(whole, copies)) == list(map(whole, docs))
    assert copies[0].vocab is not copies[1].vocab is copies[2].vocab
