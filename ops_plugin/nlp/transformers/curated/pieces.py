"""A batch's piece ids, and their spans. The pipeline's encoder is asked once about each distinct word."""

from collections.abc import Sequence
from copy import copy
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy
from spacy.attrs import ORTH, SPACY
from spacy.tokens import Doc
from spacy.vocab import Vocab
from spacy_curated_transformers.tokenization import (
    bbpe_encoder,
    char_encoder,
    sentencepiece_adapters,
    sentencepiece_encoder,
    wordpiece_encoder,
)
from thinc.api import Model

from ....arrays import lengths_of, offsets_of, ranges
from ....fusion.record import own_forward
from ....ops.support.checks import F32, I32, I64
from ....upstream.thinc_internals import snapshot, structure_of
from ...host_ops import HOST_OPS
from ...tokens.columns import Tokens
from ..encoder.slabs import Spans
from . import byte_pairs

# A full cache holds about 20 MB, and then starts again.
MOST_WORDS = 150_000
# Longer words seldom come twice.
_MOST_CACHED_BYTES = 24 * I32.itemsize
# The cache has each word's ids as the bytes of int32, which are quick to join. No word's have this length.
_UNKNOWN = b"?"
# An odd number that moves a word's id far from every other, for the same word after a space.
_AFTER_SPACE = numpy.uint64(0x9E3779B97F4A7C15)

# What each of these gives for a token depends only on its word. Byte-BPE also takes the space before it.
_BYTE_BPE = bbpe_encoder.byte_bpe_encoder_forward
_ENCODERS = (
    _BYTE_BPE,
    char_encoder.char_encoder_forward,
    sentencepiece_encoder.sentencepiece_encoder_forward,
    wordpiece_encoder.wordpiece_encoder_forward,
)
_ADAPTERS = sentencepiece_adapters.camembert_adapter_forward, sentencepiece_adapters.xlmr_adapter_forward


class Pieces(NamedTuple):
    """The pieces of all tokens, end to end, without the markers that go around each doc."""

    ids: numpy.ndarray
    per_token: numpy.ndarray
    markers: tuple[int, int]


def are_cacheable(layers: Sequence[Model]) -> bool:
    forwards = list(map(own_forward, layers))
    return bool(forwards) and forwards[0] in _ENCODERS and all(each in _ADAPTERS for each in forwards[1:])


class PieceCache:
    """For one vocabulary and one state of the encoder. It holds only numbers, which outlast memory zones."""

    def __init__(self, layers: Sequence[Model], vocab: Vocab) -> None:
        self._layers, self._vocab = layers, vocab
        self._settings = [snapshot(structure_of(layer)) for layer in layers]
        self._known: dict[int, bytes] = {}
        first, last = numpy.frombuffer(b"".join(self._ask(Doc(vocab))), I32).tolist()
        self._markers = first, last

    def fits(self, vocab: Vocab) -> bool:
        return vocab is self._vocab and list(map(structure_of, self._layers)) == self._settings

    def _ask(self, doc: Doc) -> list[bytes]:
        """The pieces of the first marker, each token, and the last marker."""
        encoded: Any = [doc]
        for layer in self._layers:
            on_host = copy(layer)
            on_host.ops = HOST_OPS
            encoded = own_forward(layer)(on_host, encoded, False)[0]
        ids, offsets = encoded[0].dataXd.astype(I32), offsets_of(encoded[0].lengths).tolist()
        return [ids[start:end].tobytes() for start, end in zip(offsets, offsets[1:], strict=False)]

    def encode(self, tokens: Tokens) -> Pieces:
        words, spaces = tokens.columns([ORTH, SPACY])
        follows_space = numpy.zeros(len(words) + 1, "uint64")
        if own_forward(self._layers[0]) is _BYTE_BPE:
            follows_space[1:] = spaces
            follows_space[tokens.bounds] = 0
        keys = words + _AFTER_SPACE * follows_space[:-1]
        found = list(map(self._known.get, keys.tolist(), repeat(_UNKNOWN)))
        sizes = lengths_of(found)
        if missed := (sizes == len(_UNKNOWN)).nonzero()[0].tolist():
            missed_keys = keys[missed].tolist()
            places = dict(zip(missed_keys, missed, strict=True))
            asked = list(places.values())
            new = dict(zip(places, self._encode_words(words[asked], follows_space[asked]), strict=True))
            self._remember(new)
            for place, key in zip(missed, missed_keys, strict=True):
                found[place] = new[key]
            sizes = lengths_of(found)
        return Pieces(numpy.frombuffer(b"".join(found), I32), sizes // I32.itemsize, self._markers)

    def _encode_words(self, words: numpy.ndarray, follows_space: numpy.ndarray) -> list[bytes]:
        strings: list[Any] = list(map(self._vocab.strings.__getitem__, words.tolist()))
        spaces = follows_space.astype(bool).tolist()
        if len(self._layers) > 1 or own_forward(self._layers[0]) is not _BYTE_BPE:
            return self._ask_about(strings, spaces)
        processor = self._layers[0].attrs["byte_bpe_processor"]
        are_plain = byte_pairs.can_go_together(processor, strings)
        texts = [" " + word if space else word for word, space in zip(strings, spaces, strict=True)]
        plain = iter(byte_pairs.encode_together(processor, list(compress(texts, are_plain))))
        are_odd = [not is_plain for is_plain in are_plain]
        odd = iter(self._ask_about(list(compress(strings, are_odd)), list(compress(spaces, are_odd))))
        return [next(plain if is_plain else odd) for is_plain in are_plain]

    def _ask_about(self, words: list[str], follows_space: list[bool]) -> list[bytes]:
        """The first word comes twice, since only a token before it can give it a space."""
        return self._ask(Doc(self._vocab, [words[0], *words], [*follows_space, False]))[2:-1] if words else []

    def _remember(self, new: dict[int, bytes]) -> None:
        if len(self._known) + len(new) > MOST_WORDS:
            self._known.clear()
        if len(new) <= MOST_WORDS:
            self._known.update({key: ids for key, ids in new.items() if len(ids) <= _MOST_CACHED_BYTES})


def strided_spans(pieces: Pieces, pieces_per_doc: numpy.ndarray, window: int, stride: int) -> Spans:
    """The output has a row for each piece but the markers. One that is in two spans gets half from each."""
    n_rows, sizes = len(pieces.ids), pieces_per_doc + 2
    offsets = offsets_of(sizes)
    firsts, ends = offsets[:-1], offsets[1:]
    is_inner = numpy.ones(offsets[-1], bool)
    is_inner[firsts] = is_inner[ends - 1] = False
    ids, targets = numpy.empty(len(is_inner), I64), numpy.full(len(is_inner), n_rows)
    ids[firsts], ids[ends - 1] = pieces.markers
    ids[is_inner], targets[is_inner] = pieces.ids, numpy.arange(n_rows)

    # A span starts at every stride, even where the one before has reached the doc's end.
    n_spans = -(-sizes // stride)
    starts = firsts.repeat(n_spans) + stride * ranges(numpy.zeros_like(n_spans), n_spans)
    lengths = numpy.minimum(ends.repeat(n_spans) - starts, window)
    members = ranges(starts, lengths)
    shares = (1 / numpy.bincount(members)[members]).astype(F32)
    return Spans(lengths, ids[members], None, targets[members], shares, n_rows)
