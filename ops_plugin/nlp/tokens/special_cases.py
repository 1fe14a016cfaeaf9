"""Says where the tokens of a chunk may depend on the chunks around it.

spaCy's tokenizer cuts each chunk by itself. A second pass then looks through the whole text for special cases
that the affixes have cut apart. It ignores whitespace, so it can match across two chunks.
"""

from collections import defaultdict
from itertools import pairwise, product

from spacy.attrs import ORTH, intify_attrs
from spacy.tokenizer import Tokenizer
from spacy.vocab import Vocab

from ...upstream.spacy_internals import TOKENIZER_SETTINGS


class SpecialCases:
    def __init__(self, tokenizer: Tokenizer) -> None:
        # The second pass looks for the words that each case would be cut into if it were not special.
        plain = Tokenizer(Vocab(), **{name: getattr(tokenizer, name) for name in TOKENIZER_SETTINGS})
        self._pairs: set[tuple[str, str]] = set()
        # For the word that starts or ends a case, the words that stood there before the second pass.
        self._first_before, self._last_before = (
            defaultdict[str, set[str]](set),
            defaultdict[str, set[str]](set),
        )
        for text, specs in tokenizer.rules.items():
            if cut := [token.text for token in plain(text)]:
                self._pairs.update(pairwise(cut))
                self._first_before[intify_attrs(specs[0], None, True)[ORTH]].add(cut[0])
                self._last_before[intify_attrs(specs[-1], None, True)[ORTH]].add(cut[-1])
        lefts, rights = {left for left, _ in self._pairs}, {right for _, right in self._pairs}
        # A match can only cross from a chunk that ends in a left word to one that starts with a right word.
        self.left_words = lefts | {word for word, before in self._last_before.items() if before & lefts}
        self.right_words = rights | {word for word, before in self._first_before.items() if before & rights}

    def may_start_with(self, word: str) -> bool:
        return word in self._first_before

    def may_cross(self, left: str, right: str) -> bool:
        """Takes the last word of one chunk and the first word of the next."""
        lefts, rights = [left, *self._last_before.get(left, ())], [right, *self._first_before.get(right, ())]
        return not self._pairs.isdisjoint(product(lefts, rights))

    def may_include(self, word: str) -> bool:
        """Whether a match can hold this word together with another."""
        return word in self.left_words or word in self.right_words
