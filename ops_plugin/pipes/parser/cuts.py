"""Cuts long docs into the states that a training step starts from, at the same places as spaCy."""

from collections.abc import Callable, Sequence
from typing import Any

from spacy.attrs import ENT_IOB
from spacy.training import Example

from ..docs.alignment import frozen
from .oracles import arc_eager_oracle, biluo_oracle


class _Cutting:
    """Goes before spaCy's class."""

    moves: Any
    _classes: Callable[[], Any]
    _obstacle: Callable[[], str | None]

    def _oracle(self, example: Example) -> list[int] | None:
        """The gold classes. None leaves them to spaCy."""
        raise NotImplementedError

    def _apply(self, state: Any, actions: Sequence[int]) -> None:
        raise NotImplementedError

    def _is_all_gold(self, example: Example) -> bool:
        """True saves asking `has_gold` about each cut."""
        return False

    def update(self, examples: Any, **options: Any) -> dict[str, float]:
        if isinstance(examples, list) and not self._obstacle():
            examples = list(map(frozen, examples))
        return super().update(examples, **options)  # type: ignore[misc]

    def _init_gold_batch(self, examples: Sequence[Example], max_length: int) -> tuple[list, list, int]:
        if self._obstacle():
            return super()._init_gold_batch(examples, max_length)  # type: ignore[misc]
        moves, whole, cut = self.moves, [], []
        starts = moves.init_batch([example.predicted for example in examples])
        for state, example in zip(starts, examples, strict=True):
            is_all_gold = self._is_all_gold(example)
            if state.is_final() or not (is_all_gold or moves.has_gold(example)):
                continue
            gold = moves.init_gold(state, example)
            if len(example) < max_length:
                whole.append((state, gold))
                continue
            actions = self._oracle(example) or moves.get_oracle_sequence_from_state(state.copy(), gold)
            for first in range(0, len(actions), max_length):
                start = state.copy()
                self._apply(state, actions[first : first + max_length])
                if is_all_gold or moves.has_gold(example, start.B(0), state.B(0)):
                    cut.append((start, gold))
        pairs = whole + cut
        return [state for state, _ in pairs], [gold for _, gold in pairs], max_length if cut else 0


class ArcEagerCutting(_Cutting):
    def _oracle(self, example: Example) -> list[int] | None:
        return arc_eager_oracle(example, self._classes().names)

    def _apply(self, state: Any, actions: Sequence[int]) -> None:
        for action in actions:
            self.moves.transition(state, action)


class BiluoCutting(_Cutting):
    def _oracle(self, example: Example) -> list[int] | None:
        return biluo_oracle(example, self._classes().names, self.moves.neg_key)

    def _apply(self, state: Any, actions: Sequence[int]) -> None:
        names = self._classes().names
        for action in actions:
            self.moves.apply_transition(state, names[action])

    def _is_all_gold(self, example: Example) -> bool:
        return len(example.reference) > 0 and bool(example.reference.to_array(ENT_IOB).all())
