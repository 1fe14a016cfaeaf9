"""Patterns for the benchmarks' entity rulers, drawn from the texts so that they really match."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from spacy.language import Language

LABELS = "ORG", "PRODUCT", "PLACE", "EVENT"
# Each takes a word, and is the kind of pattern that people write around a trigger word.
TEMPLATES = (
    lambda word: [{"LOWER": word}, {"IS_TITLE": True, "OP": "+"}],
    lambda word: [{"IS_TITLE": True, "OP": "+"}, {"LOWER": word}],
    lambda word: [{"LIKE_NUM": True}, {"IS_PUNCT": True, "OP": "?"}, {"LOWER": {"IN": [word, f"{word}s"]}}],
    lambda word: [{"LOWER": word}, {"IS_STOP": True, "OP": "*"}, {"IS_ALPHA": True, "IS_STOP": False}],
    lambda word: [
        {"IS_ALPHA": True, "OP": "?"},
        {"LOWER": word},
        {"TEXT": {"REGEX": "^[A-Z]"}, "OP": "{1,3}"},
    ],
)


def entity_patterns(texts: Sequence[str], n_phrases: int, n_token_patterns: int) -> list[dict[str, Any]]:
    """Phrases are runs of two or three words. Token patterns are built on words of middling frequency."""
    rng, words = random.Random(0), re.findall(r"\w+", " ".join(texts))
    phrases: dict[str, None] = {}
    for _ in range(20 * n_phrases):
        start = rng.randrange(len(words))
        if len(phrases) < n_phrases and len(words[start]) > 3:
            phrases[" ".join(words[start : start + rng.choice((2, 3))])] = None
    by_frequency = [word for word, _ in Counter(map(str.lower, words)).most_common()]
    triggers = by_frequency[min(200, len(by_frequency) // 2) :][:n_token_patterns]
    patterns = [*phrases, *(TEMPLATES[i % len(TEMPLATES)](word) for i, word in enumerate(triggers))]
    return [{"label": rng.choice(LABELS), "pattern": pattern} for pattern in patterns]


def add_ruler(nlp: Language, patterns: list[dict[str, Any]], **place: str) -> None:
    ruler: Any = nlp.add_pipe("entity_ruler", **place)
    with nlp.select_pipes(enable=[]):
        ruler.add_patterns(patterns)
