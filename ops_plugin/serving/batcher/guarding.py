"""While a batcher with memory zones is open, makes every other call of its pipeline wait for them."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import wraps

from spacy.language import Language
from spacy.vocab import Vocab

from ...nlp.runner.language import Runner
from ...upstream.rebinding import Rebindings
from .zone import SharedZone

# By the id of a vocabulary, which several pipelines can share. The batchers keep it alive.
_ZONES: dict[int, SharedZone] = {}
_GUARDS = Rebindings()
_CHANGING = threading.RLock()
# The threads that were in a zone do not survive a fork. Windows cannot fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ZONES.clear)


def outside_zones(nlp: Language) -> AbstractContextManager[None]:
    zone = _ZONES.get(id(getattr(nlp, "vocab", None)))
    return zone.keep_closed() if zone else nullcontext()


def guard(vocab: Vocab) -> SharedZone:
    """The vocabulary's zone. Each call needs one of `unguard`."""
    with _CHANGING:
        if not _ZONES:
            for owner in (Language, Runner):
                _GUARDS.wrap(owner, "__call__", _waiting)
                _GUARDS.wrap(owner, "pipe", _waiting_for_each_doc)
            _GUARDS.wrap(Language, "make_doc", _waiting)
            # spaCy's tokenizer is a C type, whose methods cannot be wrapped.
            Language.tokenizer = property(_get_tokenizer, _set_tokenizer)  # type: ignore[assignment]
        zone = _ZONES.setdefault(id(vocab), SharedZone())
        zone.n_batchers += 1
        return zone


def unguard(vocab: Vocab) -> None:
    with _CHANGING:
        zone = _ZONES[id(vocab)]
        zone.n_batchers -= 1
        if not zone.n_batchers:
            del _ZONES[id(vocab)]
        if not _ZONES:
            _GUARDS.undo()
            del Language.tokenizer  # type: ignore[misc]


def _waiting(method: Callable[..., object]) -> Callable[..., object]:
    @wraps(method)
    def call(self: Language, *arguments: object, **options: object) -> object:
        with outside_zones(self):
            return method(self, *arguments, **options)

    return call


def _waiting_for_each_doc(method: Callable[..., Iterator[object]]) -> Callable[..., Iterator[object]]:
    """Zones may open between two docs, so a loop that is slow or abandoned holds back no batch."""

    @wraps(method)
    def pipe(self: Language, *arguments: object, **options: object) -> Iterator[object]:
        results = method(self, *arguments, **options)
        while True:
            with outside_zones(self):
                result = next(results, None)
            if result is None:
                return
            yield result

    return pipe


def _get_tokenizer(nlp: Language) -> object:
    with outside_zones(nlp):
        return vars(nlp)["tokenizer"]


def _set_tokenizer(nlp: Language, tokenizer: object) -> None:
    vars(nlp)["tokenizer"] = tokenizer
