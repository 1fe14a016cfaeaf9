"""Makes the lexemes of words of plain letters sooner, by skipping the tests that they cannot pass."""

import string
import threading
from collections.abc import Callable, ItemsView, Mapping
from functools import lru_cache
from operator import itemgetter
from typing import Any

from spacy.lang import lex_attrs
from spacy.vocab import Vocab

from .letters import is_plain

Getter = Callable[[str], object]

_TO_SHAPE = bytes.maketrans(string.ascii_letters.encode(), b"x" * 26 + b"X" * 26)
_MAKING = threading.Lock()


@lru_cache(maxsize=4096)
def _shape_of_cases(cases: bytes) -> str:
    return lex_attrs.word_shape(cases.decode())


def _shape(word: str) -> str:
    return _shape_of_cases(word.encode().translate(_TO_SHAPE))


# A new lexeme's flags are all false, so these need not run.
_NEVER_TRUE = (
    lex_attrs.is_bracket,
    lex_attrs.is_currency,
    lex_attrs.is_digit,
    lex_attrs.is_left_punct,
    lex_attrs.is_punct,
    lex_attrs.is_quote,
    lex_attrs.is_right_punct,
    lex_attrs.is_space,
    lex_attrs.like_email,
    lex_attrs.like_url,
)
_QUICKER: list[tuple[Getter, Getter]] = [
    (lex_attrs.is_alpha, bool),
    (lex_attrs.is_ascii, bool),
    (lex_attrs.is_lower, str.islower),
    (lex_attrs.is_title, str.istitle),
    (lex_attrs.is_upper, str.isupper),
    (lex_attrs.lower, str.lower),
    (lex_attrs.prefix, itemgetter(0)),
    (lex_attrs.suffix, itemgetter(slice(-3, None))),
    (lex_attrs.word_shape, _shape),
]


class _Getters(dict[int, Getter]):
    """A vocabulary's getters. Only one thread sees the quick forms, since others may be making any word."""

    def __init__(self, getters: dict[int, Getter]) -> None:
        super().__init__(getters)
        self.thread = 0
        # A language's or a user's own getters stay as they are.
        self._for_plain_words = {
            attribute: next((quick for slow, quick in _QUICKER if slow is getter), getter)
            for attribute, getter in getters.items()
            if not any(getter is never for never in _NEVER_TRUE)
        }

    def items(self) -> ItemsView[int, Getter]:  # type: ignore[override]
        return self._for_plain_words.items() if self.thread == threading.get_ident() else super().items()

    def __reduce__(self) -> tuple[type, tuple[dict[int, Getter]]]:
        return dict, (dict(super().items()),)


class LexemeMaker:
    def __init__(self, vocab: Vocab) -> None:
        self._vocab: Any = vocab
        self._getters = _Getters({})

    def make(self, words: Mapping[str, int]) -> None:
        """Takes words with their ids. spaCy makes the rest later, and all if another thread is at it."""
        vocab = self._vocab
        plain_words = [id_ for word, id_ in words.items() if id_ not in vocab and is_plain(word)]
        if not plain_words or not _MAKING.acquire(blocking=False):
            return
        own = vocab.lex_attr_getters
        try:
            if type(own) is dict:
                if own != self._getters:
                    self._getters = _Getters(own)
                self._getters.thread, vocab.lex_attr_getters = threading.get_ident(), self._getters
                for word in plain_words:
                    vocab[word]
        finally:
            vocab.lex_attr_getters = own
            _MAKING.release()
