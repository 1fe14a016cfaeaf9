"""Splits a chunk of text at its prefixes, suffixes and infixes. A chunk is all whitespace, or has none."""

import re
from collections.abc import Callable, Mapping

from spacy.tokenizer import Tokenizer

from .letters import is_plain, never_matches_letters

Words = tuple[str, ...]
_RUNS = re.compile(r"\s+|\S+").findall


def _nothing_known(chunk: str) -> Words | None:
    return None


class Splitter:
    """`specials` has the words of the chunks that no rule may touch.

    `recall` may know the words of what is left once affixes are off, as "word" is of "word,". Most new chunks
    are of that kind, and it spares them the search for infixes and a second one for affixes.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        specials: Mapping[str, Words],
        recall: Callable[[str], Words | None] = _nothing_known,
    ) -> None:
        self._specials, self._recall = specials, recall
        self._prefix, self._suffix = tokenizer.prefix_search, tokenizer.suffix_search
        self._infixes, self._is_token, self._is_url = (
            tokenizer.infix_finditer,
            tokenizer.token_match,
            tokenizer.url_match,
        )
        self._letters_stay_whole = False

    def skip_rules_for_letters(self) -> None:
        """Does so only if no rule can cut a word of plain letters. Finding that out takes some 10 ms."""
        self._letters_stay_whole = all(
            map(never_matches_letters, (self._prefix, self._suffix, self._infixes))
        )

    def split_text(self, text: str) -> tuple[Words, list[bool]]:
        """The words, and whether a space follows each. One space after a word is no token, but more are."""
        words: list[str] = []
        spaces: list[bool] = []
        for run in _RUNS(text):
            if words and run[0] == " ":
                spaces[-1], run = True, run[1:]
            if run:
                words += self.split_chunk(run)
                spaces += [False] * (len(words) - len(spaces))
        return tuple(words), spaces

    def split_chunk(self, chunk: str) -> Words:
        specials, before, after = self._specials, [], []
        while True:
            if chunk in specials:
                middle: Words | None = specials[chunk]
                break
            if (self._letters_stay_whole and is_plain(chunk)) or (self._is_token and self._is_token(chunk)):
                middle = (chunk,)
                break
            prefix, suffix = self._affixes(chunk)
            if not prefix and not suffix:
                middle = self._split_middle(chunk)
                break
            before.append(prefix)
            after.append(suffix)
            chunk = chunk[len(prefix) : len(chunk) - len(suffix)]
            if (middle := self._recall(chunk) if chunk else ()) is not None:
                break
        assert middle is not None
        return (*filter(None, before), *middle, *filter(None, reversed(after))) if before else middle

    def _affixes(self, chunk: str) -> tuple[str, str]:
        """What comes off each end in one round. If one alone leaves a special case, only that one does."""
        found = self._prefix and self._prefix(chunk)
        prefix = chunk[: found.end() - found.start()] if found else ""
        rest = chunk[len(prefix) :]
        if prefix and rest and rest in self._specials:
            return prefix, ""
        found = self._suffix and self._suffix(rest)
        suffix = chunk[len(chunk) - (found.end() - found.start()) :] if found else ""
        if suffix and suffix != chunk and chunk[: -len(suffix)] in self._specials:
            return "", suffix
        return prefix, suffix

    def _split_middle(self, chunk: str) -> Words:
        if self._infixes is None or (self._is_url and self._is_url(chunk)):
            return (chunk,)
        words, start = list[str](), 0
        for infix in self._infixes(chunk):
            # What would be an infix at the very start is left on the first word.
            if infix.start() > 0:
                words += chunk[start : infix.start()], chunk[infix.start() : infix.end()]
                start = infix.end()
        return tuple(filter(None, [*words, chunk[start:]])) if words else (chunk,)
