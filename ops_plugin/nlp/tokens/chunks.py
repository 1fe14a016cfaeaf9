"""A table of the tokens of each distinct chunk."""

from array import array
from collections import defaultdict
from itertools import count, groupby, islice
from typing import NamedTuple, cast

import numpy
from spacy.attrs import NORM, ORTH, SPACY
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ...arrays import offsets_of, ranges
from .distinct import Memo
from .special_cases import SpecialCases
from .splitting import Chunks

# A full table takes about 50 MB.
MOST_TOKENS, _MOST_CHARACTERS = 250_000, 4_000_000
# New chunks go to spaCy as one text, with this between them.
_SEPARATOR = "\n"
# The table has a row for each token of each chunk. A special case can give a token a norm of its own.
_TOKEN = numpy.dtype(
    [
        *[(name, "uint64") for name in ("orth", "norm", "lexeme_norm")],
        *[(name, "bool") for name in ("has_space", "is_space", "is_left_word", "is_right_word")],
        ("may_start_a_case", "bool"),
    ],
    align=True,
)


class _Found(NamedTuple):
    """Where the tokens of a batch of texts are in the table."""

    texts: list[str]
    lengths: numpy.ndarray
    rows: numpy.ndarray  # the distinct ones
    word_of_token: numpy.ndarray
    spaces: numpy.ndarray
    unmarked: list[int]


class Tokenized(NamedTuple):
    """A batch of texts. Each of its tokens points at one of the distinct words."""

    lengths: numpy.ndarray
    word_of_token: numpy.ndarray
    spaces: numpy.ndarray
    # The texts whose first token spaCy does not mark as the start of a sentence.
    unmarked: list[int]
    # It has each distinct token once, in no meaningful order.
    words: Doc
    # For each word, its id, its norm, and whether that is not its lexeme's.
    orths: numpy.ndarray
    norms: numpy.ndarray
    has_own_norm: numpy.ndarray


def _can_join(chunk: str) -> bool:
    """Whitespace could run into the separator, or be mistaken for it."""
    return not (_SEPARATOR in chunk or chunk[0].isspace() or chunk.removesuffix(" ")[-1].isspace())


