"""The memory zone in which batchers' docs live and die, and the turns that other threads take with it.

A zone covers a whole vocabulary, in every thread. So a doc that another thread makes while one is open would
die with it.
"""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Condition, get_ident
from weakref import WeakKeyDictionary

from cymem.cymem import Pool
from spacy.attrs import IDS
from spacy.language import Language
from spacy.tokens import Doc

from .recurring import RecurringWords, recurring_words_of

# Another thread's call waits this long for a zone to end. The batch may be waiting for that very thread.
_SECONDS_FOR_ZONE = 5.0
# A batch waits until another thread's call is this old, and then runs with no zone. That call may be a
# `nlp.pipe` whose input never comes.
_SECONDS_FOR_OUTSIDER = 1.0
_ZONE_IS_OPEN = (
    "a batcher has this pipeline in a memory zone, with which this thread's doc would die. "
    "Send the text through the batcher"
)


class SharedZone:
    """spaCy's zones cannot overlap, so the batchers' threads share one, and the last to leave ends it."""

    def __init__(self) -> None:
        self.n_batchers = 0
        self._zone, self._pool = ExitStack(), Pool()
        self._changed = Condition()
        self._insiders: set[int] = set()
        # For each other thread that uses the pipeline, when its call began to run.
        self._outsiders: dict[int, float] = {}
        self._n_waiting_batches, self._must_end = 0, False
        self._pools: WeakKeyDictionary[Doc, Pool] = WeakKeyDictionary()

    @contextmanager
    def visit(self, nlp: Language, is_long: bool) -> Iterator[None]:
        """Runs a batch in the zone. None joins after a long one, or the zone might never end."""
        thread = get_ident()
        with self._changed:
            self._changed.wait_for(lambda: not self._must_end)
            self._wait_for_outsiders()
            if self._outsiders and not self._insiders:
                self._outsiders[thread] = time.monotonic()
            else:
                self._join(nlp, thread)
        try:
            yield
        finally:
            self._leave(thread, is_last_to_join=is_long or self.n_batchers > 1)

    @contextmanager
    def keep_closed(self) -> Iterator[None]:
        """Runs another thread's call. It waits for an open zone to end, and holds back the next."""
        thread = get_ident()
        if thread in self._insiders or thread in self._outsiders:
            yield
            return
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._n_waiting_batches)
                self._outsiders[thread] = math.inf
                if not self._changed.wait_for(lambda: not self._insiders, _SECONDS_FOR_ZONE):
                    raise RuntimeError(_ZONE_IS_OPEN)
                self._outsiders[thread] = time.monotonic()
            yield
        finally:
            self._leave(thread)

    def keep_memory_for(self, doc: Doc) -> None:
        """If somebody keeps the doc, reading its freed words then raises, and reads no reused memory."""
        if get_ident() in self._insiders:
            self._pools[doc] = self._pool

    def _wait_for_outsiders(self) -> None:
        if self._outsiders:
            age = max(0, time.monotonic() - min(self._outsiders.values()))
            self._n_waiting_batches += 1
            self._changed.wait_for(lambda: self._insiders or not self._outsiders, _SECONDS_FOR_OUTSIDER - age)
            self._n_waiting_batches -= 1
            self._changed.notify_all()

    def _join(self, nlp: Language, thread: int) -> None:
        is_first = not self._insiders
        self._insiders.add(thread)
        if is_first:
            try:
                self._begin(nlp)
            except BaseException:
                self._leave(thread)
                raise

    def _begin(self, nlp: Language) -> None:
        vocab = nlp.vocab
        # spaCy's stub of Vocab lacks `in_memory_zone` and `lex_attr_getters`.
        if vocab.in_memory_zone:  # type: ignore[attr-defined]
            raise RuntimeError("the pipeline is already in a memory zone, and zones cannot overlap")
        recurring = recurring_words_of(nlp)
        # This runs last, once the zone has ended and before another can begin.
        self._zone.callback(recurring.keep, nlp)
        # spaCy calls every getter for each new word, wherever it comes from, and ignores a None.
        getters = vocab.lex_attr_getters  # type: ignore[attr-defined]
        self._zone.callback(setattr, vocab, "lex_attr_getters", getters)
        guarded = {IDS[""]: partial(_meet_new_word, self._insiders, recurring), **(getters or {})}
        vocab.lex_attr_getters = guarded  # type: ignore[attr-defined]
        self._pool = self._zone.enter_context(nlp.memory_zone())

    def _leave(self, thread: int, is_last_to_join: bool = False) -> None:
        with self._changed:
            self._changed.notify_all()
            self._outsiders.pop(thread, None)
            try:
                if self._insiders == {thread}:
                    self._pool = Pool()
                    self._zone.close()
            finally:
                self._insiders.discard(thread)
                self._must_end = bool(self._insiders) and (self._must_end or is_last_to_join)


def _meet_new_word(insiders: set[int], recurring: RecurringWords, word: str) -> None:
    """Stops the threads that did not wait, such as one whose call is older than the batcher."""
    if get_ident() not in insiders:
        raise RuntimeError(_ZONE_IS_OPEN)
    recurring.note(word)
