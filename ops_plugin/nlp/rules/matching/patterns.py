"""Reads token patterns into positions, each of which tests one token."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from spacy.attrs import ENT_IOB, HEAD, IDS, IDX, MORPH
from spacy.strings import get_string_id
from spacy.tokens import Token

from ...tokens.batch import Attribute

# One token of a pattern, as the user wrote it.
TokenSpec = Mapping[Any, Any]
Pattern = Sequence[TokenSpec]

_ALIASES = {"TEXT": "ORTH", "IS_SENT_START": "SENT_START"}
# Each operator's least and greatest number of tokens. None is any number.
_COUNTS = {"1": (1, 1), "!": (1, 1), "?": (0, 1), "*": (0, None), "+": (1, None)}


class Repeat(Enum):
    ONCE = 1
    OPTIONAL = 2
    ANY_NUMBER = 3


class Among(NamedTuple):
    values: frozenset[int]


class Outside(NamedTuple):
    values: frozenset[int]


class Predicate(NamedTuple):
    """A test such as REGEX or >=, which names no values. It depends on the attribute's value alone."""

    spec: TokenSpec

    @property
    def regex(self) -> str | None:
        """The expression, if the whole test is one search for it."""
        (test,) = self.spec.values()
        return test["REGEX"] if test.keys() == {"REGEX"} and type(test["REGEX"]) is str else None


Condition = Among | Outside | Predicate


class Position(NamedTuple):
    conditions: dict[Attribute, Condition]
    is_negated: bool
    repeat: Repeat


class NeedsSpacy(Exception):
    """The pattern tests something that is in no array, such as an extension."""


def positions_of(pattern: Pattern) -> list[Position]:
    """The pattern must be one that a `Matcher` has accepted."""
    return [position for spec in pattern for position in _positions_of_token(spec or {})]


def _positions_of_token(spec: TokenSpec) -> list[Position]:
    operator, conditions = "1", {}
    for key, value in spec.items():
        name = key.upper() if isinstance(key, str) else key
        if name == "OP":
            operator = value
            continue
        attribute = IDS.get(_ALIASES.get(name, name)) if isinstance(name, str) else name
        # spaCy knows this alias only for plain values.
        if (
            attribute is None
            or attribute in conditions
            or (name == "IS_SENT_START" and isinstance(value, dict))
        ):
            raise NeedsSpacy
        conditions[attribute] = _condition(attribute, key, value)
    return [Position(conditions, operator == "!", repeat) for repeat in _repeats(operator)]


def _condition(attribute: Attribute, key: object, value: Any) -> Condition:
    if not isinstance(value, dict):
        if attribute == ENT_IOB and value in Token.iob_strings():
            value = Token.iob_strings().index(value)
        return Among(_ids([value]))
    # Analyses have to be put in their normal form first, which spaCy does.
    if len(value) == 1 and attribute != MORPH:
        ((test, members),) = value.items()
        if test.upper() in ("IN", "NOT_IN") and all(isinstance(member, str) for member in members):
            return (Among if test.upper() == "IN" else Outside)(_ids(members))
    if attribute in (HEAD, IDX):
        # These belong to a token's place, so spaCy could not judge a copy of it.
        raise NeedsSpacy
    return Predicate({key: value})


def _ids(values: Sequence[str | int]) -> frozenset[int]:
    return frozenset(get_string_id(value) if isinstance(value, str) else int(value) for value in values)


def _repeats(operator: str) -> list[Repeat]:
    if operator in _COUNTS:
        least, most = _COUNTS[operator]
    else:
        low, has_comma, high = operator[1:-1].partition(",")
        least = int(low or 0)
        most = least if not has_comma else int(high) if high else None
    rest = [Repeat.ANY_NUMBER] if most is None else [Repeat.OPTIONAL] * (most - least)
    return [Repeat.ONCE] * least + rest
