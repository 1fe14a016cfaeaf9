"""The replay behind some rules is launched before them, and counts only if they leave its inputs alone."""

from contextlib import contextmanager
from unittest import mock

import pytest
from replaying import accelerated, check_calls, contents, texts, without_replay
from spacy.tokens import Span

import ops_plugin
from ops_plugin.nlp.rules.attribute_ruler import AttributeRuler

# With fewer tokens the ruler is left to spaCy.
TEXT = f"Bergen {texts(40)[0]}"


@contextmanager
def with_rule(ops, **attributes):
    with accelerated(ops) as nlp:
        ops_plugin.restore(nlp).remove_pipe("sentencizer")
        nlp.add_pipe("attribute_ruler", before="ner").add([[{"ORTH": "Bergen"}]], attributes)
        yield ops_plugin.accelerate(nlp)


@pytest.mark.parametrize(("text", "n_launched"), [(TEXT, 2), ("Bergen", 1)], ids=["on columns", "by spaCy"])
def test_the_card_works_while_the_rules_are_applied(ops, replays, text, n_launched):
    def takes(*arguments):
        launched.append(len(replays))
        return original(*arguments)

    launched, original = [], AttributeRuler._takes
    with with_rule(ops, LEMMA="town") as nlp:
        check_calls(nlp, replays, 2, text)
        replays.clear()
        with mock.patch.object(AttributeRuler, "_takes", takes):
            assert nlp(text)[0].lemma_ == "town"
    assert launched == [n_launched]


@pytest.mark.parametrize("attributes", [{"ENT_TYPE": "A"}, {"NORM": ","}], ids=["on columns", "on the doc"])
def test_a_replay_whose_inputs_a_rule_changes_is_made_again(ops, replays, attributes):
    with with_rule(ops, **attributes) as nlp:
        check_calls(nlp, replays, 3, TEXT)
        check_calls(nlp, replays, 2, TEXT.replace("Bergen", ","))


def test_a_label_that_a_rule_replaces_never_reaches_the_recognizer(ops, replays):
    def with_entity():
        doc = nlp.make_doc(TEXT.replace("Bergen", ",").replace(",", "Bergen", 1))
        doc.ents = [Span(doc, 0, 1, "REPLACED")]
        return doc

    with with_rule(ops, ENT_TYPE="A") as nlp:
        check_calls(nlp, replays, 3, TEXT)
        found = contents(nlp(with_entity()))
        assert nlp.get_pipe("ner").labels == ("A", "B")
        with without_replay():
            assert found == contents(nlp(with_entity()))


def test_an_interrupted_rule_leaves_the_next_call_right(ops, replays):
    with with_rule(ops, LEMMA="town") as nlp:
        expected = check_calls(nlp, replays, 2, TEXT)
        interrupt = mock.patch.object(AttributeRuler, "_run", side_effect=KeyboardInterrupt)
        with interrupt, pytest.raises(KeyboardInterrupt):
            nlp(texts(50)[0])
        assert check_calls(nlp, replays, 2, TEXT) == expected
