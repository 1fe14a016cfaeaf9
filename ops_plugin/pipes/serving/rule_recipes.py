"""How to send tokenizers, matchers and transition systems, with the options and the order that spaCy's
own pickle leaves out."""

import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from spacy.matcher import DependencyMatcher, Matcher, PhraseMatcher
from spacy.strings import StringStore, get_string_id
from spacy.tokenizer import Tokenizer
from spacy.vocab import Vocab

from . import spacy_internals
from .recipes import Recipe, construct, get_attributes
from .spacy_internals import DependencyRules, MatcherRule, Phrases

_TOKENIZER_OPTIONS = (
    "vocab",
    "rules",
    "prefix_search",
    "suffix_search",
    "infix_finditer",
    "token_match",
    "url_match",
    "faster_heuristics",
    "max_cache_size",
)


def for_tokenizer(tokenizer: Tokenizer) -> Recipe:
    return Recipe(fill=_fill_tokenizer, state=get_attributes(tokenizer, _TOKENIZER_OPTIONS))


def _fill_tokenizer(tokenizer: Tokenizer, options: dict[str, Any]) -> None:
    Tokenizer.__init__(tokenizer, **options)


def for_native_tokenizer(base: type, handles: set[str], tokenizer: object) -> Recipe:
    return Recipe(construct, (base, *spacy_internals.constructor_arguments(base, tokenizer)), rebuilt=handles)


def for_frozen(base: type, plain: type, frozen: Any) -> Recipe:
    """For spaCy's frozen lists and dicts, which refuse the items that pickle tries to put back."""
    return Recipe(construct, (base, plain(frozen)))


def for_matcher(matcher: Any) -> Recipe:
    rules = spacy_internals.matcher_rules(matcher)
    options = (matcher.vocab, matcher.validate, spacy_internals.fuzzy_compare_of(matcher))
    return Recipe(fill=_fill_matcher, state=(*options, rules, _order_of_patterns(matcher, rules)))


def _order_of_patterns(matcher: Matcher, rules: dict[int, MatcherRule]) -> list[int]:
    """Each pattern's key, in the order of their adding, which is the order of matches on the same tokens."""
    by_key = [key for key, rule in rules.items() for _ in rule.patterns]
    missing, newest_first = Counter(by_key), []
    # A key that was removed and added again has older patterns too.
    for key in reversed(spacy_internals.keys_as_added(matcher)):
        if missing[key]:
            missing[key] -= 1
            newest_first.append(key)
    if missing.total():
        message = "workers may order a Matcher's matches differently: this spaCy hides its patterns' order"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return by_key
    return newest_first[::-1]


def _fill_matcher(
    matcher: Any, state: tuple[Vocab, bool, Callable[..., bool], dict[int, MatcherRule], list[int]]
) -> None:
    vocab, validate, fuzzy_compare, rules, order = state
    # The patterns have been accepted once, and validating them is slow.
    Matcher.__init__(matcher, vocab, validate=False, fuzzy_compare=fuzzy_compare)
    add = partial(Matcher.add, matcher)
    for key, rule in rules.items():
        add(key, [], on_match=rule.on_match, greedy=rule.greedy)
    patterns = {key: iter(rule.patterns) for key, rule in rules.items()}
    for key in order:
        add(key, [next(patterns[key])], on_match=rules[key].on_match, greedy=rules[key].greedy)
    matcher.validate = validate


def for_phrase_matcher(matcher: Any) -> Recipe:
    phrases = spacy_internals.phrases_of(matcher)
    return Recipe(construct, (PhraseMatcher, matcher.vocab, phrases.attribute), _add_phrases, phrases)


def _add_phrases(matcher: PhraseMatcher, phrases: Phrases) -> None:
    add: Callable[..., None] = PhraseMatcher.add
    for key, values in phrases.by_key.items():
        add(matcher, key, values, on_match=phrases.callbacks[key])


def for_dependency_matcher(matcher: Any) -> Recipe:
    rules = spacy_internals.dependency_rules(matcher)
    return Recipe(construct, (DependencyMatcher, matcher.vocab), _add_dependency_rules, rules)


def _add_dependency_rules(matcher: DependencyMatcher, rules: DependencyRules) -> None:
    spacy_internals.set_dependency_options(matcher, rules)
    for key, patterns in rules.by_key.items():
        DependencyMatcher.add(matcher, key, patterns, on_match=rules.callbacks[key])


def for_moves(base: type, moves: Any) -> Recipe:
    """spaCy's pickle sorts the classes again, after which they may not be those of the model's columns."""
    strings, labels = spacy_internals.constructor_arguments(base, moves)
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
