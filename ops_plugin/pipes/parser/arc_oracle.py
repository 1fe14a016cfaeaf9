"""The moves that the parser's oracle chooses, found sooner: spaCy reads the whole doc for each move."""

from collections.abc import Sequence
from typing import Any

from spacy.attrs import SENT_START
from spacy.training import Example

from ..spacy_internals import aligned_sentence_starts

_BUFFER, _STACK, _GONE = range(3)
# The label that spaCy trains in place of one that has no class.
_BACKOFF = "dep"


def arc_eager_oracle(example: Example, names: Sequence[str]) -> list[int] | None:
    """The cheapest class at each step, and the first of equals. None leaves the example to spaCy."""
    parts = [name.partition("-") for name in names]
    left, right = ({label: i for i, (m, _, label) in enumerate(parts) if m == move} for move in "LR")
    first = {move: i for i, (move, _, _) in reversed(list(enumerate(parts)))}
    if len(first) < 5 or any(_BACKOFF not in side or side.keys() & {"", "subtok"} for side in (left, right)):
        return None
    if example.predicted.to_array(SENT_START)[1:].any():
        return None
    heads, labels = example.get_aligned_parse(projectivize=True)
    # The class that makes each token's gold arc. Where the head is unknown, any label will do.
    arcs = [
        first["R"] if head is None else (side := left if head > i else right).get(label, side[_BACKOFF])
        for i, (head, label) in enumerate(zip(heads, labels, strict=True))
    ]
    return _follow_cheapest(heads, arcs, aligned_sentence_starts(example), first)


def _follow_cheapest(
    heads: list[Any], arcs: list[int], gold_starts: list[bool | None], first_classes: dict[str, int]
) -> list[int] | None:
    """A move costs the gold arcs that it puts out of reach. kernels/arc_eager.cuh has the same moves."""
    SHIFT, REDUCE, LEFT, RIGHT, BREAK = (first_classes[move] for move in "SDLRB")
    n = len(heads)
    # Token n is no token. As in spaCy, an unknown head also counts as token 0 where arcs are compared.
    parents = [n if head in (None, i) else head for i, head in enumerate(heads)]
    heads = [head or 0 for head in heads]
    children: list[list[int]] = [[] for _ in range(n + 1)]
    for token, parent in enumerate(parents):
        children[parent].append(token)
    # The tokens that each has a gold arc with.
    linked = [[parent, *kids] for parent, kids in zip(parents, children, strict=False)]
    stack: list[int] = []
    places, buffer = [_BUFFER] * n + [_GONE], [n, n, *reversed(range(n))]
    attached, returned, breaks, chosen = set(), set(), {n}, []

    def links_ahead(token: int) -> int:
        return len([other for other in linked[token] if places[other] == _BUFFER and other < horizon])

    def links_behind(token: int) -> int:
        return [places[other] for other in linked[token]].count(_STACK)

    while stack or buffer[-1] < n:
        front, second, horizon, options = buffer[-1], buffer[-2], min(breaks), []
        can_break = second == front + 1 and second not in breaks
        # Mostly the break is wrong, and nothing on the stack could make up for that.
        if can_break and (gold_starts[second] is not False or front == horizon or parents[front] == n):
            cost = int(gold_starts[second] is False)
            for token in stack:
                cost += links_ahead(token) - (heads[front] == token) - (heads[token] == front)
            options.append((cost, BREAK, BREAK))
        if front < n:
            pushing = links_behind(front) + (can_break and gold_starts[second] is True)
            if not stack or (second < n and front != horizon and front not in returned):
                options.append((pushing, SHIFT, SHIFT))
        if stack:
            top = stack[-1]
            popping, behind = links_ahead(top), 0 if top in attached else links_behind(top)
            options.append((0 if front == horizon < n else popping - behind, REDUCE, REDUCE))
        if stack and front != horizon:
            cost = popping + behind + (top in attached and heads[top] == stack[-2])
            options.append((cost - 1, arcs[top], LEFT) if heads[top] == front else (cost, LEFT, LEFT))
            if heads[front] == top:
                options.append((pushing - 1, arcs[front], RIGHT))
            else:
                head_is_ahead = places[parents[front]] == _BUFFER and parents[front] < horizon
                options.append((pushing + (head_is_ahead and front not in returned), RIGHT, RIGHT))

        cost, action, move = min(options)
        if cost > 0:
            return None
        chosen.append(action)
        if move == BREAK:
            breaks.add(second)
        elif move in (SHIFT, RIGHT):
            stack.append(buffer.pop())
            places[front] = _STACK
            breaks.discard(front)
            if move == RIGHT:
                attached.add(front)
        elif move == REDUCE and top not in attached and len(stack) > 1:
            buffer.append(stack.pop())
            places[top] = _BUFFER
            returned.add(top)
        else:
            places[stack.pop()] = _GONE
            if move == LEFT:
                returned.discard(front)
    return chosen
