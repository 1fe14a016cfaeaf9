"""Give Python's JSON parser one value at a time, from a file that may be too large to hold.

ijson would not do: it refuses the NaN that Python writes for a missing value, and its C parser silently turns
half of a surrogate pair into "?".
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NoReturn

from ..errors import InputError
from .decoding import FRAGMENT_CHARACTERS, Fragment
from .text import MAX_RECORD_CHARACTERS, check_record_size

_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"\S")
# The parser blames the start of a token that is cut short, and none but a string is longer than this.
_MAX_TOKEN_CHARACTERS = len(r"\ud83d\ude00")


def describe_json_error(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        nearby = error.doc[error.pos : error.pos + 30].partition("\n")[0]
        return f"{cause}, at {nearby!r}" if nearby else f"{cause}, at the end of the line"
    return "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"


class JsonStream:
    """A window on the file. Each value comes with its origin, which names the line that it starts on."""

    def __init__(self, fragments: Iterable[Fragment], name: str):
        self._fragments = iter(fragments)
        self._name = name
        first = next(self._fragments)
        self._window, self._position, self._line_number = first.content, 0, first.line_number

    def values(self) -> Iterator[tuple[str, object]]:
        """The values of a file that has one after another."""
        while self._peek():
            yield self._take_value()

    def array_items(self) -> Iterator[tuple[str, object]]:
        """The items of a file that is one array."""
        self._take_one_of("[")
        is_open = self._peek() != "]"
        if not is_open:
            self._take_one_of("]")
        while is_open:
            yield self._take_value()
            is_open = self._take_one_of(",]") == ","
        if self._peek():
            self._refuse("more follows the end of the array")

    @property
    def _origin(self) -> str:
        return f"{self._name}, line {self._line_number}"

    def _peek(self) -> str:
        """Moves past any whitespace, and gives the next character, or "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._window, self._position)):
            self._move_to(len(self._window))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def _take_one_of(self, characters: str) -> str:
        character = self._peek_before_end()
        if character not in characters:
            self._refuse(f"Expecting {' or '.join(map(repr, characters))}, at {character!r}")
        self._move_to(self._position + 1)
        return character

    def _take_value(self) -> tuple[str, object]:
        if self._peek_before_end() == "]":
            self._refuse("a comma follows the last item")
        origin = self._origin
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._position)
            except json.JSONDecodeError as error:
                if not (_may_be_cut_short(error) and self._read_more()):
                    self._move_to(error.pos)
                    self._refuse(describe_json_error(error))
            except (ValueError, RecursionError) as error:
                self._refuse(describe_json_error(error))
            else:
                self._move_to(end)
                return origin, value

    def _peek_before_end(self) -> str:
        return self._peek() or self._refuse("the file ends before the array does")

    def _move_to(self, position: int) -> None:
        self._line_number += self._window.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Doubles what is left of the window, so that a long value is parsed only a few times."""
        parts = [self._window[self._position :]]
        size = len(parts[0])
        check_record_size(size, self._origin, "JSON value", "Give an array or JSON Lines of shorter records.")
        wanted = min(2 * size + FRAGMENT_CHARACTERS, MAX_RECORD_CHARACTERS + 1)
        while size < wanted and (fragment := next(self._fragments, None)):
            parts.append(fragment.content)
            size += len(fragment.content)
        if len(parts) == 1:
            return False
        self._window, self._position = "".join(parts), 0
        return True

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self._origin}: not valid JSON ({cause}).") from None


def _may_be_cut_short(error: json.JSONDecodeError) -> bool:
    """Whether the fault may only be that the window ends inside the value."""
    return error.msg.startswith("Unterminated string") or error.pos >= len(error.doc) - _MAX_TOKEN_CHARACTERS
