"""Holds back SIGINT and SIGTERM while spaCy saves, so that neither can leave half of a model.

spaCy rewrites `model-last` in place, and deletes `model-best` before it copies the new one.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps

import spacy.training.loop
from spacy.language import Language

from .rebinding import WHILE_ACTIVE

# The batch, what the logger is told, and whether the model is the best so far: None if it was not evaluated.
TrainingStep = tuple[object, object, bool | None]


@contextmanager
def _holding(number: signal.Signals) -> Iterator[None]:
    """Blocking the signal would not do, since another thread would take it."""
    handler, received = signal.getsignal(number), []
    # Only the main thread may set a handler, and one that was set outside Python could not be put back.
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(number, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if received and callable(handler):
            # An event loop has already heard of the signal, and would hear again if it were raised anew.
            handler(*received[0])
        elif received:
            signal.raise_signal(number)


@contextmanager
def _holding_signals() -> Iterator[None]:
    with _holding(signal.SIGINT), _holding(signal.SIGTERM):
        yield


class _TrainingSteps:
    """A `for` loop over these holds signals during each evaluated step, in which spaCy saves and logs.

    This is not itself the generator, because a traceback keeps `train`'s variables alive. The generator
    belongs to the loop alone, so it is closed, and the hold ends, however the loop is left.
    """

    def __init__(self, steps: Iterator[TrainingStep]) -> None:
        self._steps = steps

    def __next__(self) -> TrainingStep:
        return next(self._steps)

    def __iter__(self) -> Iterator[TrainingStep]:
        for batch, info, is_best in self._steps:
            with nullcontext() if is_best is None else _holding_signals():
                yield batch, info, is_best


def _holding_at_checkpoints(stock: Callable[..., Iterator[TrainingStep]]) -> Callable[..., _TrainingSteps]:
    return wraps(stock)(lambda *arguments, **options: _TrainingSteps(stock(*arguments, **options)))


def rebind() -> None:
    WHILE_ACTIVE.wrap(spacy.training.loop, "clean_output_dir", _holding_signals())
    WHILE_ACTIVE.wrap(spacy.training.loop, "train_while_improving", _holding_at_checkpoints)
    # `train` saves once more after its loop.
    WHILE_ACTIVE.wrap(Language, "to_disk", _holding_signals())
