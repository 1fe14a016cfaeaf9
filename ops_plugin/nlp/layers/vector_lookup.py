"""Finds the pretrained vector of each token. The host's part is done once for all the encoders of a run."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import ref

import numpy
from spacy.vectors import Mode, Vectors

from ...arrays import lengths_of, offsets_of
from ...device.array_types import Array
from ...device.base import Device
from ...device.recorder import NotRecordable, Recorder
from ...fusion.exchange import is_float_matrix
from ...fusion.parameters import resident
from ...ops.ends import take_rows
from ...ops.fused.floret import Hashing, floret_vectors
from ...ops.support.checks import I64
from ...ops.support.packing import upload_together
from ..tokens.columns import Tokens
from ..tokens.doc_vectors import UNKNOWN_ROW, rows_of_keys
from ..tokens.padded_tokens import PaddedTokens

# A recording's room for the distinct words of a batch. Finnish and Korean take about ten bytes a word.
_BYTES_PER_ROW = 16
# Among fewer tokens than this, finding the repeats takes longer than looking them up again.
_FEWEST_TO_SORT = 128

# Takes a range of tokens. It gives their vectors and, unless all are known, a byte that says so of each.
Lookup = Callable[[int, int], tuple[Array, Array | None]]


class _Entries(NamedTuple):
    """For each token its row of the table, or with floret the start and end of its word in `text`."""

    keys: numpy.ndarray
    places: numpy.ndarray
    text: numpy.ndarray


# What a `Lookup` gives, and what loads a batch's entries. That gives False if they do not fit.
_Recorded = tuple[Array, int | None, Callable[[_Entries], bool]]


def lookup_obstacle(device: Device, vectors: Vectors) -> str | None:
    """Why no kernel looks the vectors up."""
    if type(vectors) is not Vectors:
        return f"{type(vectors).__name__} is not spaCy's Vectors"
    return None if is_float_matrix(device, vectors.data) else "their table is not float32 on the device"


def _entries(tokens: Tokens) -> _Entries:
    vectors = tokens.vocab.vectors
    keys, known = tokens.column(vectors.attr), tokens.static_entries
    if isinstance(known, _Entries) and known.keys is keys:
        return known
    is_many = len(keys) >= _FEWEST_TO_SORT
    distinct, repeats = numpy.unique(keys, return_inverse=True) if is_many else (keys, slice(None))
    if vectors.mode == Mode.default:
        places, text = rows_of_keys(vectors, distinct.tolist()), b""
    else:
        texts, before, after = map(vectors.strings.__getitem__, distinct.tolist()), vectors.bow, vectors.eow
        words = [f"{before}{each}{after}".encode() if each else b"" for each in texts]
        offsets = offsets_of(lengths_of(words))
        places, text = numpy.column_stack([offsets[:-1], offsets[1:]]), b"".join(words)
    entries = tokens.static_entries = _Entries(keys, places[repeats], numpy.frombuffer(text, "uint8"))
    return entries


def _hashing(vectors: Vectors) -> Hashing:
    return Hashing(vectors.minn, vectors.maxn, vectors.hash_count, vectors.hash_seed)


def read_rows(device: Device, vectors: Vectors, rows: numpy.ndarray) -> tuple[Array, Array]:
    """What a `Lookup` gives for these rows of the table. As in spaCy, an unknown key reads the last row."""
    table, is_known = vectors.data, device.upload((rows != UNKNOWN_ROW).astype("uint8"))
    if lookup_obstacle(device, vectors) or rows.max() >= len(table):
        return resident(device, table[rows]), is_known
    return take_rows(device, device.dense(table), device.upload(rows % len(table))), is_known


def lookup_for(device: Device, tokens: Tokens) -> Lookup:
    vectors = tokens.vocab.vectors
    table, is_resident = vectors.data, not lookup_obstacle(device, vectors)
    if vectors.mode != Mode.default and not is_resident:
        keys = tokens.column(vectors.attr)
        return lambda start, stop: (resident(device, vectors.get_batch(keys[start:stop].tolist())), None)
    _, places, text = _entries(tokens)
    if vectors.mode == Mode.default:
        return lambda start, stop: read_rows(device, vectors, places[start:stop])
    uploaded, hashing = upload_together(device, text, places), _hashing(vectors)

    def hash_words(start: int, stop: int) -> tuple[Array, None]:
        # This function holds on to the buffer as well as its addresses.
        _, (words, bounds) = uploaded
        bounds += start * places[0].nbytes
        return floret_vectors(device, device.dense(table), hashing, words, bounds, stop - start), None

    return hash_words


def record_lookup(padded: PaddedTokens) -> tuple[Array, int | None]:
    """What a `Lookup` gives, for all the rows of a recording."""
    vocab = padded.vocab
    if lookup_obstacle(padded.recorder, vocab.vectors):
        raise NotRecordable
    vectors = vocab.vectors
    padded.require_unwritten([vectors.attr])
    table, settings = ref(vectors.data), _settings(vectors)
    record = _record_rows if vectors.mode == Mode.default else _record_floret
    V, is_known, load = record(padded.recorder, vectors, padded.n_rows)

    def has_same_table() -> bool:
        now = vocab.vectors
        return type(now) is Vectors and now.data is table() and _settings(now) == settings

    padded.conditions.append(has_same_table)
    padded.loaders.append(lambda given: given.vocab is vocab and has_same_table() and load(_entries(given)))
    return V, is_known


def _settings(vectors: Vectors) -> tuple[object, ...]:
    return vectors.attr, vectors.mode, _hashing(vectors)


def _record_rows(device: Recorder, vectors: Vectors, n_rows: int) -> _Recorded:
    rows, is_known, n_vectors = (
        device.input((n_rows,), I64),
        device.input((n_rows,), "uint8"),
        len(vectors.data),
    )

    def load(entries: _Entries) -> bool:
        found = entries.places
        rows.on_host[: len(found)] = found % n_vectors
        is_known.on_host[: len(found)] = found != UNKNOWN_ROW
        return found.max() < n_vectors

    return take_rows(device, device.dense(vectors.data), rows.address, n_rows), is_known.address, load


def _record_floret(device: Recorder, vectors: Vectors, n_rows: int) -> _Recorded:
    text, bounds = device.input((n_rows * _BYTES_PER_ROW,), "uint8"), device.input((n_rows, 2), I64)

    def load(entries: _Entries) -> bool:
        if len(entries.text) > len(text.on_host):
            return False
        text.on_host[: len(entries.text)] = entries.text
        bounds.on_host[: len(entries.places)] = entries.places
        return True

    table = device.dense(vectors.data)
    return floret_vectors(device, table, _hashing(vectors), text.address, bounds.address, n_rows), None, load
