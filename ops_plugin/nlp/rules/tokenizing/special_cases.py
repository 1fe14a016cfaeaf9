"""A tokenizer's special cases, and the second pass that finds those which the affixes have cut apart."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from spacy.attrs import NORM, ORTH, intify_attrs
from spacy.tokenizer import Tokenizer

from .affixes import Splitter, Words


class NormedWord(str):
    """A word of a special case, with the norm that the case gives it."""

    __slots__ = ("norm",)
    norm: str


class Rejoined(NamedTuple):
    words: Words
    spaces: list[bool]
    has_new_first_word: bool


class SpecialCases:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.words = {
            text: tuple(_word(tokenizer, spec) for spec in specs) for text, specs in tokenizer.rules.items()
        }
        # The second pass looks for the words that each case would be cut into if it were not special.
        plain, self._cut_by_first_word = Splitter(tokenizer, {}), dict[str, set[Words]]()
        for text in self.words:
            if _is_looked_for(tokenizer, text) and (cut := plain.split_text(text)[0]):
                self._cut_by_first_word.setdefault(cut[0], set()).add(cut)
        # Where two neighbours are such a pair, a case may be found across the space between them.
        self.pairs = {
            pair for cuts in self._cut_by_first_word.values() for cut in cuts for pair in pairwise(cut)
        }
        before_spaces = [part for text in self.words for part in text.split(" ")[:-1]]
        self.words_before_spaces = {part[i:] for part in before_spaces for i in range(len(part))}
        # A piece that has none of these words and none of the pairs has nothing to do with any case.
        self.notable_words = {
            *self.words_before_spaces,
            *(word for word, cuts in self._cut_by_first_word.items() if (word,) in cuts),
            *(word for words in self.words.values() for word in words if type(word) is NormedWord),
        }

    def find(self, words: Words) -> list[tuple[int, int]]:
        """Where each cut-up case starts and ends among the words."""
        return [
            (start, start + len(cut))
            for start, word in enumerate(words)
            for cut in self._cut_by_first_word.get(word, ())
            if words[start : start + len(cut)] == cut
        ]

    def rejoin(self, words: Words, spaces: Sequence[bool], found: list[tuple[int, int]]) -> Rejoined:
        """Puts in each case's own words, where it is spelled as the case is."""
        new_words, new_spaces, has_new_first_word = list(words), list(spaces), False
        for start, end in sorted(_without_overlaps(found), reverse=True):
            text = "".join(words[i] + " " * (spaces[i] and i + 1 < end) for i in range(start, end))
            if special := self.words.get(text):
                new_words[start:end] = special
                new_spaces[start:end] = [False] * (len(special) - 1) + [spaces[end - 1]]
                has_new_first_word = start == 0
        return Rejoined(tuple(new_words), new_spaces, has_new_first_word)


def _word(tokenizer: Tokenizer, spec: dict[object, object]) -> str:
    strings = tokenizer.vocab.strings
    attributes = intify_attrs(spec, strings, True)
    if not attributes.get(NORM):
        return strings[attributes[ORTH]]
    word = NormedWord(strings[attributes[ORTH]])
    word.norm = strings[attributes[NORM]]
    return word


def _is_looked_for(tokenizer: Tokenizer, text: str) -> bool:
    """With its `faster_heuristics`, spaCy leaves out the cases that have neither an affix nor a space."""
    if not tokenizer.faster_heuristics or " " in text:
        return True
    return bool(tokenizer.find_suffix(text) or tokenizer.find_infix(text) or tokenizer.find_prefix(text))


def _without_overlaps(found: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Longer ones go first, then earlier ones. As in spaCy, one that loses still blocks later ones."""
    kept, covered = [], set[int]()
    for start, end in sorted(found, key=lambda span: (span[0] - span[1], span[0])):
        if start not in covered and end - 1 not in covered:
            kept.append((start, end))
        covered.update(range(start, end))
    return kept
