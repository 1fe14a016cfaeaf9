"""Turns texts into docs through a cache of pieces. A piece is what lies between two single spaces."""

import re
from itertools import accumulate, chain, compress, count
from operator import attrgetter, not_
from typing import NamedTuple

from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc

from .affixes import Splitter, Words
from .lexemes import LexemeMaker, is_plain
from .special_cases import NormedWord, SpecialCases

# A full cache holds about 50 MB, and then starts again.
MOST_PIECES = 150_000
# Longer pieces, such as URLs, seldom come twice.
_LONGEST_CACHED = 48
_split_at_single_spaces = re.compile(r"(?<=\S) (?=\S)").split
# The spaces after the words of a piece that has no whitespace, by the number of words. Most pieces share these.
_ONLY_LAST_SPACE = [(False,) * (n - 1) + (True,) for n in range(_LONGEST_CACHED + 1)]


class _Extras(NamedTuple):
    """What only the few pieces that have to do with special cases need."""

    norms: tuple[tuple[int, str], ...]  # each with the place of its word
    depends_on_neighbours: bool
    has_new_first_word: bool


class _Piece(NamedTuple):
    """It holds ids and no lexemes, so nothing in it dies with a memory zone."""

    ids: tuple[int, ...]
    spaces: tuple[bool, ...]
    words: Words
    first_pass: Words  # the words before cut-up special cases were joined again
    extras: _Extras | None


_ids_of, _spaces_of, _words_of, _extras_of = map(attrgetter, ("ids", "spaces", "words", "extras"))


class PieceTokenizer:
    """For one state of a tokenizer's rules."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._vocab, self._cases, self._lexemes = (
            tokenizer.vocab,
            SpecialCases(tokenizer),
            LexemeMaker(tokenizer.vocab),
        )
        cache = self._cache = dict[str, _Piece]()
        self._splitter = Splitter(
            tokenizer, self._cases.words, lambda chunk: (piece := cache.get(chunk)) and piece.first_pass
        )

    def tokenize(self, text: str) -> Doc | None:
        """None if a special case may reach from one piece into the next, which is left to spaCy."""
        parts = text.split()
        pieces = self._look_up(parts if " ".join(parts) == text else _split_at_single_spaces(text))
        unusual = list(compress(count(), map(_extras_of, pieces)))
        if unusual and any(self._reaches_across(pieces, i) for i in unusual):
            return None
        spaces = list(chain.from_iterable(map(_spaces_of, pieces)))
        spaces[-1] = len(text) > 1 and text[-1] == " " and not text[-2].isspace()
        doc = self._make_doc(pieces, spaces)
        if unusual:
            _apply_extras(doc, pieces, unusual)
        return doc

    def _look_up(self, parts: list[str]) -> list[_Piece]:
        cache = self._cache
        pieces: list[_Piece] = list(map(cache.get, parts))  # type: ignore[arg-type]
        if all(pieces):
            return pieces
        new_words: list[int] = []
        for i in list(compress(count(), map(not_, pieces))):
            text = parts[i]
            pieces[i] = cache.get(text) or self._add(text, new_words)
        if new_words:
            self._lexemes.make(new_words)
        return pieces

    def _add(self, text: str, new_words: list[int]) -> _Piece:
        """Also notes the plain words that have no lexeme yet."""
        words, spaces, first_pass, extras = self._analyse(text)
        vocab = self._vocab
        ids = tuple(map(vocab.strings.add, words))
        for word, number in zip(words, ids, strict=True):
            if number not in vocab and is_plain(word):
                new_words.append(number)
        piece = _Piece(ids, spaces, words, first_pass, extras)
        if len(text) <= _LONGEST_CACHED:
            if len(self._cache) >= MOST_PIECES:
                self._cache.clear()
            self._cache[text] = piece
        return piece

    def _analyse(self, text: str) -> tuple[Words, tuple[bool, ...], Words, _Extras | None]:
        cases = self._cases
        if len(text) <= _LONGEST_CACHED and text.split() == [text]:
            first_pass = self._splitter.split_chunk(text)
            spaces = _ONLY_LAST_SPACE[len(first_pass)]
        else:
            first_pass, inner_spaces = self._splitter.split_text(text)
            spaces = (*inner_spaces[:-1], True)
        found = [] if cases.first_words.isdisjoint(first_pass) else cases.find(first_pass)
        depends_on_neighbours = bool(found) or first_pass[-1] in cases.words_before_spaces
        if not depends_on_neighbours and NormedWord not in map(type, first_pass):
            return first_pass, spaces, first_pass, None
        words, new_spaces, has_new_first_word = cases.rejoin(first_pass, spaces, found)
        norms = tuple((i, word.norm) for i, word in enumerate(words) if type(word) is NormedWord)
        extras = _Extras(norms, depends_on_neighbours, has_new_first_word)
        # spaCy takes only plain strings.
        return tuple(map(str, words)), tuple(new_spaces), first_pass, extras

    def _reaches_across(self, pieces: list[_Piece], i: int) -> bool:
        """Whether spaCy's second pass could match over a space beside this piece, and so change it."""
        piece, pairs = pieces[i], self._cases.pairs
        if not (piece.extras and piece.extras.depends_on_neighbours):
            return False
        if i > 0 and (pieces[i - 1].first_pass[-1], piece.first_pass[0]) in pairs:
            return True
        return i + 1 < len(pieces) and (piece.first_pass[-1], pieces[i + 1].first_pass[0]) in pairs

    def _make_doc(self, pieces: list[_Piece], spaces: list[bool]) -> Doc:
        try:
            return Doc(self._vocab, list(chain.from_iterable(map(_ids_of, pieces))), spaces)
        except KeyError:
            # A word was last seen in a memory zone, and its string has gone with that.
            return Doc(self._vocab, list(chain.from_iterable(map(_words_of, pieces))), spaces)


def _apply_extras(doc: Doc, pieces: list[_Piece], unusual: list[int]) -> None:
    starts = [0, *accumulate(map(len, map(_ids_of, pieces[: unusual[-1]])))]
    for i in unusual:
        extras = pieces[i].extras
        assert extras
        for place, norm in extras.norms:
            doc[starts[i] + place].norm_ = norm
        if i == 0 and extras.has_new_first_word:
            # spaCy puts the special case's token in place of the first one, and with it goes that one's mark.
            doc[0].is_sent_start = None
