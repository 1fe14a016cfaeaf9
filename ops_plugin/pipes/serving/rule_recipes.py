"""How to send tokenizers, matchers and transition systems, with what spaCy's own pickle leaves out."""

from collections.abc import Callable
from typing import Any

from spacy.matcher import DependencyMatcher, Matcher, PhraseMatcher
from spacy.strings import StringStore, get_string_id
from spacy.tokenizer import Tokenizer
from spacy.vocab import Vocab

from ..spacy_internals import TOKENIZER_SETTINGS
from . import private_state
from .private_state import DependencyRules, MatcherRule, Phrases
from .recipes import Recipe, construct, get_attributes

_TOKENIZER_OPTIONS = "vocab", "rules", *TOKENIZER_SETTINGS, "max_cache_size"


def for_tokenizer(tokenizer: Tokenizer) -> Recipe:
    return Recipe(fill=_fill_tokenizer, state=get_attributes(tokenizer, _TOKENIZER_OPTIONS))


def _fill_tokenizer(tokenizer: Tokenizer, options: dict[str, Any]) -> None:
    Tokenizer.__init__(tokenizer, **options)


def for_native_tokenizer(base: type, handles: set[str], tokenizer: object) -> Recipe:
    return Recipe(construct, (base, *private_state.constructor_arguments(base, tokenizer)), rebuilt=handles)


def for_frozen(base: type, plain: type, frozen: Any) -> Recipe:
    """For spaCy's frozen lists and dicts, which refuse the items that pickle tries to put back."""
    return Recipe(construct, (base, plain(frozen)))


def for_matcher(matcher: Any) -> Recipe:
    rules = private_state.matcher_rules(matcher)
    options = (matcher.vocab, matcher.validate, private_state.fuzzy_compare_of(matcher))
    return Recipe(fill=_fill_matcher, state=(*options, rules))


def _fill_matcher(
    matcher: Any, state: tuple[Vocab, bool, Callable[..., bool], dict[int, MatcherRule]]
) -> None:
    """The patterns come key by key. Only the matcher's C structs know whether the keys took turns."""
    vocab, validate, fuzzy_compare, rules = state
    # The patterns have been accepted once, and validating them is slow.
    Matcher.__init__(matcher, vocab, validate=False, fuzzy_compare=fuzzy_compare)
    for key, rule in rules.items():
        Matcher.add(matcher, key, rule.patterns, on_match=rule.on_match, greedy=rule.greedy)
    matcher.validate = validate


def for_phrase_matcher(matcher: Any) -> Recipe:
    phrases = private_state.phrases_of(matcher)
    return Recipe(construct, (PhraseMatcher, matcher.vocab, phrases.attribute), _add_phrases, phrases)


def _add_phrases(matcher: PhraseMatcher, phrases: Phrases) -> None:
    add: Callable[..., None] = PhraseMatcher.add
    for key, values in phrases.by_key.items():
        add(matcher, key, values, on_match=phrases.callbacks[key])


def for_dependency_matcher(matcher: Any) -> Recipe:
    rules = private_state.dependency_rules(matcher)
    return Recipe(construct, (DependencyMatcher, matcher.vocab), _add_dependency_rules, rules)


def _add_dependency_rules(matcher: DependencyMatcher, rules: DependencyRules) -> None:
    private_state.set_dependency_options(matcher, rules)
    for key, patterns in rules.by_key.items():
        DependencyMatcher.add(matcher, key, patterns, on_match=rules.callbacks[key])


def for_moves(base: type, moves: Any) -> Recipe:
    """spaCy's pickle sorts the classes again, after which they may not be those of the model's columns."""
    strings, labels = private_state.constructor_arguments(base, moves)
    by_name = {
        moves.move_name(action, get_string_id(label)): (action, label)
        for action, counts in labels.items()
        for label in counts
    }
    classes = [by_name[moves.get_class_name(i)] for i in range(moves.n_moves)]
    state = get_attributes(moves, ("labels", "cfg", "root_label", "freqs"))
    return Recipe(_build_moves, (base, strings, classes), state=state)


def _build_moves(cls: type, base: Any, strings: StringStore, classes: list[tuple[int, str]]) -> object:
    moves = construct(cls, base, strings)
    for action, label in classes:
        base.add_action(moves, action, label)
    return moves
