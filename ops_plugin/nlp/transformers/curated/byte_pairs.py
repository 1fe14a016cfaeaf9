"""Gives many words to a byte-BPE processor in one call, since each call costs as much as a word does."""

from array import array
from typing import Any

# The processor splits a text at every line break, which is then this piece.
_LINE_BREAK = "Ċ"


def can_go_together(processor: Any, words: list[str]) -> list[bool]:
    """Which of the words have no whitespace. None of that is printable but the space."""
    has_separator = processor.piece_id(_LINE_BREAK) is not None
    return [has_separator and word.isprintable() and " " not in word for word in words]


def encode_together(processor: Any, texts: list[str]) -> list[bytes]:
    """Each text is such a word, perhaps after a space. Its ids come as the bytes of int32."""
    ids = array("i", processor.encode_as_ids("\n".join([*texts, ""])))
    encoded, start, line_break = [], 0, processor.piece_id(_LINE_BREAK)
    for _ in texts:
        end = ids.index(line_break, start)
        encoded.append(ids[start:end].tobytes())
        start = end + 1
    return encoded
