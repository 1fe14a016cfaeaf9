"""What the fast forms of the two transformer components have in common."""

from collections.abc import Sequence
from functools import partial

from ..component import FastTrainable, has_own_methods
from ..docs.batch import DocBatch
from ..docs.stream import Output
from .encoder.formats import redone_on_overflow


class TransformerStage(FastTrainable):
    __slots__ = ()
    _writes, _steps_its_model = (), True

    def _runs_users_code(self) -> bool:
        """Such code may change anything, and must see each batch once, with its final values."""
        return has_own_methods(self)

    def _queue_annotations(self, batch: DocBatch) -> None:
        raise NotImplementedError

    def _annotate_and_prepare(self, batch: DocBatch) -> None:
        self._queue_annotations(batch)
        # The card is busy for longer here than at any other wait.
        if batch.prepare_next:
            batch.prepare_next(whole=True)

    def _process(self, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> Output:
        """Neither package's `pipe` calls the error handler."""
        batch.pieces = None
        if self._runs_users_code():
            self._queue_annotations(batch)
            batch.settle(None)
        else:
            redone_on_overflow(partial(self._annotate_and_prepare, batch))
            batch.settle(self._writes)
        yield batch