class ChunkTable:
    """It holds ids and strings but no lexemes, so nothing in it dies with a memory zone.

    It is for one thread and one state of the tokenizer's rules, and is of no use after an exception.
    """

    def __init__(self, tokenizer: Tokenizer, cases: SpecialCases) -> None:
        self._tokenizer, self._cases = tokenizer, cases
        self._vocab: Vocab = tokenizer.vocab
        # Looking up a new chunk gives it the next number.
        self._numbers = defaultdict[str, int](count().__next__)
        # It has most of those numbers by the chunk's key too, which saves making and hashing a string.
        self._recent = Memo()
        # Where each chunk's tokens start, and where the last one's end.
        self._offsets = array("q", [0])
        self._tokens, self._words, self._n_characters = bytearray(), list[str](), 0
        self._marks_start: dict[str, bool] = {}
        self._latest: _Found | None = None

    @property
    def is_full(self) -> bool:
        return len(self._words) > MOST_TOKENS or self._n_characters > _MOST_CHARACTERS

    def tokenize(self, texts: list[str]) -> Tokenized | None:
        """None if a lexeme's norm has changed, since the table cannot tell which tokens follow it."""
        _, lengths, rows, word_of_token, spaces, unmarked = self.find(texts)
        known, self._latest = numpy.frombuffer(self._tokens, _TOKEN)[rows], None
        orths, norms, lexeme_norms = known["orth"], known["norm"], known["lexeme_norm"]
        words = self._doc_of(orths, rows)
        if not numpy.array_equal(words.to_array(NORM), lexeme_norms):
            return None
        return Tokenized(lengths, word_of_token, spaces, unmarked, words, orths, norms, norms != lexeme_norms)

    def find(self, texts: list[str]) -> _Found:
        """The part of `tokenize` that reads no lexeme, and so can be done before the texts are due."""
        if self._latest and self._latest.texts == texts:
            return self._latest
        chunks = Chunks(texts)
        numbers = self._recent.get(chunks.keys(), lambda places: self._look_up(chunks.strings(places)))
        (starts, ends), text_offsets = self._bounds(numbers), chunks.offsets
        if crossed := self._crossed_texts(starts, ends, text_offsets):
            # Each of these texts becomes one chunk.
            counts = numpy.diff(text_offsets)
            numbers[text_offsets[crossed]] = self._look_up([texts[place] for place in crossed])
            counts[crossed] = 1
            starts, ends = self._bounds(numbers[ranges(text_offsets[:-1], counts)])
            text_offsets = offsets_of(counts)
        table = numpy.frombuffer(self._tokens, _TOKEN)
        rows, offsets = ranges(starts, ends - starts), offsets_of(ends - starts)
        # A single space stands between two chunks of one text, unless either is whitespace.
        is_word = ~table["is_space"][starts]
        has_gap = numpy.append(is_word[:-1] & is_word[1:], False)
        has_gap[text_offsets[1:] - 1] = False
        spaces = table["has_space"][rows]
        spaces[offsets[1:][has_gap] - 1] = True
        lengths = numpy.diff(offsets[text_offsets])
        places = numpy.flatnonzero(lengths)
        places = places[table["may_start_a_case"][starts[text_offsets[places]]]]
        firsts = dict(zip(places.tolist(), chunks.strings(chunks.offsets[places]), strict=True))
        firsts.update((place, texts[place]) for place in crossed if place in firsts)
        unmarked = [place for place, first in firsts.items() if not self._starts_marked(first)]
        self._latest = _Found(texts, lengths, *_number_distinct(rows, len(table)), spaces, unmarked)
        return self._latest

    def _look_up(self, chunks: list[str]) -> list[int]:
        numbers = list(map(self._numbers.__getitem__, chunks))
        if n_new := len(self._numbers) + 1 - len(self._offsets):
            self._learn(list(islice(reversed(self._numbers), n_new))[::-1])
        return numbers

    def _bounds(self, numbers: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Where the tokens of these chunks start and end in the table."""
        offsets, places = numpy.frombuffer(self._offsets, numpy.int64), numbers.view("int64")
        return offsets[places], offsets[1:][places]

    def _learn(self, chunks: list[str]) -> None:
        self._n_characters += sum(map(len, chunks))
        may_join, groups = not self._cases.may_include(_SEPARATOR), list[list[str]]()
        for can_join, neighbours in groupby(chunks, _can_join):
            group = list(neighbours)
            groups += [group] if may_join and can_join else [[chunk] for chunk in group]
        answers, lengths = zip(*map(self._ask, groups), strict=True)
        orths, norms, spaces = numpy.concatenate(answers).T
        ends = numpy.concatenate(lengths).cumsum() + len(self._words)
        words = cast(list[str], list(map(self._vocab.strings.__getitem__, orths.tolist())))
        tokens = numpy.empty(len(words), _TOKEN)
        tokens["orth"], tokens["norm"], tokens["has_space"] = orths, norms, spaces
        tokens["lexeme_norm"] = Doc(self._vocab, orths.tolist()).to_array(NORM)
        tokens["is_space"] = list(map(str.isspace, words))
        tokens["is_left_word"] = list(map(self._cases.left_words.__contains__, words))
        tokens["is_right_word"] = list(map(self._cases.right_words.__contains__, words))
        tokens["may_start_a_case"] = list(map(self._cases.first_words.__contains__, words))
        self._tokens += tokens.tobytes()
        self._words += words
        self._offsets.extend(ends.tolist())

    def _ask(self, chunks: list[str]) -> tuple[numpy.ndarray, list[int]]:
        """A row for each of the chunks' tokens, and how many tokens each chunk has."""
        answer = self._tokenizer(_SEPARATOR.join(chunks)).to_array([ORTH, NORM, SPACY])
        if len(chunks) == 1:
            return answer, [len(answer)]
        is_token = answer[:, 0] != self._vocab.strings[_SEPARATOR]
        separators = numpy.flatnonzero(numpy.concatenate([[True], ~is_token, [True]]))
        return answer[is_token], (numpy.diff(separators) - 1).tolist()

    def _crossed_texts(self, starts: numpy.ndarray, ends: numpy.ndarray, offsets: numpy.ndarray) -> list[int]:
        """The places of the texts in which a special case may be matched across two chunks."""
        table, words = numpy.frombuffer(self._tokens, _TOKEN), self._words
        lefts, rights = ends[:-1] - 1, starts[1:]
        suspects = numpy.flatnonzero(table["is_left_word"][lefts] & table["is_right_word"][rights])
        pairs = list(zip(lefts[suspects].tolist(), rights[suspects].tolist(), strict=True))
        crossing = {pair for pair in set(pairs) if self._cases.may_cross(words[pair[0]], words[pair[1]])}
        found = suspects[list(map(crossing.__contains__, pairs))]
        places = offsets.searchsorted(found, "right") - 1
        return numpy.unique(places[found + 1 < offsets[places + 1]]).tolist()

    def _doc_of(self, orths: numpy.ndarray, rows: numpy.ndarray) -> Doc:
        try:
            return Doc(self._vocab, orths.tolist())
        except KeyError:
            # A word was last seen in a memory zone, and its string has gone with that.
            return Doc(self._vocab, list(map(self._words.__getitem__, rows.tolist())))

    def _starts_marked(self, chunk: str) -> bool:
        """If the second pass replaces a text's first token, that token's mark goes with it."""
        is_marked = self._marks_start.get(chunk)
        if is_marked is None:
            is_marked = self._marks_start[chunk] = bool(self._tokenizer(chunk)[0].is_sent_start)
        return is_marked


def _number_distinct(rows: numpy.ndarray, n_rows: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    """What `numpy.unique` gives with `return_inverse`, without sorting."""
    is_used, numbers = numpy.zeros(n_rows, bool), numpy.empty(n_rows, numpy.int64)
    is_used[rows] = True
    distinct = numpy.flatnonzero(is_used)
    numbers[distinct] = numpy.arange(len(distinct))
    return distinct, numbers[rows]
