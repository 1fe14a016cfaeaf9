"""How to send tokenizers, matchers and transition systems, with what spaCy's own pickle leaves out."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from spacy.matcher import DependencyMatcher, Matcher, PhraseMatcher
from spacy.strings import get_string_id
from spacy.tokenizer import Tokenizer
from spacy.vocab import Vocab

from ...upstream import private_state
from ...upstream.pattern_log import start_log
from ...upstream.private_state import DependencyRules, MatcherRule, Phrases
from ...upstream.spacy_internals import TOKENIZER_SETTINGS
from .recipes import Recipe, construct, get_attributes, set_attributes

_TOKENIZER_OPTIONS = "vocab", "rules", *TOKENIZER_SETTINGS, "max_cache_size"


def for_tokenizer(tokenizer: Tokenizer) -> Recipe:
    return Recipe(fill=_fill_tokenizer, state=get_attributes(tokenizer, _TOKENIZER_OPTIONS))


def _fill_tokenizer(tokenizer: Tokenizer, options: dict[str, object]) -> None:
    Tokenizer.__init__(tokenizer, **options)


def omitted_from_tokenizer(tokenizer: Tokenizer) -> tuple[Callable[..., None], object]:
    return set_attributes, get_attributes(tokenizer, ("faster_heuristics", "max_cache_size"))


def for_native_tokenizer(base: type, handles: set[str], tokenizer: object) -> Recipe:
    return Recipe(construct, (base, *private_state.constructor_arguments(base, tokenizer)), rebuilt=handles)


def for_frozen(base: type, plain: type, frozen: object) -> Recipe:
    """For spaCy's frozen lists and dicts, which refuse the items that pickle tries to put back."""
    return Recipe(construct, (base, plain(frozen)))


def for_matcher(matcher: Any) -> Recipe:
    rules, order = private_state.matcher_rules(matcher), private_state.keys_in_pattern_order(matcher)
    options = (matcher.vocab, matcher.validate, private_state.fuzzy_compare_of(matcher))
    return Recipe(fill=_fill_matcher, state=(*options, rules, order))


def looks_edited(matcher: Matcher) -> bool:
    """Whether a list or dict seems to have been added, edited and added again, so that a meaning is lost.

    That leaves two patterns that are equal and share the edited part. Logged patterns share nothing.
    """
    seen: set[tuple[str, int]] = set()
    for rule in private_state.matcher_rules(matcher).values():
        for pattern in rule.patterns:
            text = repr(pattern)
            parts = {(text, id(part)) for part in _editable_parts(pattern)}
            if not seen.isdisjoint(parts):
                return True
            seen |= parts
    return False


def _editable_parts(value: object) -> Iterator[object]:
    if isinstance(value, list | dict):
        yield value
        for part in value.values() if isinstance(value, dict) else value:
            yield from _editable_parts(part)


def _fill_matcher(
    matcher: Matcher, state: tuple[Vocab, bool, Callable[..., bool], dict[int, MatcherRule], list[int]]
) -> None:
    vocab, validate, fuzzy_compare, rules, order = state
    Matcher.__init__(matcher, vocab, validate=validate, fuzzy_compare=fuzzy_compare)
    start_log(matcher)
    _add_rules(matcher, rules, order)


def _add_rules(matcher: Any, rules: dict[int, MatcherRule], order: list[int]) -> None:
    # The patterns have been accepted once, and validating them is slow.
    validate, matcher.validate = matcher.validate, False
    remaining = {key: iter(rule.patterns) for key, rule in rules.items()}
    # Every key comes first with no patterns, since some have none and the keys have an order too.
    for key, turn in [*((key, ()) for key in rules), *((key, list(run)) for key, run in groupby(order))]:
        patterns = [next(remaining[key]) for _ in turn]
        Matcher.add(matcher, key, patterns, on_match=rules[key].on_match, greedy=rules[key].greedy)
    matcher.validate = validate


def omitted_from_matcher(matcher: Matcher) -> tuple[Callable[..., None], object]:
    rules, order = private_state.matcher_rules(matcher), private_state.keys_in_pattern_order(matcher)
    return _complete_matcher, (rules, order)


def _complete_matcher(matcher: Any, state: tuple[dict[int, MatcherRule], list[int]]) -> None:
    rules, order = state
    for key, rule in rules.items():
        private_state.set_greedy(matcher, key, rule.greedy)
    # spaCy has compiled the copy from the patterns as they are now, and key by key.
    copied = private_state.matcher_rules(matcher)
    is_edited = any(rule.patterns != copied[key].patterns for key, rule in rules.items())
    if is_edited or private_state.keys_in_pattern_order(matcher) != order:
        for key in rules:
            matcher.remove(key)
        _add_rules(matcher, rules, order)
    start_log(matcher, is_unedited=True)


def for_phrase_matcher(matcher: Any) -> Recipe:
    phrases = private_state.phrases_of(matcher)
    return Recipe(construct, (PhraseMatcher, matcher.vocab, phrases.attribute), _add_phrases, phrases)


def _add_phrases(matcher: PhraseMatcher, phrases: Phrases) -> None:
    add: Callable[..., None] = PhraseMatcher.add
    for key, values in phrases.by_key.items():
        add(matcher, key, values, on_match=phrases.callbacks[key])


def for_dependency_matcher(matcher: DependencyMatcher) -> Recipe:
    rules = private_state.dependency_rules(matcher)
    return Recipe(construct, (DependencyMatcher, matcher.vocab), _add_dependency_rules, rules)


def _add_dependency_rules(matcher: DependencyMatcher, rules: DependencyRules) -> None:
    private_state.set_dependency_options(matcher, rules)
    for key, patterns in rules.by_key.items():
        DependencyMatcher.add(matcher, key, patterns, on_match=rules.callbacks[key])


def for_moves(base: type, moves: Any) -> Recipe:
    return Recipe(
        construct, (base, private_state.constructor_arguments(base, moves)[0]), *omitted_from_moves(moves)
    )


def omitted_from_moves(moves: Any) -> tuple[Callable[..., None], object]:
    """spaCy's pickle sorts the classes again, after which they may not be those of the model's columns."""
    by_name = {
        moves.move_name(action, get_string_id(label)): (action, label)
        for action, counts in moves.labels.items()
        for label in counts
    }
    classes = [by_name[moves.get_class_name(i)] for i in range(moves.n_moves)]
    return _fill_moves, (classes, get_attributes(moves, ("labels", "cfg", "root_label", "freqs")))


def _fill_moves(moves: Any, state: tuple[list[tuple[int, str]], dict[str, object]]) -> None:
    classes, attributes = state
    moves.initialize_actions({})
    for action, label in classes:
        moves.add_action(action, label)
    set_attributes(moves, attributes)
