"""Take texts from a file, a folder or standard input until there are enough words."""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import InputError
from .folders import files_beneath
from .formats import read_file
from .streams import STANDARD_INPUT, name_of
from .text import Text

# This is enough to time a GPU, and takes a small pipeline well under a minute on a CPU.
DEFAULT_MAX_WORDS = 100_000

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED_SCRIPTS = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED_SCRIPTS}]|[^\s{_UNSPACED_SCRIPTS}]+")
# No prose averages this, so it only bounds the memory that other content can take.
_MAX_CHARACTERS_PER_WORD = 50


@dataclass(frozen=True)
class Reading:
    texts: list[Text]
    is_cut: bool  # whether more was left unread


def read_texts(source: Path, field: str | None = None, max_words: int = DEFAULT_MAX_WORDS) -> Reading:
    """The source's texts, less the blank ones, up to the one that brings their words to `max_words`."""
    texts, n_words = [], 0
    with closing(_read_source(source, field)) as unread:
        for text in unread:
            texts.append(text)
            n_words += _count_words(text.content, at_most=max_words)
            if n_words >= max_words:
                return Reading(texts, is_cut=_has_more(unread))
    if not texts:
        raise InputError(f"{name_of(source)} holds no text.")
    return Reading(texts, is_cut=False)


def _read_source(source: Path, field: str | None) -> Generator[Text, None, None]:
    is_folder = source != STANDARD_INPUT and os.path.isdir(source)
    for path in files_beneath(source) if is_folder else [source]:
        with closing(read_file(path, field, is_in_folder=is_folder)) as texts:
            yield from (text for text in texts if text.content.strip())


def _count_words(content: str, at_most: int) -> int:
    n_words = sum(1 for _ in islice(_WORD.finditer(content), at_most))
    return max(n_words, len(content) // _MAX_CHARACTERS_PER_WORD)


def _has_more(unread: Iterator[Text]) -> bool:
    try:
        return next(unread, None) is not None
    except InputError:
        # There is more, and a fault in what will not be used is no reason to stop the command.
        return True
