"""Read a user's texts. docs/input-files.md describes the formats."""

from .reading import DEFAULT_MAX_WORDS, Reading, read_texts
from .text import Text, check_lengths

__all__ = ["DEFAULT_MAX_WORDS", "Reading", "Text", "check_lengths", "read_texts"]
