"""Keeps two threads from meeting in a tokenizer or component that may not be safe for that.

A batch of short texts has the turn from start to end. A long text has it only for the steps that need it, so
short texts pass during all the others.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from operator import itemgetter
from threading import Lock
from weakref import WeakKeyDictionary

from spacy.language import Language
from spacy.tokens import Doc

from ...nlp.runner.language import own_class
from .thread_safety import is_thread_safe


class Turn:
    """A lock that goes to the thread that waits. A plain one can be taken back by the thread that let go."""

    def __init__(self) -> None:
        self._held, self._next = Lock(), Lock()

    def __enter__(self) -> None:
        with self._next:
            self._held.acquire()

    def __exit__(self, *exception: object) -> None:
        self._held.release()


# All the batchers of a pipeline share one turn. After a fork, the thread that had it is gone.
_TURNS: WeakKeyDictionary[Language, Turn] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_TURNS.clear)


def turn_of(nlp: Language) -> Turn:
    return _TURNS.setdefault(nlp, Turn())


def all_but(nlp: Language, names: Collection[str | None]) -> list[str]:
    """What to disable, so that only the named components run."""
    return [name for name in nlp.pipe_names if name not in names]


def has_own_call(nlp: Language) -> bool:
    return own_class(nlp).__call__ is not Language.__call__


@contextmanager
def doc_made_in_turns(nlp: Language, text: str) -> Iterator[Doc]:
    """Gives `nlp(text)`. Reading the doc can call a component too, so the block counts as a last step."""
    is_plain = type(nlp).make_doc is Language.make_doc and "make_doc" not in vars(nlp)
    steps: list[tuple[str | None, bool]] = [(None, is_plain and is_thread_safe(nlp.tokenizer))]
    steps += [(name, is_thread_safe(component)) for name, component in nlp.pipeline]
    with ExitStack() as held:
        if has_own_call(nlp):
            held.enter_context(turn_of(nlp))
            yield nlp(text)
            return
        steps.append((None, all(is_safe for _, is_safe in steps)))
        doc: Doc | str = text
        for is_safe, group in groupby(steps, itemgetter(1)):
            held.close()
            if not is_safe:
                held.enter_context(turn_of(nlp))
            doc = nlp(doc, disable=all_but(nlp, [name for name, _ in group]))
        assert isinstance(doc, Doc)
        yield doc
