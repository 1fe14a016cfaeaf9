"""Runs a trie of patterns over a batch. All the partial matches advance together, one token at a time.

The automaton is deterministic, and is built as the text needs it. A state is a set of the trie's nodes.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple, TypeVar

import numpy
from spacy.vocab import Vocab

from ...tokens.distinct import Memo, hash_inputs
from .conditions import Condition, predicate_of
from .patterns import Node, Position, with_skips

Key = TypeVar("Key")
Value = TypeVar("Value")
# The conditions on one attribute that a value meets.
Verdict = frozenset[Condition]

_NOTHING: Verdict = frozenset()
# An odd number that spreads a state's number over all the bits of a key.
_SPREAD = numpy.uint64(0x9E3779B97F4A7C15)
# The bits of a state's flags.
_GOES_ON, _ACCEPTS = 1, 2


class _Size:
    """How many entries all the tables of one automaton have."""

    entries = 0


class _Table(dict[Key, Value]):
    """Works out each entry on first use."""

    def __init__(self, compute: Callable[[Key], Value], size: _Size) -> None:
        self._compute, self._size = compute, size

    def __missing__(self, key: Key) -> Value:
        self._size.entries += 1
        return self.setdefault(key, self._compute(key))


def _judge(conditions: Sequence[Condition], vocab: Vocab, size: _Size) -> Callable[[int], Verdict | None]:
    """Gives the verdict on a value of one attribute. None means that it meets no condition."""
    by_value, predicates = dict[int, Verdict](), []
    for condition in conditions:
        if condition.operator == "IN" and not condition.is_negated:
            alone = frozenset([condition])
            for value in condition.operand:
                by_value[value] = by_value[value] | alone if value in by_value else alone
        else:
            predicates.append((condition, predicate_of(condition, vocab)))

    def judge(value: int) -> Verdict | None:
        met = [condition for condition, holds in predicates if holds(value)]
        return by_value.get(value, _NOTHING).union(met) if met else by_value.get(value)

    return _Table(judge, size).__getitem__ if predicates else by_value.get


class _Edges:
    """Finds where a token leads from one node, in a time that does not grow with the node's edges."""

    def __init__(self, node: Node, attributes: Sequence[int], vocab: Vocab, size: _Size) -> None:
        counts = Counter(condition for position, _ in node.edges for condition in position.conditions)
        # An edge is filed under its rarest condition, or under None if a token need meet none.
        self._by_condition = defaultdict[Condition | None, list[tuple[Position, Node]]](list)
        for position, child in node.edges:
            needed = () if position.is_negated else position.conditions
            self._by_condition[min(needed, key=counts.__getitem__, default=None)].append((position, child))
        self._judges = [
            (row, _judge(conditions, vocab, size))
            for row, attribute in enumerate(attributes)
            if (conditions := [condition for condition in counts if condition.attribute == attribute])
        ]
        self._by_verdicts = _Table(self._follow, size)

    def _follow(self, verdicts: tuple[Verdict | None, ...]) -> frozenset[Node]:
        met = _NOTHING.union(*filter(None, verdicts))
        edges = (edge for condition in (None, *met) for edge in self._by_condition.get(condition, ()))
        return with_skips(child for each, child in edges if (each.conditions <= met) != each.is_negated)

    def after(self, token: Sequence[int]) -> frozenset[Node]:
        return self._by_verdicts[tuple([judge(token[row]) for row, judge in self._judges])]

    def after_each(self, columns: Sequence[list[int]], count: int) -> Iterable[frozenset[Node]]:
        """The same for many tokens, with no Python code in the loop."""
        verdicts = zip(*[map(judge, columns[row]) for row, judge in self._judges], strict=True)
        return map(self._by_verdicts.__getitem__, verdicts if self._judges else repeat((), count))


class Step(NamedTuple):
    """The state of each attempt at a match, once it has taken `length` tokens from its start."""

    length: int
    starts: numpy.ndarray
    states: numpy.ndarray


class Automaton:
    """Any number of threads can use it. It only grows, so its owner replaces it once `size` is too great."""

    def __init__(self, root: Node, attributes: Sequence[int], vocab: Vocab) -> None:
        self._size, self._memo, self._lock = _Size(), Memo(), threading.Lock()
        self._edges_of = _Table[Node, _Edges](
            lambda node: _Edges(node, attributes, vocab, self._size), self._size
        )
        self._numbers = _Table(self._new_state, self._size)
        # By the state's number: the keys of the patterns that end there, its nodes' edges, and its flags.
        self.keys: list[tuple[int, ...]] = []
        self._edges: list[list[_Edges]] = []
        self._flags = numpy.zeros(64, "uint8")
        self._first = self._edges[self._numbers[with_skips([root])]]

    @property
    def size(self) -> int:
        return self._size.entries

    def _new_state(self, nodes: frozenset[Node]) -> int:
        edges = [self._edges_of[node] for node in nodes if node.edges]
        keys = tuple({key for node in nodes for key in node.keys})
        self._size.entries += len(nodes)
        with self._lock:
            number = len(self.keys)
            if number == len(self._flags):
                self._flags = numpy.tile(self._flags, 2)
            self._flags[number] = _GOES_ON * bool(edges) + _ACCEPTS * bool(keys)
            self._edges.append(edges)
            self.keys.append(keys)
        return number

    def steps(self, columns: numpy.ndarray, bounds: list[int]) -> Iterator[Step]:
        """Takes (attributes, tokens), and where each text starts and ends. The first step has every token."""
        keys, starts, length = hash_inputs(columns), numpy.arange(columns.shape[1]), 1
        states = self._memo.get(keys, lambda places: self._start(columns[:, places])).view("int64")
        yield Step(length, starts, states)
        if not len(goes_on := (self._flags[states] & _GOES_ON).nonzero()[0]):
            return
        is_boundary = numpy.zeros(len(keys) + 1, bool)
        is_boundary[bounds] = True
        while len(goes_on := goes_on[~is_boundary[starts[goes_on] + length]]):
            starts = starts[goes_on]
            states = self._advance(columns, keys, starts + length, states[goes_on])
            length += 1
            yield Step(length, starts, states)
            goes_on = (self._flags[states] & _GOES_ON).nonzero()[0]

    def matches_in(self, step: Step) -> Step:
        """The attempts at which a pattern ends."""
        ends = (self._flags[step.states] & _ACCEPTS).nonzero()[0]
        return Step(step.length, step.starts[ends], step.states[ends])

    def under_way(self, step: Step) -> numpy.ndarray:
        """The starts of the attempts that could take another token."""
        return step.starts[self._flags[step.states] & _GOES_ON != 0]

    def _start(self, columns: numpy.ndarray) -> list[int]:
        values, count = columns.tolist(), columns.shape[1]
        reached = [edges.after_each(values, count) for edges in self._first] or [repeat(frozenset(), count)]
        nodes = reached[0] if len(reached) == 1 else map(frozenset.union, *reached)
        return list(map(self._numbers.__getitem__, nodes))

    def _advance(
        self, columns: numpy.ndarray, keys: numpy.ndarray, tokens: numpy.ndarray, states: numpy.ndarray
    ) -> numpy.ndarray:
        def compute(places: numpy.ndarray) -> list[int]:
            return list(map(self._after, states[places].tolist(), columns.T[tokens[places]].tolist()))

        return self._memo.get(keys[tokens] + states.view("uint64") * _SPREAD, compute).view("int64")

    def _after(self, state: int, token: list[int]) -> int:
        first, *others = [edges.after(token) for edges in self._edges[state]]
        return self._numbers[first.union(*others) if others else first]
