"""With memory zones, a batcher frees each batch's words and lets no doc out."""

import dataclasses
import functools
import logging
import traceback
import types
import weakref
from collections import deque

import numpy
import pytest
import spacy
from batcher_rig import PATIENCE, Pause, wait_until
from spacy.language import Language
from spacy.tokens import Doc

from ops_plugin import Batcher
from ops_plugin.serving.batcher import recurring, zone


@pytest.fixture
def rig(rig):
    """An open batcher with zones leaves its guards on `Language`."""
    yield rig
    rig.probe.go.set()
    rig.batcher.close()


@dataclasses.dataclass
class Found:
    value: object


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class SlottedError(Exception):
    __slots__ = ("token",)


def in_array(value, dtype=object):
    array = numpy.zeros(1, dtype)
    array[0] = value
    return array


def caught_error(doc):
    try:
        raise ValueError
    except ValueError as error:
        return error


def words_of(doc):
    return [token.text for token in doc]


def test_zones_free_each_batchs_words(rig):
    rig.open(memory_zone=True)
    n_strings = len(rig.nlp.vocab.strings)
    one, bad, two = rig.together(["oneword", "bad word", "twoword"], lambda doc: doc[0].text)
    assert (one, type(bad), two) == ("oneword", LookupError, "twoword")
    assert len(rig.nlp.vocab.strings) == n_strings
    assert not rig.nlp.vocab.in_memory_zone


def test_no_doc_leaves_its_zone(rig):
    batcher = rig.open(memory_zone=True)
    with pytest.raises(TypeError, match="pass a function"):
        batcher("a")
    for convert in (lambda doc: doc, lambda doc: {"spans": [(1, doc[:])]}, lambda doc: map(str, doc)):
        with pytest.raises(TypeError, match="cannot outlive"):
            batcher("a", convert)
    with pytest.raises(LookupError) as caught:
        batcher("bad", len)
    frames = {frame.f_code.co_name: frame for frame, _ in traceback.walk_tb(caught.tb)}
    assert list(frames["fussy"].f_locals) == []
    with rig.nlp.memory_zone(), pytest.raises(RuntimeError, match="cannot overlap"):
        batcher("a", len)


