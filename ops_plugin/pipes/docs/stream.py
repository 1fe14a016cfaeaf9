"""Streams of docs in which fast components pass whole batches to each other."""

import inspect
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import islice

import spacy.language
from spacy.tokens import Doc

from .batch import Attribute, DocBatch

# A component gives a batch where all went well, and otherwise the docs that came through, one by one.
Output = Generator[DocBatch | Doc, None, None]
# `en_core_web_sm` waits for the device three times in a batch, so each wait gets this share of the next one.
_WAITS_PER_BATCH = 3
_SEQUENCE_ITERATORS: tuple[type, ...] = type(iter([])), type(iter(()))


class DocStream(Iterator[Doc]):
    """What a fast component's `pipe` gives. To anyone but the next fast component, it is just the docs."""

    def __init__(self, output: Output) -> None:
        self.output, self._docs = output, _one_by_one(output)

    @property
    def is_untouched(self) -> bool:
        return inspect.getgeneratorstate(self._docs) == inspect.GEN_CREATED

    def __iter__(self) -> Iterator[Doc]:
        return self._docs

    def __next__(self) -> Doc:
        return next(self._docs)

    def close(self) -> None:
        self._docs.close()
        self.output.close()


def _one_by_one(output: Output) -> Generator[Doc, None, None]:
    for item in output:
        if type(item) is DocBatch:
            item.forget()
            yield from item
        else:
            yield item  # type: ignore[misc]


class Prefetcher(Iterator[Doc]):
    """A pipeline's input, which can tokenize texts before they are due. It is at most a batch ahead."""

    def __init__(self, docs: Iterable[Doc]) -> None:
        self._docs = iter(docs)
        self._ready: deque[Doc] = deque()
        self._error: Exception | None = None

    def __next__(self) -> Doc:
        if self._ready:
            return self._ready.popleft()
        if self._error:
            error, self._error = self._error, None
            raise error
        return next(self._docs)

    def advance(self, batch_size: int) -> None:
        count = min(-(-batch_size // _WAITS_PER_BATCH), batch_size - len(self._ready))
        try:
            self._ready.extend(islice(self._docs, max(count, 0)))
        except Exception as error:
            # It belongs to a later text, so the docs before that must come out first.
            self._error = error


def texts_are_at_hand(docs: object) -> bool:
    """Whether this is spaCy's generator expression over a list of texts, so that reading on cannot block.

    The caller of any other stream may be waiting for this batch's docs before it supplies more texts. That
    goes for the user's own generator expressions too, which can call anything.
    """
    while inspect.isgenerator(docs) and docs.gi_frame and docs.gi_frame.f_globals is vars(spacy.language):
        # This is Python's name for what a generator expression iterates over.
        docs = inspect.getgeneratorlocals(docs).get(".0")
    return type(docs) in _SEQUENCE_ITERATORS


def batches_of(docs: Iterable[Doc], size: int, keeps_docs_before_error: bool) -> Iterator[DocBatch]:
    """As spaCy's `minibatch`. A batch of the right size from the component before comes through whole."""
    items = docs.output if isinstance(docs, DocStream) and docs.is_untouched else docs
    wanted: set[Attribute] = set()
    pending: list[Doc] = []

    def new_batch(members: list[Doc]) -> DocBatch:
        batch = DocBatch(members, wanted)
        if isinstance(docs, Prefetcher):
            batch.prepare_next = lambda: docs.advance(size)
        return batch

    last: DocBatch | None = None
    try:
        for item in items:
            if type(item) is not DocBatch:
                pending.append(item)  # type: ignore[arg-type]
            elif len(item) == size and not pending:
                yield item
            else:
                pending += item
                last = item
            while len(pending) >= size:
                members, pending, last = pending[:size], pending[size:], None
                yield new_batch(members)
    except Exception:
        if keeps_docs_before_error and pending:
            yield new_batch(pending)
        raise
    if pending:
        # The stream's last batch is short, but can still come through whole.
        yield last if last is not None and len(last) == len(pending) else new_batch(pending)
