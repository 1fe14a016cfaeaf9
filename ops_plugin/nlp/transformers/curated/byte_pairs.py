"""Gives many words to a byte-BPE processor in one call, since each call costs as much as a word does."""

from typing import Any

# The processor splits a text at every line break, which is then this piece.
_LINE_BREAK = "Ċ"


def can_go_together(processor: Any, words: list[str]) -> list[bool]:
    """Which of the words have no whitespace. None of that is printable but the space."""
    has_separator = processor.piece_id(_LINE_BREAK) is not None
    return [has_separator and word.isprintable() and " " not in word for word in words]


def encode_together(processor: Any, texts: list[str]) -> list[tuple[int, ...]]:
    """Each text is such a word, perhaps after a space."""
    ids, line_break = processor.encode_as_ids("\n".join([*texts, ""])), processor.piece_id(_LINE_BREAK)
    encoded, start = [], 0
    for _ in texts:
        end = ids.index(line_break, start)
        encoded.append(tuple(ids[start:end]))
        start = end + 1
    return encoded
