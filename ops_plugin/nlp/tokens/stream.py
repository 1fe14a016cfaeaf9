"""Streams of docs in which fast components pass whole batches to each other."""

import inspect
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial

from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc

from .batch import Attribute, DocBatch
from .supply import Supply, step_behind

# A component gives a batch where all went well, and otherwise the docs that came through, one by one.
Output = Generator[DocBatch | Doc, None, None]


class DocStream(Iterator[Doc]):
    """What a fast component's `pipe` gives. To anyone but the next fast component, it is just the docs."""

    def __init__(self, intake: "Intake", process: Callable[[Iterable[DocBatch]], Output]) -> None:
        self._intake, self._output = intake, process(intake.batches())
        self._docs = _one_by_one(self._output)

    def __iter__(self) -> Iterator[Doc]:
        return self._docs

    def __next__(self) -> Doc:
        return next(self._docs)

    def close(self) -> None:
        self._docs.close()
        self._output.close()


class Intake:
    """Cuts a component's input into batches.

    Where spaCy's component takes one doc at a time, ours takes more only if a model in the same stream waits
    for a whole batch anyway, or if the docs are at hand.
    """

    def __init__(self, docs: Iterable[Doc], batch_size: int, is_doc_by_doc: bool) -> None:
        self.docs = iter(docs) if type(docs) in (list, tuple) else docs
        self._batch_size, self._is_doc_by_doc = batch_size, is_doc_by_doc
        self.followers: list[object] = []
        steps, origin = _trace(self.docs)
        self._supply = Supply(origin)
        self.has_model: bool = not is_doc_by_doc or any(map(_waits_for_batches, steps))
        for step in steps:
            if isinstance(step, Intake):
                step.has_model |= self.has_model

    def announce(self, component: object) -> None:
        """Tells the fast components right before this one that their batches will come to it untouched."""
        docs = self.docs
        while isinstance(docs, DocStream):
            docs._intake.followers.append(component)
            docs = docs._intake.docs

    def _next_size(self) -> int:
        if self.has_model:
            return self._batch_size
        return min(max(self._supply.n_at_hand(), 1), self._batch_size)

    def _items(self) -> Iterator[DocBatch | Doc]:
        docs = self.docs
        if isinstance(docs, DocStream) and inspect.getgeneratorstate(docs._docs) == inspect.GEN_CREATED:
            return docs._output
        return iter(docs)

    def batches(self) -> Iterator[DocBatch]:
        """As spaCy's `minibatch`. A batch of the right size from the component before comes through whole."""
        items, wanted, pending = self._items(), set[Attribute](), list[Doc]()
        prepare_next = partial(self._supply.prepare_texts, self._batch_size)
        while True:
            size = self._next_size()
            try:
                whole = _take(items, size, pending)
            except Exception:
                if self._is_doc_by_doc and pending:
                    yield DocBatch(pending, wanted, prepare_next)
                raise
            if not pending:
                return
            members, pending = pending[:size], pending[size:]
            yield whole or DocBatch(members, wanted, prepare_next)


def _take(items: Iterator[DocBatch | Doc], size: int, pending: list[Doc]) -> DocBatch | None:
    """Fills `pending` to `size` docs or more. Gives the batch that has just those docs, if any."""
    last = None
    for item in items if len(pending) < size else ():
        if type(item) is DocBatch:
            pending += item
            last = item
        else:
            pending.append(item)  # type: ignore[arg-type]
        if len(pending) >= size:
            break
    return last if last and len(last) == len(pending) <= size else None


def _trace(docs: object) -> tuple[list[object], object]:
    """The intakes and spaCy's components that these docs came through, and what went into the first."""
    steps: list[object] = []
    while step := (docs._intake, docs._intake.docs) if isinstance(docs, DocStream) else step_behind(docs):
        steps.append(step[0])
        docs = step[1]
    return steps, docs


def _waits_for_batches(step: object) -> bool:
    return step.has_model if isinstance(step, Intake) else isinstance(step, TrainablePipe)


def _one_by_one(output: Output) -> Generator[Doc, None, None]:
    for item in output:
        if type(item) is DocBatch:
            item.forget()
            yield from item
        else:
            yield item  # type: ignore[misc]
