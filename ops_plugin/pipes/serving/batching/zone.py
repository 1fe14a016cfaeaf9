"""The memory zone in which a batcher's docs live and die."""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Condition

from spacy.language import Language
from spacy.lexeme import Lexeme
from spacy.tokens import Doc, MorphAnalysis, Span, SpanGroup, Token

_PLAIN_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
# An iterator, such as `doc.sents`, would not read the doc until it is too late.
_TIED_TO_A_DOC = Doc, Span, SpanGroup, Token, Lexeme, MorphAnalysis, Iterator


class SharedZone:
    """spaCy's zones cannot overlap, so a batcher's two threads share one, and the last to leave ends it."""

    def __init__(self, nlp: Language) -> None:
        self._nlp, self._zone = nlp, ExitStack()
        self._changed = Condition()
        self._n_inside, self._must_end = 0, False

    @contextmanager
    def visit(self, is_long: bool) -> Iterator[None]:
        """Overlapping visits could keep a zone open for ever, so none may join it after a long one."""
        with self._changed:
            self._changed.wait_for(lambda: not self._must_end)
            if not self._n_inside:
                self._begin()
            self._n_inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._n_inside -= 1
                self._must_end = is_long and self._n_inside > 0
                if not self._n_inside:
                    self._changed.notify_all()
                    self._zone.close()

    def _begin(self) -> None:
        # spaCy's stub of Vocab lacks `in_memory_zone`.
        if self._nlp.vocab.in_memory_zone:  # type: ignore[attr-defined]
            raise RuntimeError(
                "the pipeline is already in a memory zone, and zones cannot overlap. "
                "A batcher with memory_zone=True must be the only user of its pipeline"
            )
        self._zone.enter_context(self._nlp.memory_zone())


def check_outlives_zone(result: object) -> None:
    """Reading a doc after its zone can crash the process. This looks only inside Python's own containers."""
    pending, seen = [result], set[int]()
    for value in pending:
        if type(value) in _PLAIN_TYPES or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            pending += value.keys()
            pending += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value
        elif isinstance(value, _TIED_TO_A_DOC):
            raise TypeError(
                f"the result holds a {type(value).__name__}, which cannot outlive its memory zone. "
                "Return plain data, such as lists of strings and numbers"
            )


def forget_variables(error: BaseException) -> None:
    """Debuggers and error reporters print the variables in a traceback, and a dead doc would crash them."""
    pending: list[BaseException | None] = [error]
    seen = set[int]()
    for each in pending:
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            traceback.clear_frames(each.__traceback__)
            pending += each.__cause__, each.__context__
