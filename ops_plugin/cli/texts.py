"""Takes as many of the user's texts as `compare` needs."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from ..corpus.errors import InputError
from ..corpus.files import Text, name_of
from ..corpus.reading import Source, read_source

# This is enough to time a GPU, and takes a small pipeline well under a minute on a CPU.
DEFAULT_MAX_WORDS = 100_000

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED_SCRIPTS = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED_SCRIPTS}]|[^\s{_UNSPACED_SCRIPTS}]+")
# No prose averages this, so it only bounds the memory that other content can take.
_MAX_CHARACTERS_PER_WORD = 50


class Reading(NamedTuple):
    texts: list[Text]
    is_cut: bool  # whether more was left unread


def read_texts(source: Source, max_words: int = DEFAULT_MAX_WORDS) -> Reading:
    """The source's texts, up to the one that brings their words to `max_words`."""
    texts, n_words = [], 0
    with closing(read_source(source)) as unread:
        for text in unread:
            texts.append(text)
            n_found = sum(1 for _ in islice(_WORD.finditer(text.content), max_words))
            n_words += max(n_found, len(text.content) // _MAX_CHARACTERS_PER_WORD)
            if n_words >= max_words:
                return Reading(texts, is_cut=_has_more(unread))
    if not texts:
        raise InputError(f"{name_of(source.path)} holds no text.")
    return Reading(texts, is_cut=False)


def _has_more(unread: Iterator[Text]) -> bool:
    try:
        return next(unread, None) is not None
    except InputError:
        # There is more, and a fault in what will not be used is no reason to stop the command.
        return True


def check_lengths(texts: Iterable[Text], max_length: int) -> None:
    for text in texts:
        if len(text.content) > max_length:
            raise InputError(
                f"{text.origin}: the text has {len(text.content):,} characters, and the pipeline takes at "
                f"most {max_length:,} (nlp.max_length). Split it into shorter texts."
            )
