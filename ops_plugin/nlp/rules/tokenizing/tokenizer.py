"""Stands in for spaCy's `Tokenizer`, which is a C type and cannot change its class."""

from collections.abc import Sequence
from copy import copy
from operator import attrgetter
from typing import Any

import spacy.tokenizer
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ....upstream.spacy_internals import TOKENIZER_SETTINGS, Component
from ...component import FastComponent
from .pieces import PieceTokenizer

_settings_of = attrgetter(*TOKENIZER_SETTINGS)
# spaCy refuses a text of this length.
_TOO_LONG = 2**30


class _Prepared:
    """The pieces for a tokenizer's rules, with what it takes to see that those have changed."""

    def __init__(self, tokenizer: spacy.tokenizer.Tokenizer) -> None:
        self._settings, self._cases = _settings_of(tokenizer), list(tokenizer.rules.values())
        self.pieces = PieceTokenizer(tokenizer)

    def fits(self, tokenizer: spacy.tokenizer.Tokenizer) -> bool:
        # A case's words spell its text, so the values say it all. Unchanged ones are equal at once.
        return _settings_of(tokenizer) == self._settings and list(tokenizer.rules.values()) == self._cases


class Tokenizer(FastComponent, spacy.tokenizer.Tokenizer):
    """The original still holds all rules and settings, so a change through either object reaches both."""

    _summary = "splits each distinct piece of text once"

    def __init__(self, vocab: Vocab, *arguments: Any, **options: Any) -> None:
        # The base's constructor clears the settings, which must not reach the original.
        self._original: Any = spacy.tokenizer.Tokenizer(vocab)
        super().__init__(vocab)
        self._original = spacy.tokenizer.Tokenizer(vocab, *arguments, **options)
        self._prepared: _Prepared | None = None

    def __reduce__(self) -> tuple[object, tuple[object]]:
        return self._adopt, (self._original,)

    def __copy__(self) -> Component:
        return self._adopt(copy(self._original))

    @classmethod
    def _adopt(cls, stock: Any) -> Component:
        fast: Any = cls(stock.vocab)
        fast._original = stock
        return fast

    def _release(self) -> Component:
        return self._original

    def __call__(self, string: str) -> Doc:
        original, doc = self._original, None
        if type(string) is str and 0 < len(string) < _TOO_LONG:
            doc = self._current_rules().pieces.tokenize(string)
        return original(string) if doc is None else doc

    def _current_rules(self) -> _Prepared:
        """The same object for as long as the rules stay the same."""
        prepared = self._prepared
        if prepared is None or not prepared.fits(self._original):
            prepared = self._prepared = _Prepared(self._original)
        return prepared

    def _prepare(self, texts: Sequence[object]) -> None:
        """Should the rules change before the texts come, the work is dropped with the old rules' pieces."""
        if prepared := self._prepared:
            prepared.pieces.prepare(texts)

    def from_bytes(self, *arguments: Any, **options: Any) -> "Tokenizer":
        self._original.from_bytes(*arguments, **options)
        return self


def _forwarded(name: str) -> property:
    return property(
        lambda self: getattr(self._original, name), lambda self, value: setattr(self._original, name, value)
    )


# What is left, such as `pipe` and `from_disk`, works through these or through `__call__`.
_METHODS = "add_special_case", "explain", "find_infix", "find_prefix", "find_suffix", "to_bytes"
for _name in (*TOKENIZER_SETTINGS, "rules", "max_cache_size", *_METHODS):
    setattr(Tokenizer, _name, _forwarded(_name))
