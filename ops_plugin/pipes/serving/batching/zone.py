"""The memory zone in which a batcher's docs live and die."""

import builtins
import sys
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


def _part_of_a_doc(value: object) -> object | None:
    """Anything within the value that is tied to a doc. This looks only inside Python's own containers."""
    pending, seen = [value], set[int]()
    for each in pending:
        if type(each) in _PLAIN_TYPES or id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, dict):
            pending += each.keys()
            pending += each.values()
        elif isinstance(each, list | tuple | set | frozenset):
            pending += each
        elif isinstance(each, _TIED_TO_A_DOC):
            return each
    return None


def check_outlives_zone(result: object) -> None:
    """Reading a doc after its zone can crash the process."""
    if (part := _part_of_a_doc(result)) is not None:
        raise TypeError(
            f"the result holds a {type(part).__name__}, which cannot outlive its memory zone. "
            "Return plain data, such as lists of strings and numbers"
        )


def _as_text_if_tied(value: object) -> object:
    return value if _part_of_a_doc(value) is None else repr(value)


def detach_from_docs(error: BaseException) -> None:
    """For within the zone. Whoever reports an error prints its arguments, and often its frames' variables."""
    pending: list[BaseException | None] = [error]
    seen = set[int]()
    for each in pending:
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            traceback.clear_frames(each.__traceback__)
            each.args = tuple(map(_as_text_if_tied, each.args))
            vars(each).update({name: _as_text_if_tied(value) for name, value in vars(each).items()})
            if isinstance(each, AttributeError):
                each.obj = None
            pending += each.__cause__, each.__context__
            if sys.version_info >= (3, 11) and isinstance(each, builtins.BaseExceptionGroup):
                pending += each.exceptions
