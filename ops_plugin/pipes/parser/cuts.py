"""Cuts long docs into the states that a training step starts from, at the same places as spaCy."""

from collections.abc import Iterator, Sequence
from typing import Any

from spacy.training import Example

from ..docs.alignment import frozen
from .decoding import ClassesT, Decoding

# spaCy ships no type stubs for a parser's state, or for what its oracle knows of an example.
State = Any
Gold = Any


class Cutting(Decoding[ClassesT]):
    def _oracle(self, example: Example) -> list[int] | None:
        """The gold classes, found sooner than spaCy finds them. None leaves the example to spaCy."""
        raise NotImplementedError

    def _apply(self, state: State, actions: Sequence[int]) -> None:
        raise NotImplementedError

    def _is_all_gold(self, example: Example) -> bool:
        """True saves asking spaCy's `has_gold` about each cut."""
        return False

    def update(self, examples: Sequence[Example], **options: Any) -> dict[str, float]:
        if isinstance(examples, list) and not self._obstacle():
            examples = list(map(frozen, examples))
        return self._stock.update(examples, **options)

    def _init_gold_batch(
        self, examples: Sequence[Example], max_length: int
    ) -> tuple[list[State], list[Gold], int]:
        """Overrides spaCy's method. As there, the short docs come first, and then the cuts of long ones."""
        if self._obstacle():
            return self._stock._init_gold_batch(examples, max_length)
        whole, cut = [], []
        starts = self.moves.init_batch([example.predicted for example in examples])
        for state, example in zip(starts, examples, strict=True):
            is_all_gold = self._is_all_gold(example)
            if state.is_final() or not (is_all_gold or self.moves.has_gold(example)):
                continue
            gold = self.moves.init_gold(state, example)
            if len(example) < max_length:
                whole.append((state, gold))
                continue
            for start, end_token in self._cuts(example, state, gold, max_length):
                if is_all_gold or self.moves.has_gold(example, start.B(0), end_token):
                    cut.append((start, gold))
        pairs = whole + cut
        return [state for state, _ in pairs], [gold for _, gold in pairs], max_length if cut else 0

    def _cuts(self, example: Example, state: State, gold: Gold, n_moves: int) -> Iterator[tuple[State, int]]:
        """The state at the start of each run of gold moves, and the token that the run reaches."""
        actions = self._oracle(example) or self.moves.get_oracle_sequence_from_state(state.copy(), gold)
        for first in range(0, len(actions), n_moves):
            start = state.copy()
            self._apply(state, actions[first : first + n_moves])
            yield start, state.B(0)
