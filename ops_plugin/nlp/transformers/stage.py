"""What the fast forms of the two transformer components have in common."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from spacy.tokens import Doc

from ..component import FastTrainable, has_own_methods
from ..tokens.batch import DocBatch, Relay
from ..tokens.stream import Output
from .encoder.formats import redone_on_overflow


class TransformerStage(FastTrainable):
    __slots__ = ()
    _writes, _steps_its_model = (), True
    _takes_relay = _starts_relay = True
    # Whether the package's `__call__` passes an error to the component's handler.
    _call_uses_handler: ClassVar[bool] = False

    def _runs_users_code(self) -> bool:
        """Such code may change anything, and must see each batch once, with its final values."""
        return has_own_methods(self)

    def _queue_annotations(self, batch: DocBatch) -> None:
        """It replaces the batch's `pieces`."""
        raise NotImplementedError

    def _annotate_and_prepare(self, batch: DocBatch) -> None:
        self._queue_annotations(batch)
        # The card is busy for longer here than at any other wait.
        if batch.prepare_next:
            batch.prepare_next(whole=True)

    def __call__(self, doc: Doc, *, _relay: Relay | None = None) -> Doc | None:
        if _relay is None or self._runs_users_code():
            return self._stock.__call__(doc)
        batch = _relay.take(doc)
        try:
            self._queue_annotations(batch)
        except Exception as error:
            if not self._call_uses_handler:
                raise
            self._handle_error([doc], error)
            return None
        _relay.hand_on(batch)
        return doc

    def _process(self, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> Output:
        """Neither package's `pipe` calls the error handler."""
        if self._runs_users_code():
            self._queue_annotations(batch)
            batch.settle(None)
        else:
            redone_on_overflow(partial(self._annotate_and_prepare, batch))
            batch.settle(self._writes)
        yield batch
