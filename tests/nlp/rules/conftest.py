import pytest
from spacy.tokens import Token

import ops_plugin
from ops_plugin.device.cuda import gpu
from ops_plugin.nlp.rules.lemmatizer import _FastLemmatizer
from ops_plugin.nlp.rules.matching import batch_matcher
from ops_plugin.nlp.rules.rule_component import FastRules
from ops_plugin.nlp.rules.sentencizer import Sentencizer


@pytest.fixture
def fallen_back_to_cpu(monkeypatch):
    ops_plugin.deactivate()
    monkeypatch.setattr(gpu, "problem", lambda *arguments: "there is no card")
    with pytest.warns(RuntimeWarning, match="there is no card"):
        ops_plugin.activate()
    yield
    ops_plugin.deactivate()


@pytest.fixture
def left_to_spacy(monkeypatch):
    """The component's name for each doc that a fast form has left to spaCy's own code."""
    names, leave = [], FastRules._leave_to_spacy

    def noting(component, docs, places):
        names.extend([component.name] * len(places))
        return leave(component, docs, places)

    monkeypatch.setattr(FastRules, "_leave_to_spacy", noting)
    return names


@pytest.fixture
def no_batch_too_small(monkeypatch):
    monkeypatch.setattr(batch_matcher, "_LEAST_WORK", 1)
    monkeypatch.setattr(Sentencizer, "_fewest_tokens", 0)
    monkeypatch.setattr(_FastLemmatizer, "_fewest_tokens", 0)


@pytest.fixture
def extensions():
    Token.set_extension("size", getter=len)
    Token.set_extension("note", default=None)
    yield
    Token.remove_extension("size")
    Token.remove_extension("note")
