"""Bounds the tries that a Ray actor gives a batch, and finds the row that kills it.

Ray Data restarts a dead actor and sends it the same batch, with no limit. `max_task_retries` would set one,
but `map_batches` takes it only through arguments that Ray 2.64 removes, and its error would name no row.
"""

import hashlib

import pyarrow

from .rows import Rows

# The first death may be the machine's fault, so the second try is the same. The last goes row by row.
_TRIES = 3


class Note:
    """Numbers that outlive the actor's process, in the key-value store of Ray's head node."""

    def __init__(self, name: str) -> None:
        import ray
        from ray.experimental import internal_kv

        self._store = internal_kv
        # An actor keeps its id when it is restarted.
        self._key = f"ops_plugin/{ray.get_runtime_context().get_actor_id()}/{name}"

    def read(self) -> list[int]:
        return [int(number) for number in (self._store._internal_kv_get(self._key) or b"").split()]

    def write(self, *numbers: int) -> None:
        self._store._internal_kv_put(self._key, " ".join(map(str, numbers)))

    def erase(self) -> None:
        self._store._internal_kv_del(self._key)


def annotate_counting_tries(rows: Rows) -> pyarrow.Table:
    """A note says which try is under way and at which row. Only a process that dies leaves it behind."""
    # Ray may run two stages in one actor, on the same texts. They differ in the columns that they add.
    note = Note(hashlib.sha256(repr((rows.new_columns, rows.texts)).encode()).hexdigest())
    deaths, last_row = note.read() or (0, 0)
    this_try = deaths + 1
    try:
        if this_try < _TRIES:
            note.write(this_try, 0)
            return rows.annotate_together()
        if this_try == _TRIES:
            for index in range(len(rows.texts)):
                note.write(_TRIES, index)
                rows.annotate_alone(index)
            # To go on would be to die again: Ray runs a task's earlier batches anew after each later death.
            raise RuntimeError(
                f"a batch killed its actor {deaths} times, though none of its rows does alone. The host may "
                "have too little memory: lower batch_size, and see Ray's report of each death, above."
            )
        raise RuntimeError(
            f"a batch killed its actor {deaths} times, the last time on {rows.describe(last_row)}. "
            "The process crashed, or was killed for lack of memory: see Ray's report of each death, above."
        )
    finally:
        note.erase()
