"""Keeps whatever points into a memory zone from leaving it, in a result or in an error."""

import builtins
import gc
import sys
import traceback
import weakref
from collections.abc import AsyncGenerator, Collection, Coroutine, Generator, Iterable
from types import FrameType, FunctionType, ModuleType

import numpy
from spacy.language import Language
from spacy.lexeme import Lexeme
from spacy.tokens import Doc, MorphAnalysis, Span, SpanGroup, Token
from spacy.vocab import Vocab

_PLAIN_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_CONTAINER_TYPES = frozenset({list, tuple, dict, set, frozenset})
_PARTS_OF_DOCS = Doc, Span, SpanGroup, Token, Lexeme, MorphAnalysis
# Code that is under way, such as `doc.sents`, would not read the doc until it is too late.
_TIED_TO_A_DOC = (*_PARTS_OF_DOCS, Generator, AsyncGenerator, Coroutine, FrameType)
# These belong to the program and not to one result. The whole heap can be reached through them.
_SHARED = type, ModuleType, Language, Vocab


def _held_by(value: object) -> Iterable[object]:
    if isinstance(value, FunctionType):
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
    held = gc.get_referents(value)
    # The garbage collector sees neither into NumPy's arrays nor through weak references.
    if isinstance(value, numpy.ndarray | numpy.void) and value.dtype.hasobject:
        held += value.tolist(), value.base
    elif isinstance(value, weakref.ref):
        held.append(value())
    return held


def _part_of_a_doc(value: object, harmless: Collection[object] = ()) -> object | None:
    """Anything that can be reached from the value and is tied to a doc."""
    pending, seen = [value], set(map(id, harmless))
    for each in pending:
        if type(each) in _PLAIN_TYPES or id(each) in seen:
            continue
        seen.add(id(each))
        if type(each) in _CONTAINER_TYPES:
            pending += gc.get_referents(each)
        elif isinstance(each, _TIED_TO_A_DOC):
            return each
        elif not isinstance(each, _SHARED):
            pending += _held_by(each)
    return None


def check_outlives_zone(result: object) -> None:
    if (part := _part_of_a_doc(result)) is not None:
        raise TypeError(
            f"the result holds a {type(part).__name__}, which cannot outlive its memory zone. "
            "Return plain data, such as lists of strings and numbers"
        )


def _linked_errors(error: BaseException) -> list[BaseException]:
    errors = [error]
    for each in errors:
        linked = [each.__cause__, each.__context__]
        if sys.version_info >= (3, 11) and isinstance(each, builtins.BaseExceptionGroup):
            linked += each.exceptions
        errors += [new for new in linked if new is not None and not any(new is old for old in errors)]
    return errors


def detached_from_docs(error: BaseException) -> BaseException:
    """Call this inside the zone. A later report would print the error's arguments and variables."""
    errors = _linked_errors(error)
    cleared = [each.__traceback__ for each in errors]

    def as_text_if_tied(value: object) -> object:
        return value if _part_of_a_doc(value, cleared) is None else repr(value)

    for each in errors:
        traceback.clear_frames(each.__traceback__)
        if isinstance(each, AttributeError):
            each.obj = None
        each.args = tuple(map(as_text_if_tied, each.args))
        vars(each).update({name: as_text_if_tied(value) for name, value in vars(each).items()})
    if _part_of_a_doc(error, cleared) is None:
        return error
    # It keeps the doc where we cannot replace it, as in a slot.
    report = "".join(traceback.format_exception(error))
    return TypeError(f"this error holds part of a doc, which cannot outlive its memory zone:\n{report}")
