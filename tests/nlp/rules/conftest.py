import pytest
import spacy.pipeline
from spacy.tokens import Token

import ops_plugin
from ops_plugin.device.cuda import gpu
from ops_plugin.nlp.component import Stage
from ops_plugin.nlp.rules import lemmatizer, ruler, sentencizer
from ops_plugin.nlp.rules.matching import batch_matcher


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
    names = []
    for kind in ("AttributeRuler", "EntityRuler", "Lemmatizer", "Sentencizer", "SpanRuler"):
        stock_class = getattr(spacy.pipeline, kind)

        def noting(component, doc, call=stock_class.__call__):
            if isinstance(component, Stage) and len(doc):
                names.append(component.name)
            return call(component, doc)

        monkeypatch.setattr(stock_class, "__call__", noting)
    return names


@pytest.fixture
def no_batch_too_small(monkeypatch, rules_always_pay):
    monkeypatch.setattr(ruler, "_TOKENS_BEFORE_COMPILING", 0)
    monkeypatch.setattr(ruler, "spacys_work", lambda *counts: 10**6)
    monkeypatch.setattr(batch_matcher, "_FEWEST_STEPS", batch_matcher._MOST_STEPS)
    monkeypatch.setattr(sentencizer, "_FEWEST_TOKENS", 0)
    monkeypatch.setattr(lemmatizer, "_FEWEST_TOKENS", 0)
    monkeypatch.setattr(lemmatizer, "_FEWEST_FOR_OTHER_METHODS", 0)


@pytest.fixture
def extensions():
    Token.set_extension("size", getter=len)
    Token.set_extension("note", default=None)
    yield
    Token.remove_extension("size")
    Token.remove_extension("note")
