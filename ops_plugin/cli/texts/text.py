"""A text with the place that it came from, and the limits on its length."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import InputError

# The most that a line, a row or a JSON record may hold. spaCy takes texts of a million characters,
# and a record of one can be many times that, with its escapes and annotations.
MAX_RECORD_CHARACTERS = 20_000_000


@dataclass(frozen=True)
class Text:
    content: str
    origin: str  # such as "news.txt, line 3", for messages


def check_lengths(texts: Iterable[Text], max_length: int) -> None:
    for text in texts:
        if len(text.content) > max_length:
            raise InputError(
                f"{text.origin}: the text has {len(text.content):,} characters, and the pipeline takes at "
                f"most {max_length:,} (nlp.max_length). Split it into shorter texts."
            )


def check_record_size(n_characters: int, origin: str, kind: str, advice: str) -> None:
    if n_characters > MAX_RECORD_CHARACTERS:
        raise InputError(
            f"{origin}: the {kind} is longer than {MAX_RECORD_CHARACTERS:,} characters. {advice}"
        )
