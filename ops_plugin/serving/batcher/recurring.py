"""Keeps the words that one memory zone after another has had to make, and no others."""

from contextlib import suppress
from weakref import WeakKeyDictionary

from spacy.language import Language
from spacy.tokenizer import Tokenizer

from .thread_safety import is_thread_safe

# A request that is sent again once or twice must not make its words look common.
N_ZONES = 4
# For each pipeline. These make up nearly all of ordinary text.
MOST_KEPT = 50_000
# Anything longer is more likely a URL or a key.
MOST_CHARACTERS = 30
# The counts start again at this many words, so a word has to recur before that many others have come.
_MOST_COUNTED = 200_000


class RecurringWords:
    def __init__(self) -> None:
        # By a word's hash, so that no rare word's text is held.
        self._n_zones: dict[int, int] = {}
        self._due: list[str] = []
        self._n_kept = 0

    def note(self, word: str) -> None:
        """For a word that the open zone has just had to make, which happens once in each zone."""
        if len(word) > MOST_CHARACTERS or self._n_kept + len(self._due) >= MOST_KEPT:
            return
        if len(self._n_zones) >= _MOST_COUNTED:
            self._n_zones.clear()
        n_zones = self._n_zones.pop(hash(word), 0) + 1
        if n_zones < N_ZONES:
            self._n_zones[hash(word)] = n_zones
        else:
            self._due.append(word)

    def keep(self, nlp: Language) -> None:
        """For between two zones, when what is added to the vocabulary stays."""
        words, self._due = self._due[: MOST_KEPT - self._n_kept], []
        if not words:
            return
        self._n_kept += len(words)
        tokenizer = nlp.tokenizer
        has_cache = isinstance(tokenizer, Tokenizer) and is_thread_safe(tokenizer)
        for word in words:
            # A word that cannot be made has failed its own request, and must not fail the others'.
            with suppress(Exception):
                nlp.vocab[word]
                if has_cache:
                    # spaCy's tokenizer caches nothing in a zone.
                    tokenizer(word)


_BY_PIPELINE: WeakKeyDictionary[Language, RecurringWords] = WeakKeyDictionary()


def recurring_words_of(nlp: Language) -> RecurringWords:
    """The bound holds however many batchers a pipeline has, at once or one after another."""
    return _BY_PIPELINE.setdefault(nlp, RecurringWords())
