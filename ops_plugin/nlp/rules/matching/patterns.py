"""Reads token patterns into a trie, in which patterns that begin alike share their first nodes."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from spacy.attrs import IDS
from spacy.vocab import Vocab

from .conditions import Condition, NeedsSpacy, conditions_of

# One token of a pattern, as the user wrote it.
TokenSpec = Mapping[Any, Any]

_ALIASES = {"TEXT": "ORTH", "IS_SENT_START": "SENT_START"}
# Each operator's least and greatest number of tokens. None is any number.
_COUNTS = {"1": (1, 1), "!": (1, 1), "?": (0, 1), "*": (0, None), "+": (1, None)}


class Repeat(Enum):
    ONCE = 1
    OPTIONAL = 2
    ANY_NUMBER = 3


class Position(NamedTuple):
    """A token passes if it meets all the conditions, or, if the position is negated, unless it does."""

    conditions: frozenset[Condition]
    is_negated: bool
    repeat: Repeat


def positions_of(pattern: Sequence[TokenSpec], vocab: Vocab) -> list[Position]:
    """The pattern must be one that a `Matcher` has accepted."""
    return [position for spec in pattern for position in _positions_of_token(spec or {}, vocab)]


def _positions_of_token(spec: TokenSpec, vocab: Vocab) -> list[Position]:
    operator, conditions = "1", []
    for key, value in spec.items():
        name = key.upper() if isinstance(key, str) else key
        if name == "OP":
            operator = value
            continue
        attribute = IDS.get(_ALIASES.get(name, name)) if isinstance(name, str) else name
        # spaCy knows the alias of SENT_START only for plain values.
        if not attribute or (name == "IS_SENT_START" and isinstance(value, dict)):
            raise NeedsSpacy
        conditions += conditions_of(int(attribute), value, vocab)
    return [Position(frozenset(conditions), operator == "!", repeat) for repeat in _repeats(operator)]


def _repeats(operator: str) -> list[Repeat]:
    if operator in _COUNTS:
        least, most = _COUNTS[operator]
    else:
        low, has_comma, high = operator[1:-1].partition(",")
        least = int(low or 0)
        most = least if not has_comma else int(high) if high else None
    rest = [Repeat.ANY_NUMBER] if most is None else [Repeat.OPTIONAL] * (most - least)
    return [Repeat.ONCE] * least + rest


class Node:
    """A place in some patterns, between one position and the next."""

    __slots__ = ("edges", "keys", "skips")

    def __init__(self) -> None:
        # Where a token that passes each position leads, and where a match can go on to without a token.
        self.edges: list[tuple[Position, Node]] = []
        self.skips: list[Node] = []
        # Those of the patterns that end here.
        self.keys: list[int] = []


def build_trie(patterns: Iterable[tuple[int, list[Position]]]) -> Node:
    """Takes each pattern's key and positions, and gives the root."""
    root, children = Node(), dict[tuple[Node, Position], Node]()
    for key, positions in patterns:
        node = root
        for position in positions:
            if (child := children.get((node, position))) is None:
                child = children[node, position] = Node()
                # A position that repeats is a loop on the node that it leads to.
                (child if position.repeat is Repeat.ANY_NUMBER else node).edges.append((position, child))
                if position.repeat is not Repeat.ONCE:
                    node.skips.append(child)
            node = child
        node.keys.append(key)
    return root


def with_skips(nodes: Iterable[Node]) -> frozenset[Node]:
    """These nodes, and all that they lead to without a token."""
    found = set(nodes)
    waiting = list(found)
    while waiting:
        new = [node for node in waiting.pop().skips if node not in found]
        found.update(new)
        waiting += new
    return frozenset(found)