HOLDERS = {
    "dataclass": lambda doc: Found((doc[:],)),
    "slots": lambda doc: [Slotted(doc[0])],
    "key": lambda doc: {doc[0]: 1},
    "deque": lambda doc: deque([doc.vocab["word"]]),
    "namespace": lambda doc: types.SimpleNamespace(morph=doc[0].morph),
    "closure": lambda doc: lambda: doc.text,
    "default": lambda doc: lambda doc=doc: doc.text,
    "partial": lambda doc: functools.partial(str, doc),
    "method": lambda doc: doc.to_json,
    "extensions": lambda doc: doc._,
    "generator": lambda doc: Found(token.text for token in doc),
    "array": lambda doc: in_array(doc[0]),
    "record": lambda doc: in_array((doc[0],), [("token", object)])[0],
    "weak reference": weakref.ref,
    "traceback": caught_error,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_no_object_carries_a_doc_out_of_its_zone(rig, holder):
    with pytest.raises(TypeError, match="cannot outlive"):
        rig.open(memory_zone=True)("word", HOLDERS[holder])


def test_objects_that_hold_no_doc_leave_the_zone(rig):
    def convert(doc):
        found = Found([Slotted(doc.text), in_array(doc.text), doc.to_array("ORTH"), words_of, rig.nlp])
        found.value += found, logging.getLogger(__name__)
        return found

    assert rig.open(memory_zone=True)("word", convert).value[0] == Slotted("word")


def test_a_doc_that_is_kept_on_the_side_never_reads_as_other_words(rig):
    batcher, kept = rig.open(memory_zone=True), []
    batcher("firstword", kept.append)

    def read_kept(doc):
        with pytest.raises(KeyError):
            words_of(kept[0])
        return kept[0][0].orth

    for i in range(20):
        assert batcher(f"secret{i}", read_kept) == rig.nlp.vocab.strings["firstword"]


def test_no_error_carries_a_doc_out_of_its_zone(rig):
    batcher = rig.open(memory_zone=True)
    with pytest.raises(KeyError) as caught:
        batcher("unheard-of", lambda doc: {}[doc[0], 1])
    assert caught.value.args == ("(unheard, 1)",)
    with pytest.raises(AttributeError) as caught:
        batcher("a", lambda doc: doc.nothing)
    assert caught.value.obj is None

    def fail(doc):
        error = SlottedError("the cause")
        error.token = doc[0]
        raise error

    with pytest.raises(TypeError, match="SlottedError: the cause"):
        batcher("a", fail)


def test_a_long_text_shares_its_zone_with_short_ones_but_not_with_the_next_long_one(rig):
    rig.nlp = spacy.blank("en")
    batcher = rig.batcher = Batcher(rig.nlp, memory_zone=True, batch_chars=10)
    strings = rig.nlp.vocab.strings
    in_long, in_short = Pause(), Pause()
    long = in_long.start(rig.threads, batcher, "long firstword")
    assert batcher("quick", str, timeout=PATIENCE) == "quick"
    short = in_short.start(rig.threads, batcher, "slow")
    in_long.go.set()
    assert long.result(PATIENCE) == "long firstword"
    with pytest.raises(TimeoutError):
        batcher("a second long text", str, timeout=0.2)
    in_short.go.set()
    assert short.result(PATIENCE) == "slow"
    assert not batcher("a third long text", lambda doc: "firstword" in strings, timeout=PATIENCE)


OTHER_CALLS = {
    "call": lambda nlp, text: nlp(text),
    "pipe": lambda nlp, text: next(nlp.pipe([text])),
    "pipe with tuples": lambda nlp, text: next(nlp.pipe([(text, 1)], as_tuples=True))[0],
    "make_doc": lambda nlp, text: nlp.make_doc(text),
    "tokenizer": lambda nlp, text: nlp.tokenizer(text),
    "same vocabulary": lambda nlp, text: Language(nlp.vocab)(text),
    "another batcher": lambda nlp, text: Batcher(nlp, independent="batcher_probe")(text),
}


@pytest.mark.parametrize("call", OTHER_CALLS)
def test_another_threads_call_waits_for_the_zone_and_its_doc_lives(rig, call):
    batcher = rig.open(memory_zone=True)
    held = rig.hold("hold sharedword")
    other = rig.threads.submit(OTHER_CALLS[call], rig.nlp, "sharedword")
    wait_until(lambda: other.done() or batcher._runner._zone._outsiders)
    rig.probe.go.set()
    doc = other.result(PATIENCE)
    assert (held.result(), batcher("more words", len)) == (2, 2)
    assert words_of(doc) == ["sharedword"]


def test_a_thread_that_cannot_wait_for_the_zone_gets_an_error(rig, monkeypatch):
    monkeypatch.setattr(zone, "_SECONDS_FOR_ZONE", 0.01)
    nlp, tokenizer = rig.nlp, rig.nlp.tokenizer
    older_loop = nlp.pipe(["first", "newword"], batch_size=1)
    next(older_loop)
    rig.open(memory_zone=True)
    rig.hold()
    for call in nlp, tokenizer, lambda word: Doc(nlp.vocab, [word]), lambda word: next(older_loop):
        with pytest.raises(RuntimeError, match="through the batcher"):
            call("newword")


@pytest.mark.parametrize("is_too_slow", [False, True])
def test_no_zone_opens_under_a_call_that_has_begun(rig, monkeypatch, is_too_slow):
    def texts():
        yield pause("earlyword")

    monkeypatch.setattr(zone, "_SECONDS_FOR_OUTSIDER", 0.01 if is_too_slow else PATIENCE)
    batcher, pause = rig.open(memory_zone=True), Pause()
    other = rig.threads.submit(list, rig.nlp.pipe(texts()))
    assert pause.reached.wait(PATIENCE)
    request = rig.threads.submit(batcher, "earlyword", lambda doc: doc.vocab.in_memory_zone)
    wait_until(request.done if is_too_slow else lambda: batcher._runner._zone._n_waiting_batches)
    pause.go.set()
    assert request.result(PATIENCE) is not is_too_slow
    assert words_of(*other.result(PATIENCE)) == ["earlyword"]


def test_two_batchers_and_plain_calls_share_a_pipeline(rig):
    def through(batcher, name):
        return [batcher(f"both{i} {name}{i}", words_of, timeout=PATIENCE) for i in range(300)]

    before = dict(vars(Language))
    with rig.open(memory_zone=True) as first, rig.open(memory_zone=True, batch_chars=12) as second:
        callers = [rig.threads.submit(through, *pair) for pair in [(first, "a"), (second, "b")]]
        docs = [rig.nlp(f"both{i} c{i}") for i in range(300)]
        results = [*(caller.result() for caller in callers), list(map(words_of, docs))]
    assert results == [[[f"both{i}", f"{name}{i}"] for i in range(300)] for name in "abc"]
    assert dict(vars(Language)) == before


def send_often(batcher, text):
    for _ in range(recurring.N_ZONES):
        assert batcher(text, str) == text


def test_a_word_stays_once_enough_zones_have_made_it(rig):
    batcher, vocab, made = rig.open(memory_zone=True), rig.nlp.vocab, []
    vocab.add_flag(made.append)
    made.clear()
    n_strings = len(vocab.strings)
    for i in range(recurring.N_ZONES):
        assert len(vocab.strings) == n_strings
        assert batcher(f"Common rare{i} rare{i}", words_of) == ["Common", f"rare{i}", f"rare{i}"]
    assert "Common" in vocab and vocab["Common"].lower_ == "common"
    assert not any(string.startswith("rare") for string in vocab.strings)
    made.clear()
    assert batcher("Common newword", words_of) == ["Common", "newword"]
    assert made == ["newword"]


def test_a_word_that_comes_often_in_one_batch_does_not_stay(rig):
    rig.open(memory_zone=True)
    # The bad text makes the batch run again in halves.
    rig.together(["secret secret"] * 2 * recurring.N_ZONES + ["bad"], str)
    assert "secret" not in rig.nlp.vocab.strings


def test_a_word_that_stays_is_in_the_tokenizers_cache(rig, monkeypatch):
    monkeypatch.setattr(recurring, "is_thread_safe", lambda tokenizer: True)
    searched = []
    rig.nlp.tokenizer.prefix_search = searched.append
    send_often(rig.open(memory_zone=True), "common")
    searched.clear()
    rig.batcher("common uncommon", len)
    assert set(searched) == {"uncommon"}


def test_the_words_that_stay_are_bounded_for_all_of_a_pipelines_batchers(rig, monkeypatch):
    monkeypatch.setattr(recurring, "MOST_KEPT", 3)
    words = ["w" * (recurring.MOST_CHARACTERS + 1), *(f"word{i}" for i in range(6))]
    for part in words[:3], words[3:]:
        with rig.open(memory_zone=True) as batcher:
            send_often(batcher, " ".join(part))
    assert [word for word in words if word in rig.nlp.vocab.strings] == words[1:4]


def test_the_counts_of_words_are_bounded(rig, monkeypatch):
    monkeypatch.setattr(recurring, "_MOST_COUNTED", 10)
    rig.open(memory_zone=True)(" ".join(f"word{i}" for i in range(25)), len)
    assert 0 < len(recurring.recurring_words_of(rig.nlp)._n_zones) <= 10


def test_a_word_that_cannot_be_made_fails_no_other_request(rig):
    rig.open(memory_zone=True)
    rig.nlp.vocab.add_flag(lambda word: 1 / (word != "poison"))
    for _ in range(recurring.N_ZONES + 1):
        poisoned, fine = rig.together(["poison", "fine"], str)
        assert (type(poisoned), fine) == (ZeroDivisionError, "fine")
