"""What a token pattern can ask of one attribute, such as `IN` or `REGEX`, as a test of the bare value."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from spacy.attrs import ENT_IOB, IDS, MORPH
from spacy.matcher.levenshtein import levenshtein_compare
from spacy.strings import get_string_id
from spacy.tokens import MorphAnalysis, Token
from spacy.vocab import Vocab

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_SET_TESTS = {"IS_SUBSET": operator.le, "IS_SUPERSET": operator.ge, "INTERSECTS": operator.and_}
# By operator, the edit distance that it allows. spaCy reads -1 as a share of the pattern's length.
_FUZZINESS = {"FUZZY": -1} | {f"FUZZY{distance}": distance for distance in range(1, 10)}
# The attributes whose values are the ids of strings.
_TEXTS = {IDS[name] for name in ("ORTH", "LOWER", "NORM", "SHAPE", "PREFIX", "SUFFIX", "LEMMA", "POS", "TAG")}
_TEXTS |= {IDS[name] for name in ("MORPH", "DEP", "ENT_TYPE", "ENT_ID", "ENT_KB_ID")}


class NeedsSpacy(Exception):
    """The pattern tests something that is in no column, such as an extension."""


class Condition(NamedTuple):
    attribute: int
    operator: str
    # A number for a comparison, and otherwise a frozenset of ids or of strings.
    operand: Any
    is_negated: bool = False


def conditions_of(attribute: int, value: object, vocab: Vocab) -> list[Condition]:
    """Reads one entry of a token's dict, which a `Matcher` must have accepted."""
    if isinstance(value, dict):
        return [each for item in value.items() for each in _read_operator(attribute, *item, vocab)]
    if attribute == ENT_IOB and value in Token.iob_strings():
        value = Token.iob_strings().index(value)
    return [Condition(attribute, "IN", frozenset([get_string_id(value)]))]  # type: ignore[arg-type]


def _read_operator(attribute: int, name: str, operand: Any, vocab: Vocab) -> list[Condition]:
    name = name.upper()
    if name in _COMPARISONS and isinstance(operand, int | float):
        return [Condition(attribute, name, operand)]
    if name in ("IN", "NOT_IN", *_SET_TESTS):
        # An analysis is known by the id of its normal form.
        ids = frozenset(map(vocab.morphology.add if attribute == MORPH else get_string_id, operand))
        return [Condition(attribute, name.removeprefix("NOT_"), ids, name == "NOT_IN")]
    if (name == "REGEX" or name in _FUZZINESS) and attribute in _TEXTS:
        if isinstance(operand, str):
            return [Condition(attribute, name, frozenset([operand]))]
        if isinstance(operand, dict) and operand.keys() <= {"IN", "NOT_IN"} and attribute != MORPH:
            return [Condition(attribute, name, frozenset(each), key != "IN") for key, each in operand.items()]
    raise NeedsSpacy


def is_fuzzy(condition: Condition) -> bool:
    return condition.operator in _FUZZINESS


def predicate_of(condition: Condition, vocab: Vocab) -> Callable[[int], object]:
    """A function of the attribute's value, whose result is true if the condition holds."""
    (attribute, name, operand, is_negated), strings = condition, vocab.strings
    if is_negated:
        holds = predicate_of(condition._replace(is_negated=False), vocab)
        return lambda value: not holds(value)
    if name == "IN":
        return operand.__contains__
    if name in _COMPARISONS:
        return lambda value: _COMPARISONS[name](value, operand)
    if name in _SET_TESTS and attribute == MORPH:
        return lambda key: _SET_TESTS[name](
            set(map(get_string_id, MorphAnalysis.from_id(vocab, key))), operand
        )
    if name in _SET_TESTS:
        return lambda value: _SET_TESTS[name]({value}, operand)
    if name in _FUZZINESS:
        distance = _FUZZINESS[name]
        return lambda value: any(levenshtein_compare(strings[value], text, distance) for text in operand)
    searches = [re.compile(text).search for text in operand]
    if len(searches) == 1:
        return lambda value: searches[0](strings[value])
    return lambda value: any(search(strings[value]) for search in searches)
