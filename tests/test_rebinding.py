"""Rebindings and other people's wrappers come and go in any order, and none takes another along."""

from functools import wraps
from itertools import permutations
from types import ModuleType

import pytest
import spacy
from spacy.language import Language

import ops_plugin
from ops_plugin.upstream.rebinding import Rebindings, is_upstreams_function


@pytest.fixture
def owner():
    class Upstream:
        def method(self):
            return ""

        @classmethod
        def class_method(cls):
            return ""

        attribute = property(lambda self: "")

    return Upstream


def adding(letter):
    def wrapper(beneath):
        if isinstance(beneath, property):
            return property(lambda self: beneath.__get__(self) + letter)
        if isinstance(beneath, classmethod):
            return classmethod(lambda cls: beneath.__func__(cls) + letter)
        # As the wrapper of another module has, it has other globals than the class.
        return wraps(beneath)(
            eval("lambda self: beneath(self) + letter", {"beneath": beneath, "letter": letter})
        )

    return wrapper


def letters(owner, name):
    found = getattr(owner(), name)
    return found() if callable(found) else found


@pytest.mark.parametrize("name", ["method", "class_method", "attribute"])
@pytest.mark.parametrize("leaving", ["ab", "ba"])
@pytest.mark.parametrize("coming", list(map("".join, permutations("abX"))))
def test_two_sets_and_a_strangers_wrapper(owner, name, coming, leaving):
    original, sets = vars(owner)[name], {"a": Rebindings(), "b": Rebindings()}
    for letter in coming:
        if letter == "X":
            beneath_stranger = vars(owner)[name]
            setattr(owner, name, adding("X")(beneath_stranger))
        else:
            sets[letter].wrap(owner, name, adding(letter))
    for letter in "abab":
        sets[letter].wrap(owner, name, adding(letter))
    for letter in leaving:
        assert letters(owner, name) == coming
        sets[letter].undo()
        coming = coming.replace(letter, "")
    assert letters(owner, name) == "X"
    sets["a"].wrap(owner, name, adding("a"))
    assert letters(owner, name) == "Xa"
    sets["a"].undo()
    setattr(owner, name, beneath_stranger)
    assert letters(owner, name) == ""
    sets["a"].undo()
    assert vars(owner)[name] is original


def test_a_stranger_who_leaves_first_takes_ours_along_until_the_next_call(owner):
    original, ours = owner.method, Rebindings()
    owner.method = adding("X")(original)
    ours.wrap(owner, "method", adding("a"))
    assert not is_upstreams_function(owner, "method")
    owner.method = original
    assert is_upstreams_function(owner, "method")
    ours.wrap(owner, "method", adding("a"))
    assert owner().method() == "a"
    ours.undo()
    assert owner.method is original


def test_plain_values():
    module, ours = ModuleType("upstream"), Rebindings()
    module.size = module.width = 1
    for _ in range(2):
        ours.wrap(module, "size", lambda size: size + 10)
        ours.replace(module, "width", 2)
    assert (module.size, module.width) == (11, 2)
    with pytest.raises(AttributeError, match="upstream has no 'moved'"):
        ours.replace(module, "moved", 0)
    module.width = 3
    ours.undo()
    assert (module.size, module.width) == (1, 3)


@pytest.mark.parametrize("coming", list(permutations(["activate", "batcher", "wrapper"])), ids="-".join)
@pytest.mark.parametrize("closes_first", [True, False])
def test_a_wrapper_of_the_pipelines_call_stays(coming, closes_first):
    original, nlp, seen = Language.__call__, spacy.blank("xx"), []
    try:
        for step in coming:
            if step == "activate":
                ops_plugin.activate("emulator")
            elif step == "batcher":
                batcher = ops_plugin.Batcher(nlp, memory_zone=True)
            else:
                beneath = Language.__call__
                Language.__call__ = lambda nlp, text, call=beneath, **options: (
                    seen.append(text) or call(nlp, text, **options)
                )
        ends = [batcher.close, ops_plugin.deactivate][:: 1 if closes_first else -1]
        for step in [lambda: ops_plugin.accelerate(nlp), lambda: ops_plugin.activate("emulator"), *ends]:
            step()
            assert nlp("word").text == "word"
        assert seen == ["word"] * 4
    finally:
        ops_plugin.deactivate()
        Language.__call__ = original
