"""Cuts a batch of texts into chunks, and gives each a key, without making a string of any.

A chunk is a run of whitespace or of other characters. A single space between two chunks is left out, and any
other space that spaCy gives to a token stays with that token's chunk.
"""

import secrets

import numpy

from ...arrays import lengths_of, offsets_of

# UTF-8 never has this byte. It stands around each text, and fills up a chunk's last eight bytes.
_BORDER = 0xFF
_WIDE_SPACES = [each for each in map(chr, range(0x80, 0x3001)) if each.isspace()]
# NumPy hashes a chunk of up to this many bytes, eight at a time. Python hashes the few longer ones.
_MOST_BYTES = 24
_FILLERS = numpy.array([2**64 - 256**n_bytes for n_bytes in range(9)], "uint64")
# Without a secret, a text could be written to have the key of another's chunk.
_SECRET = numpy.uint64(secrets.randbits(64))
_ODD, _HALF = numpy.uint64(0x9E3779B97F4A7C15), numpy.uint64(32)


def _mixed(keys: numpy.ndarray) -> numpy.ndarray:
    """Each bit of a key changes about half of them all, and no two keys become the same."""
    for _ in range(2):
        keys = (keys ^ keys >> _HALF) * _ODD
    return keys


class Chunks:
    def __init__(self, texts: list[str]) -> None:
        encoded, border = list(map(str.encode, texts)), bytes([_BORDER])
        self._bytes = border.join([b"", *encoded, border * 8])
        is_word, is_gap = _classify(self._bytes, "".join(texts))
        is_edge = (is_word[1:] != is_word[:-1]) | (is_gap[1:] != is_gap[:-1])
        self._starts = numpy.flatnonzero(is_edge & ~is_gap[1:]) + 1
        self._ends = numpy.flatnonzero(is_edge & ~is_gap[:-1]) + 1
        # Where each text's chunks start, and where the last one's end.
        self.offsets = self._starts.searchsorted(offsets_of(lengths_of(encoded) + 1))

    def strings(self, places: numpy.ndarray) -> list[str]:
        return list(map(bytes.decode, self._slices(places)))

    def _slices(self, places: numpy.ndarray) -> list[bytes]:
        bounds = map(slice, self._starts[places].tolist(), self._ends[places].tolist())
        return list(map(self._bytes.__getitem__, bounds))

    def keys(self) -> numpy.ndarray:
        """They are taken never to collide, like the keys of the cache in spaCy's tokenizer."""
        starts, lengths = self._starts, self._ends - self._starts
        # The eight bytes from each place on.
        windows = numpy.ndarray(len(self._bytes) - 7, "<u8", self._bytes, strides=(1,))
        keys = _mixed((windows[starts] | _FILLERS.take(lengths, mode="clip")) ^ _SECRET)
        longer = numpy.flatnonzero(lengths > 8)
        for done in range(8, _MOST_BYTES, 8):
            left = lengths[longer] - done
            more = windows[starts[longer] + done] | _FILLERS.take(left, mode="clip")
            keys[longer] = _mixed(keys[longer] ^ more)
            longer = longer[left > 8]
        keys.view("int64")[longer] = list(map(hash, self._slices(longer)))
        return keys


def _classify(encoded: bytes, text: str) -> tuple[numpy.ndarray, numpy.ndarray]:
    """For each byte, whether it is in a chunk that is not whitespace, and whether it is in no chunk."""
    for space in filter(text.__contains__, _WIDE_SPACES):
        encoded = encoded.replace(space.encode(), b"\t" * len(space.encode()))
    data = numpy.frombuffer(encoded, "uint8")
    # ASCII's whitespace is 9 to 13 and 28 to 32. The differences wrap around below zero.
    is_space, is_gap = (data - 9 <= 4) | (data - 28 <= 4), data == _BORDER
    is_word = ~(is_space | is_gap)
    follows_word = is_word[:-2] & (data[1:-1] == ord(" "))
    is_gap[1:-1] |= follows_word & is_word[2:]
    is_word[1:-1] |= follows_word & ~is_gap[1:-1]
    return is_word, is_gap
