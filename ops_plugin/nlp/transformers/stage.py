"""What the fast forms of the two transformer components have in common."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from spacy.attrs import IDX, LENGTH, ORTH, SPACY
from spacy.tokens import Doc

from ..components.trainable import BatchUpdating
from ..tokens.columns import Tokens
from .encoder.formats import redone_on_overflow


class TransformerStage(BatchUpdating):
    """Its listeners read the batch's `pieces`, so `trf_data` can wait until the docs are made."""

    __slots__ = ()
    _update_name = "Transformer.update"
    _steps_its_model, _update_only_reads = True, False
    # Whether the package's `__call__` passes an error to the component's handler. Its `pipe` never does.
    _call_uses_handler: ClassVar[bool] = False

    def _queue_annotations(self, tokens: Tokens) -> None:
        """It replaces the batch's `pieces`."""
        raise NotImplementedError

    def _run_before(self, tokens: Tokens, batch_size: int, launch_next: Callable[[], None]) -> None:
        def annotate() -> None:
            self._queue_annotations(tokens)
            # The card is busy for longer here than at any other wait.
            launch_next()
            if tokens.prefetch:
                tokens.prefetch()

        # Docs are read in one pass.
        tokens.columns([ORTH, SPACY, IDX, LENGTH])
        redone_on_overflow(annotate)

    def _report(self, docs: Sequence[Doc], error: Exception, is_call: bool) -> None:
        if not (is_call and self._call_uses_handler):
            raise error
        super()._report(docs, error, is_call)
