"""Proves that a tokenizer's rules leave every word of plain letters whole, so that they need not run on one.

Python's parser of regular expressions has no public name. Whatever is not understood here counts as a rule
that may match, which only costs time.
"""

import re
import string
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

_LETTERS = frozenset(string.ascii_letters.encode())


def is_plain(word: str) -> bool:
    return word.isalpha() and word.isascii()


def never_matches_letters(rule: object) -> bool:
    """Takes a rule as a tokenizer holds it: None, a method of a compiled pattern, or any function."""
    pattern = getattr(rule, "__self__", None)
    return rule is None or (isinstance(pattern, re.Pattern) and not _pattern_may_match(pattern))


@lru_cache(maxsize=32)
def _pattern_may_match(pattern: re.Pattern[str]) -> bool:
    parser = getattr(re, "_parser", None)
    # If case is ignored, some other characters match letters too.
    if parser is None or pattern.flags & re.IGNORECASE:
        return True
    return _may_match(parser.parse(pattern.pattern, pattern.flags))


def _may_match(sequence: Iterable[tuple[Any, Any]]) -> bool:
    return all(_item_may_match(operation.name, argument) for operation, argument in sequence)


def _item_may_match(operation: str, argument: Any) -> bool:
    match operation, argument:
        case "LITERAL", code:
            return code in _LETTERS
        case "RANGE", (first, last):
            return any(first <= code <= last for code in _LETTERS)
        case "CATEGORY", category:
            return category.name not in ("CATEGORY_DIGIT", "CATEGORY_SPACE")
        case "IN", members:
            # A negated set has NEGATE among its members, which counts as a match.
            return any(_may_match([member]) for member in members)
        case "BRANCH", (_, alternatives):
            return any(map(_may_match, alternatives))
        case "MAX_REPEAT" | "MIN_REPEAT", (least, _, sequence):
            return least == 0 or _may_match(sequence)
        case ("SUBPATTERN", (_, 0, 0, sequence)) | ("ASSERT", (_, sequence)):
            return _may_match(sequence)
    return True
