"""Every private name of spaCy's that the workers rely on. Its stubs leave most of them out, hence `Any`."""

import struct
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, NamedTuple

import srsly
from spacy import vocab as vocab_module
from spacy.language import Language
from spacy.lookups import Lookups
from spacy.matcher import Matcher, PhraseMatcher
from spacy.morphology import Morphology
from spacy.pipeline._parser_internals.arc_eager import ArcEager
from spacy.pipeline._parser_internals.ner import BiluoPushDown
from spacy.strings import StringStore
from spacy.tokens import Doc
from spacy.tokens._dict_proxies import SpanGroups
from spacy.tokens.underscore import Underscore
from spacy.vectors import Vectors
from spacy.vocab import Vocab

from .pattern_log import log_of

__all__ = ["ArcEager", "BiluoPushDown", "SpanGroups", "Underscore"]

# One step of `nlp.pipe`: a component with its options.
Stage = Callable[[Iterator[Doc]], Iterator[Doc]]
Callback = Callable[..., object] | None
Pattern = list[dict[str, Any]]

# The attributes that are None until something sets them.
SPAN_CACHES = ("_vector", "_vector_norm")
DOC_CACHES = (*SPAN_CACHES, "_context")

# By class, the attributes in which a tokenizer keeps another library's objects. Its constructor makes them.
NATIVE_HANDLES = {
    "spacy.lang.ja.JapaneseTokenizer": {"tokenizer"},
    "spacy.lang.ko.KoreanTokenizer": {"_mecab", "_mecab_tokenizer"},
    "spacy.lang.vi.VietnameseTokenizer": {"ViTokenizer"},
}

# A span in the bytes of a group.
_SAVED_SPAN = struct.Struct(">QQQllll")
SPAN_FIELDS = ("id", "kb_id", "label", "start", "end", "start_char", "end_char")


def without_components(nlp: Language) -> Language:
    bare = copy(nlp)
    bare._components = []
    return bare


def parts_of(stage: Any) -> tuple[str, object, dict[str, object]]:
    """The name, the component, and the arguments for its `pipe`."""
    return stage.keywords["name"], stage.keywords["proc"], stage.keywords["kwargs"]


def extensions() -> dict[str, dict[str, Any]]:
    return dict(zip(("Token", "Span", "Doc"), Underscore.get_state(), strict=True))


def set_extensions(by_class: dict[str, dict[str, Any]]) -> None:
    Underscore.load_state((by_class["Token"], by_class["Span"], by_class["Doc"]))


def extension_name(key: object) -> str | None:
    """The extension whose value a doc keeps under this key of its `user_data`, if any."""
    return key[1] if isinstance(key, tuple) and len(key) == 4 and key[0] == "._." else None


def owner_of_underscore(underscore: Underscore) -> object:
    return underscore._obj


def doc_of_groups(groups: SpanGroups) -> Doc:
    return groups._ensure_doc()


def saved_spans(group: Any) -> list[tuple[int, ...]]:
    """Each span's `SPAN_FIELDS`, even if merging tokens has left the span beyond the end of its doc."""
    attrs, group.attrs = group.attrs, {}
    try:
        saved: Any = srsly.msgpack_loads(group.to_bytes())
    finally:
        group.attrs = attrs
    return [_SAVED_SPAN.unpack(span) for span in saved["spans"]]


def vocab_around(strings: StringStore, morphology: Morphology) -> Vocab:
    """An empty vocabulary that uses this very store. The constructor would make its own."""
    unpickle = vars(vocab_module)["unpickle_vocab"]
    return unpickle(strings, Vectors(), morphology, None, srsly.pickle_dumps({}), Lookups(), None)


def find_free_rows(vectors: Any) -> None:
    vectors._sync_unset()


def constructor_arguments(base: Any, instance: object) -> tuple[Any, ...]:
    """What spaCy's own pickle gives to the constructor. C classes show some of it nowhere else."""
    return base.__reduce__(instance)[1]


class MatcherRule(NamedTuple):
    patterns: list[Pattern]
    on_match: Callback
    greedy: str | None


def matcher_rules(matcher: Any) -> dict[int, MatcherRule]:
    """The patterns are as they were when they were added, if that is known."""
    log = log_of(matcher)
    by_key = log.patterns() if log is not None and log.is_complete else matcher._patterns
    return {
        key: MatcherRule(patterns, matcher._callbacks[key], matcher._filter[key])
        for key, patterns in by_key.items()
    }


class _KeyRecorder:
    """A key that equals no other, and notes those that it is compared with."""

    __hash__ = object.__hash__

    def __init__(self) -> None:
        self.keys: list[object] = []

    def __eq__(self, other: object) -> bool:
        self.keys.append(other)
        return False


def keys_in_pattern_order(matcher: Any) -> list[Any]:
    """The key of each pattern, in the order of adding, which is that of matches on the same tokens.

    Only the compiled patterns have that order, and only `remove` shows it, as it looks for a key's patterns.
    """
    keys = [key for key, patterns in matcher._patterns.items() for _ in patterns]
    if len(set(keys)) in (1, len(keys)):
        return keys
    recorder: Any = _KeyRecorder()
    matcher._patterns[recorder], matcher._callbacks[recorder] = [], None
    Matcher.remove(matcher, recorder)
    # An `add` that failed half way has compiled patterns which the matcher does not list.
    return recorder.keys if sorted(recorder.keys) == sorted(keys) else keys


def set_greedy(matcher: Any, key: int, greedy: str | None) -> None:
    matcher._filter.update({key: greedy})


def fuzzy_compare_of(matcher: Any) -> Callable[..., bool]:
    return matcher._fuzzy_compare


class Phrases(NamedTuple):
    by_key: dict[str, set[tuple[int, ...]]]
    callbacks: dict[str, Callback]
    attribute: int


def phrases_of(matcher: PhraseMatcher) -> Phrases:
    return Phrases(*constructor_arguments(PhraseMatcher, matcher)[1:])


class DependencyRules(NamedTuple):
    by_key: dict[int, list[Pattern]]
    callbacks: dict[int, Callback]
    operators: dict[str, Callable[..., object]]
    validate: bool


def dependency_rules(matcher: Any) -> DependencyRules:
    return DependencyRules(matcher._raw_patterns, matcher._callbacks, matcher._ops, matcher._matcher.validate)


def set_dependency_options(matcher: Any, rules: DependencyRules) -> None:
    matcher._ops, matcher._matcher.validate = rules.operators, rules.validate
