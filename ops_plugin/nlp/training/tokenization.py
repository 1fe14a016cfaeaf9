"""Remembers how a text was tokenized, so that its doc can be made again without the text."""

import weakref
from typing import NamedTuple

from spacy.attrs import NORM, ORTH, SPACY
from spacy.language import Language
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..tokens.tokenizer import batch_tokenizer_of


class Rules(NamedTuple):
    """All that decides what `nlp.make_doc` makes of a text."""

    tokenizer_state: weakref.ref[object]
    longest_text: int


def rules_of(nlp: Language) -> Rules | None:
    """None for a custom tokenizer, which may split the same text differently each time."""
    state = batch_tokenizer_of(nlp)
    if state is None or getattr(nlp.tokenizer, "vocab", None) is not nlp.vocab:
        return None
    return Rules(weakref.ref(state), nlp.max_length)


class Tokenization:
    """Besides words and spaces, spaCy's tokenizer sets only norms and the first token's sentence start."""

    __slots__ = "_first_start", "_lexeme_norms", "_own_norms", "_spaces", "_words", "rules"

    def __init__(self, doc: Doc, rules: Rules) -> None:
        self.rules = rules
        words, spaces, norms = doc.to_array([ORTH, SPACY, NORM]).T
        self._words, self._spaces = words.copy(), spaces.astype(bool)
        lexeme_norms = Doc(doc.vocab, words.tolist()).to_array(NORM)
        self._lexeme_norms = hash(lexeme_norms.tobytes())
        places = (norms != lexeme_norms).nonzero()[0]
        self._own_norms = places, norms[places]
        self._first_start = doc[0].is_sent_start

    def fill(self, doc: Doc, vocab: Vocab) -> bool:
        """Initializes a doc that has only been allocated. Gives False if the text must be tokenized again."""
        Doc.__init__(doc, vocab, self._words.tolist(), self._spaces.tolist())
        # A special case's norm that equalled its lexeme's was not noted, so no lexeme may have changed.
        if hash(doc.to_array(NORM).tobytes()) != self._lexeme_norms:
            return False
        places, norms = self._own_norms
        for place, norm in zip(places.tolist(), norms.tolist(), strict=True):
            doc[place].norm_ = vocab.strings[norm]
        if not self._first_start:
            doc[0].is_sent_start = self._first_start
        return True
