"""Says where the tokens of a chunk may depend on the chunks around it.

spaCy's tokenizer cuts each chunk by itself. A second pass then looks through the whole text for special cases
that the affixes have cut apart. It ignores whitespace, so it can match across two chunks.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any

from spacy.attrs import ORTH, intify_attrs
from spacy.tokenizer import Tokenizer
from spacy.vocab import Vocab

from ...upstream.spacy_internals import TOKENIZER_SETTINGS

# By a special case's text, the attributes of each of its tokens.
Cases = Mapping[str, Sequence[Mapping[Any, Any]]]


class SpecialCases:
    def __init__(self, tokenizer: Tokenizer, cases: Cases) -> None:
        """`cases` has all that may be in force. One that is deleted from `tokenizer.rules` stays so."""
        # If the second pass meets such a case, it miscounts the tokens, and copies some from elsewhere.
        self.has_unlisted = False
        # The second pass looks for the words that each case would be cut into if it were not special.
        plain = Tokenizer(Vocab(), **{name: getattr(tokenizer, name) for name in TOKENIZER_SETTINGS})
        self._pairs: set[tuple[str, str]] = set()
        # For the word that starts or ends a case, the words that stood there before the second pass.
        self._first_before, self._last_before = (
            defaultdict[str, set[str]](set),
            defaultdict[str, set[str]](set),
        )
        for text, specs in cases.items():
            if specs and (cut := [token.text for token in plain(text)]):
                words = [intify_attrs(spec, None, True)[ORTH] for spec in specs]
                self._pairs.update(pairwise(cut))
                self._first_before[words[0]].add(cut[0])
                self._last_before[words[-1]].add(cut[-1])
                is_searched = len(cut) > 1 or not tokenizer.faster_heuristics
                if text not in tokenizer.rules and is_searched and words != cut:
                    self.has_unlisted |= [token.text for token in tokenizer(text)] == words
        lefts, rights = {left for left, _ in self._pairs}, {right for _, right in self._pairs}
        # A match can only cross from a chunk that ends in a left word to one that starts with a right word.
        self.left_words = lefts | {word for word, before in self._last_before.items() if before & lefts}
        self.right_words = rights | {word for word, before in self._first_before.items() if before & rights}
        self.first_words = set(self._first_before)

    def may_cross(self, left: str, right: str) -> bool:
        """Takes the last word of one chunk and the first word of the next."""
        lefts, rights = [left, *self._last_before.get(left, ())], [right, *self._first_before.get(right, ())]
        return not self._pairs.isdisjoint(product(lefts, rights))

    def may_include(self, word: str) -> bool:
        """Whether a match can hold this word together with another."""
        return word in self.left_words or word in self.right_words
