"""With memory zones, a batcher frees each batch's words and lets no doc out."""

import threading
import traceback

import pytest
from batcher_rig import PATIENCE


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


def test_no_error_carries_a_doc_out_of_its_zone(rig):
    batcher = rig.open(memory_zone=True)
    with pytest.raises(KeyError) as caught:
        batcher("unheard-of", lambda doc: {}[doc[0], 1])
    assert caught.value.args == ("(unheard, 1)",)
    with pytest.raises(AttributeError) as caught:
        batcher("a", lambda doc: doc.nothing)
    assert caught.value.obj is None


def test_a_long_text_shares_its_zone_with_short_ones_but_not_with_the_next_long_one(rig):
    batcher, strings = rig.open(memory_zone=True, batch_chars=10), rig.nlp.vocab.strings
    short_is_in, short_may_end = threading.Event(), threading.Event()

    def linger(doc):
        short_is_in.set()
        assert short_may_end.wait(PATIENCE)
        return doc.text

    long = rig.hold("hold firstword", str)
    assert batcher("quick", str, timeout=PATIENCE) == "quick"
    short = rig.threads.submit(batcher, "slow", linger)
    assert short_is_in.wait(PATIENCE)
    rig.probe.go.set()
    assert long.result(PATIENCE) == "hold firstword"
    with pytest.raises(TimeoutError):
        batcher("a second long text", str, timeout=0.2)
    short_may_end.set()
    assert short.result(PATIENCE) == "slow"
    assert not batcher("a third long text", lambda doc: "firstword" in strings, timeout=PATIENCE)
