"""Turns texts into docs through a cache of pieces. A piece is what lies between two single spaces."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, compress, count, pairwise
from operator import itemgetter, not_
from typing import NamedTuple

from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc

from .affixes import Splitter, Words
from .lexemes import LexemeMaker
from .special_cases import NormedWord, SpecialCases

# A full cache holds about 50 MB, and then starts again.
MOST_PIECES = 150_000
# Longer pieces, such as URLs, seldom come twice.
_LONGEST_CACHED = 48
# A program that has met fewer pieces than this may end before reading the rules has paid off.
_PIECES_WORTH_A_PROOF = 1000
# The most texts that are prepared before they are due, and the most characters in each.
MOST_DRAFTS, _LONGEST_DRAFTED = 1024, 10_000
_split_at_single_spaces = re.compile(r"(?<=\S) (?=\S)").split
# The spaces after the words of a piece that has no whitespace, by the number of words.
_ONLY_LAST_SPACE = [(False,) * (n - 1) + (True,) for n in range(_LONGEST_CACHED + 1)]


class _Extras(NamedTuple):
    """What only the few pieces that have to do with special cases need."""

    norms: tuple[tuple[int, str], ...]  # each with the place of its word
    depends_on_neighbours: bool
    has_new_first_word: bool


# A piece's words as ids, whether a space follows each, the words, the words before cut-up special cases were
# joined again, and its extras. It holds no lexemes, so nothing in it dies with a memory zone. It is a plain
# tuple because the garbage collector stops tracking those. Named ones set off a search of the whole heap.
_Piece = tuple[tuple[int, ...], tuple[bool, ...], Words, Words, _Extras | None]
_ids_of, _spaces_of, _words_of, _first_pass_of, _extras_of = map(itemgetter, range(5))
# A text's pieces, its words' ids, whether a space follows each, and the extras with where each starts.
_Draft = tuple[list[_Piece], list[int], list[bool], list[tuple[int, _Extras]]]


class PieceTokenizer:
    """For one state of a tokenizer's rules."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._vocab, self._cases = tokenizer.vocab, SpecialCases(tokenizer)
        self._lexemes = LexemeMaker(tokenizer.vocab)
        self._has_read_rules, self._drafts = False, dict[str, _Draft | None]()
        cache = self._cache = dict[str, _Piece]()
        self._splitter = Splitter(
            tokenizer, self._cases.words, lambda chunk: (piece := cache.get(chunk)) and _first_pass_of(piece)
        )

    def tokenize(self, text: str) -> Doc | None:
        """None if a special case may reach from one piece into the next, which is left to spaCy."""
        draft = self._drafts.pop(text, None) or self._draft(text)
        if draft is None:
            return None
        pieces, ids, spaces, unusual = draft
        try:
            doc = Doc(self._vocab, ids, spaces)  # type: ignore[arg-type]
        except KeyError:
            # A word was last seen in a memory zone, and its string has gone with that.
            doc = Doc(self._vocab, list(chain.from_iterable(map(_words_of, pieces))), spaces)
        for start, extras in unusual:
            _apply_extras(doc, start, extras)
        return doc

    def prepare(self, texts: Sequence[object]) -> None:
        """Does now all that does not need a doc, for texts that will probably come soon."""
        if len(self._drafts) + len(texts) > MOST_DRAFTS:
            self._drafts.clear()
        # A text that fails does so again when it is due.
        with suppress(Exception):
            for text in texts[:MOST_DRAFTS]:
                if type(text) is str and 0 < len(text) <= _LONGEST_DRAFTED:
                    self._drafts[text] = self._draft(text)

    def _draft(self, text: str) -> _Draft | None:
        parts = text.split()
        pieces = self._look_up(parts if " ".join(parts) == text else _split_at_single_spaces(text))
        ids, spaces, unusual = list[int](), list[bool](), list[tuple[int, _Extras]]()
        for piece_ids, piece_spaces, _, _, extras in pieces:
            if extras:
                unusual.append((len(ids), extras))
            ids += piece_ids
            spaces += piece_spaces
        if any([extras.depends_on_neighbours for _, extras in unusual]) and self._has_crossing_case(pieces):
            return None
        spaces[-1] = len(text) > 1 and text[-1] == " " and not text[-2].isspace()
        return pieces, ids, spaces, unusual

    def _look_up(self, parts: list[str]) -> list[_Piece]:
        cache = self._cache
        pieces: list[_Piece] = list(map(cache.get, parts))  # type: ignore[arg-type]
        if all(pieces):
            return pieces
        new_words: dict[str, int] = {}
        if len(cache) >= MOST_PIECES:
            cache.clear()
        elif len(cache) >= _PIECES_WORTH_A_PROOF and not self._has_read_rules:
            self._has_read_rules = True
            self._splitter.skip_rules_for_letters()
        for i in list(compress(count(), map(not_, pieces))):
            text = parts[i]
            if (piece := cache.get(text)) is None:
                piece = self._analyse(text)
                new_words.update(zip(_words_of(piece), _ids_of(piece), strict=True))
                if len(text) <= _LONGEST_CACHED and len(cache) < MOST_PIECES:
                    cache[text] = piece
            pieces[i] = piece
        self._lexemes.make(new_words)
        return pieces

    def _analyse(self, text: str) -> _Piece:
        cases, add_string = self._cases, self._vocab.strings.add
        # No whitespace is printable but the space.
        if len(text) <= _LONGEST_CACHED and text.isprintable() and " " not in text:
            words = self._splitter.split_chunk(text)
            spaces = _ONLY_LAST_SPACE[len(words)]
        else:
            words, inner_spaces = self._splitter.split_text(text)
            spaces = (*inner_spaces[:-1], True)
        if cases.notable_words.isdisjoint(words) and cases.pairs.isdisjoint(pairwise(words)):
            return tuple(map(add_string, words)), spaces, words, words, None
        return self._with_special_cases(words, spaces)

    def _with_special_cases(self, first_pass: Words, spaces: tuple[bool, ...]) -> _Piece:
        cases = self._cases
        found = cases.find(first_pass)
        depends_on_neighbours = bool(found) or first_pass[-1] in cases.words_before_spaces
        words, new_spaces, has_new_first_word = cases.rejoin(first_pass, spaces, found)
        norms = tuple((i, word.norm) for i, word in enumerate(words) if type(word) is NormedWord)
        extras = _Extras(norms, depends_on_neighbours, has_new_first_word)
        # spaCy takes only plain strings.
        words = tuple(map(str, words))
        ids = tuple(map(self._vocab.strings.add, words))
        return ids, tuple(new_spaces), words, first_pass, extras if any(extras) else None

    def _has_crossing_case(self, pieces: list[_Piece]) -> bool:
        """Whether spaCy's second pass could match over the space beside a piece, and so change that piece."""
        for i in compress(count(), map(_extras_of, pieces)):
            if _extras_of(pieces[i]).depends_on_neighbours:
                around = pairwise(map(_first_pass_of, pieces[max(i - 1, 0) : i + 2]))
                if any((left[-1], right[0]) in self._cases.pairs for left, right in around):
                    return True
        return False


def _apply_extras(doc: Doc, start: int, extras: _Extras) -> None:
    for place, norm in extras.norms:
        doc[start + place].norm_ = norm
    if start == 0 and extras.has_new_first_word:
        # spaCy puts the special case's token in place of the first one, and with it goes that one's mark.
        doc[0].is_sent_start = None
