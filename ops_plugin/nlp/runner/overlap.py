"""Orders the replays of a run so that the host and the card work at the same time.

The published pipelines have two replays, with rules between them. The host checks the second while the card
works on the first, and applies the rules while the card works on the second.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ..component import Stage
from ..tokens.columns import Tokens
from .replay import Replay, Replayed, find_replay


class Replays:
    """Ask it about each stage of the run in turn. Close it before anything else is done with the batch."""

    def __init__(self, stages: Sequence[Stage], tokens: Tokens) -> None:
        self._stages, self._tokens = stages, tokens
        self._writers: list[Callable[[], None]] = []
        # The replay of the next stages that have one, if it was checked ahead.
        self._next: Replay | None = None

    def writer_of(self, place: int) -> Callable[[], None] | None:
        """What writes this stage's results, if it is replayed."""
        if not self._writers:
            if isinstance(self._stages[place], Replayed):
                self._writers = self._replay(place)
            elif self._next:
                try:
                    self._next.launch()
                except Exception:
                    # The stage whose fault this is meets it again in its turn.
                    self.close()
        return self._writers.pop(0) if self._writers else None

    def launch_at(self, place: int) -> None:
        """Queues this stage's replay behind the work of the stage before it, in place of any earlier try."""
        self.close()
        try:
            if replay := self._check_ahead(place):
                self._next = replay
                replay.launch()
        except Exception:
            # The stage whose fault this is meets it again in its turn.
            self.close()

    def close(self) -> None:
        replay, self._next = self._next, None
        if replay:
            replay.close()

    def _replay(self, place: int) -> list[Callable[[], None]]:
        if not (self._next and self._next.has_same_inputs()):
            self.close()
        replay, self._next = self._next or find_replay(self._stages[place:], self._tokens), None
        if replay is None:
            return []
        try:
            replay.launch()
            # The graph reads only what the replay holds, and writes only to its own memory. So it does no
            # harm to launch it first, and to check while the card works.
            if not (replay.check() and replay.is_running):
                return []
            with suppress(Exception):
                self._next = self._check_ahead(place + replay.n_stages)
            return replay.collect()
        finally:
            replay.close()

    def _check_ahead(self, first: int) -> Replay | None:
        """The next replay, if it is recorded, and the stages on the way are unlikely to change its inputs."""
        n_tokens, written = self._tokens.n_tokens, set[int]()
        for place, stage in enumerate(self._stages[first:], first):
            if isinstance(stage, Replayed):
                replay = find_replay(self._stages[place:], self._tokens, may_record=False)
                return replay if replay and written.isdisjoint(replay.reads) and replay.check() else None
            if not (writes := stage._likely_writes(n_tokens)):
                break
            written.update(writes)
        return None
