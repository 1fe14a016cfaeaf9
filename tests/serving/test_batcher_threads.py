"""A batcher's two threads never meet in code that may not be safe for that."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import spacy
from batcher_rig import PATIENCE, Pause
from spacy.language import Language
from spacy.tokens import Doc, Token
from thinc.api import Model, noop

from ops_plugin import Batcher
from ops_plugin.serving.batcher import turns
from ops_plugin.serving.batcher.thread_safety import is_thread_safe


class Forgetful:
    """Keeps its text on itself during a call, and lets other threads run meanwhile."""

    def __init__(self, vocab):
        self.vocab = vocab

    def __call__(self, given):
        self.text = str(given)
        if len(self.text) > 20_000:
            time.sleep(0.001)
        doc = given if isinstance(given, Doc) else Doc(self.vocab, [given], [False])
        doc.user_data["read"] = self.text
        return doc


Language.factory("batcher_forgetful", func=lambda nlp, name: Forgetful(nlp.vocab))


@pytest.mark.parametrize(("place", "n_requests"), [("component", 20_000), ("tokenizer", 600)])
def test_no_mix_of_long_and_short_requests_goes_wrong(place, n_requests):
    def is_right(number):
        text = f"{number} {'long' * 5001 if number % 20 == 0 else 'short'}"
        return batcher(text, timeout=PATIENCE).user_data["read"] == text

    nlp = spacy.blank("en")
    if place == "tokenizer":
        nlp.tokenizer = Forgetful(nlp.vocab)
    else:
        nlp.add_pipe("batcher_forgetful")
    with Batcher(nlp) as batcher, ThreadPoolExecutor(32) as threads:
        assert sum(threads.map(is_right, range(n_requests))) == n_requests


def test_short_texts_wait_for_an_unsafe_step_of_a_long_one_even_in_another_batcher(rig):
    batcher, other = rig.open(batch_chars=10), Batcher(rig.nlp, independent="batcher_probe")
    rig.hold("hold on for a long time")
    for each in batcher, other:
        with pytest.raises(TimeoutError):
            each("short", timeout=0.05)
    assert rig.probe.batches == [["hold on for a long time"]]


def test_short_texts_pass_during_the_safe_steps_of_a_long_one(rig, monkeypatch):
    def pause_if_long(doc):
        if len(doc) > 1:
            pause(doc)
        return doc

    pause = Pause()
    Language.component("batcher_pausing", func=pause_if_long)
    rig.nlp.add_pipe("batcher_pausing", after="batcher_probe")
    monkeypatch.setattr(turns, "is_thread_safe", lambda each: each is pause_if_long or is_thread_safe(each))
    batcher = rig.open(batch_chars=10)
    long = rig.threads.submit(batcher, "a text that is long")
    assert pause.reached.wait(PATIENCE)
    assert batcher("short", timeout=PATIENCE).user_data == {"visits": 1}
    pause.go.set()
    assert long.result(PATIENCE).user_data == {"visits": 1}
    assert rig.probe.batches == [["a text that is long"], ["short"]]


def test_the_turn_goes_to_the_thread_that_waits():
    def take():
        with turn:
            order.append("waiting")

    turn, order = turns.Turn(), []
    with turn:
        threading.Thread(target=take).start()
        while not turn._next.locked():
            time.sleep(0.001)
    with turn:
        order.append("returning")
    assert order == ["waiting", "returning"]


def test_spacys_own_code_is_known_to_be_safe():
    nlp = spacy.blank("en")
    models = "tok2vec tagger morphologizer trainable_lemmatizer senter textcat spancat span_finder"
    names = f"{models} sentencizer attribute_ruler lemmatizer entity_ruler span_ruler merge_entities".split()
    assert [name for name in names if not is_thread_safe(nlp.add_pipe(name))] == []
    assert is_thread_safe(nlp.tokenizer)


def test_the_users_code_inside_spacys_is_not():
    nlp = spacy.blank("en")
    nlp.tokenizer.token_match = lambda text: None
    nlp.add_pipe("tagger").model.layers.append(Model("own", lambda model, X, is_train: (X, None)))
    nlp.add_pipe("senter").model.layers.append(Model("wrapped", noop()._func, shims=[object()]))
    nlp.add_pipe("morphologizer").set_annotations = lambda docs, guesses: None
    nlp.add_pipe("spancat").suggester = lambda docs, ops: None
    nlp.add_pipe("entity_linker")
    Token.set_extension("batcher_flag", getter=bool)
    try:
        nlp.add_pipe("entity_ruler").add_patterns(
            [{"label": "A", "pattern": [{"_": {"batcher_flag": True}}]}]
        )
    finally:
        Token.remove_extension("batcher_flag")
    others = [("tokenizer", nlp.tokenizer), ("Chinese", spacy.blank("zh").tokenizer)]
    assert [name for name, each in [*nlp.pipeline, *others] if is_thread_safe(each)] == []
