"""A model runs on the card that holds its weights, whichever card the calling thread is on.

Two emulators stand for the cards, since the tests cannot count on a machine that has several.
"""

from contextlib import contextmanager

import pytest
from thinc.api import Adam, Maxout, Softmax, chain

from ops_plugin import accelerate, activate
from ops_plugin.device.emulator.device import Emulator
from ops_plugin.emulator_ops import EmulatorOps

from . import pipelines as p
from .compare import noise


@pytest.fixture
def cards(monkeypatch):
    """The thread is on the first card, and every array is on the second."""
    first, second = Emulator(), Emulator()
    current = [first]

    @contextmanager
    def on_card_of(ops, array):
        current.append(second)
        try:
            yield
        finally:
            current.pop()

    def launch_on_the_wrong_card(*arguments):
        raise AssertionError("a kernel ran on the thread's card")

    def launch(*arguments):
        assert current[-1] is second
        Emulator.launch(second, *arguments)

    activate("emulator")
    monkeypatch.setattr(first, "launch", launch_on_the_wrong_card)
    monkeypatch.setattr(second, "launch", launch)
    monkeypatch.setattr(EmulatorOps, "_has_several_cards", True)
    monkeypatch.setattr(EmulatorOps, "_device", property(lambda ops: current[-1]))
    monkeypatch.setattr(EmulatorOps, "_on_card_of", on_card_of)
    return second, current


def test_a_model(cards):
    card, current = cards
    model = accelerate(chain(Maxout(8, 4, normalize=True), Softmax(3, 8)).initialize())
    X = model.ops.asarray(noise(5, 4))
    model.predict(X)
    Y, backprop = model.begin_update(X)
    backprop(Y)
    model.finish_update(Adam())
    assert card.launched and len(current) == 1


def test_components(cards):
    card, current = cards
    entities = "ner", {"model": {"tok2vec": p.LISTENER}}
    nlp = p.blank([*p.SHARED[:5], entities])
    nlp.get_pipe("ner").add_label("X")
    with EmulatorOps()._on_card_of(None):
        p.initialized(nlp)
    card.launched.clear()
    p.annotate(accelerate(nlp, host_tensors=True))
    p.train(nlp, steps=1)
    assert {"decode", "optimizer"} <= {kernel.family for kernel in card.launched}
    assert len(current) == 1
