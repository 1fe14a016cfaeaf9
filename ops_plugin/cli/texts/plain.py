"""Read plain text: each line as a text, or the whole file as one."""

from collections.abc import Iterable, Iterator

from .decoding import Fragment, whole_lines
from .text import Text, check_record_size


def read_lines(fragments: Iterable[Fragment], name: str) -> Iterator[Text]:
    for line_number, line in whole_lines(fragments, name):
        yield Text(line.strip(), f"{name}, line {line_number}")


def read_document(fragments: Iterable[Fragment], name: str) -> Iterator[Text]:
    advice = "A plain file in a folder is one text. To read a text from each line, give the file itself."
    parts, size = [], 0
    for fragment in fragments:
        parts.append(fragment.content)
        size += len(fragment.content)
        check_record_size(size, f"{name}, line {fragment.line_number}", "file", advice)
    yield Text("".join(parts).strip(), name)
