"""spaCy's character embeddings: a vector for each of a word's outermost bytes, side by side."""

from collections.abc import Sequence
from functools import lru_cache

import numpy
from spacy.attrs import ORTH
from spacy.tokens import Doc

from ...arrays import lengths_of
from ...device.array_types import Array
from ...fusion.batch import Batch, Form, Layout, Lengths
from ...fusion.exchange import Value, gradient_rows
from ...fusion.parameters import gradient, parameter, parameter_shape
from ...fusion.step import Result, Step
from ...ops.ends import take_rows
from ...ops.support.checks import I64
from ...ops.tables import add_rows
from ..tokens.columns import Tokens, as_tokens, has_tokens
from ..tokens.id_table import UNKNOWN, IdTable

BYTE_VALUES = 256
# It fills the slots that a short word leaves empty. UTF-8 never has this byte.
_PADDING = b"\xff"
_SLOTS_PER_TABLE = 8
_MOST_WORDS = 100_000


class Characters(Step):
    """E is (nC, 256, nM): for each of a word's nC slots, a table with a row for each byte."""

    gives = Form.LIST

    def takes(self, X: Value, is_train: bool) -> bool:
        # A subclass of Doc may spell its words in a way of its own.
        if not has_tokens(X) or as_tokens(X).has_doc_subclasses:
            return False
        nC, nM = self.node.get_dim("nC"), self.node.get_dim("nM")
        return parameter_shape(self.device, self.node, "E") == (nC, BYTE_VALUES, nM)

    def run(self, X: Tokens | Sequence[Doc], is_train: bool) -> Result:
        tokens = as_tokens(X)
        device, node, lengths = self.device, self.node, tokens.lengths
        E = parameter(device, node, "E")
        nC, _, nM = E.shape
        owners = numpy.arange(len(X)).repeat(lengths)
        slots = slots_of_tokens(tokens, nC)
        shape, stacked_tables = (len(slots), nC * nM), E.reshape(-1, nM)

        def embed(start: int, stop: int) -> Array:
            rows = device.upload(_table_rows(slots[start:stop]))
            return take_rows(device, stacked_tables, rows).reshape(stop - start, nC * nM)

        def backprop(dY: Value) -> list[object]:
            d_slots, kept = gradient_rows(device, dY, shape).reshape(-1, nM), _last_in_each_doc(slots, owners)
            terms = take_rows(device, d_slots, device.upload(kept))
            dE = gradient(device, node, "E").reshape(-1, nM)
            add_rows(device, dE, terms, device.upload(_table_rows(slots)[kept]))
            return []

        return Batch(device, embed, shape, Layout(Form.LIST, Lengths(device, lengths))), backprop


@lru_cache(maxsize=4)
def known_slots(nC: int) -> list[IdTable]:
    """By a word's id, which means the same word in every vocabulary. Each table has eight of its slots."""
    return [IdTable(_MOST_WORDS) for _ in range(0, nC, _SLOTS_PER_TABLE)]


def slots_of_tokens(batch: Tokens, nC: int) -> numpy.ndarray:
    """What `Doc.to_utf8_array` gives, for a whole batch."""
    ids, tables = batch.column(ORTH), known_slots(nC)
    packed = numpy.stack([table.get(ids) for table in tables], axis=1)
    if len(tokens := numpy.flatnonzero((packed == UNKNOWN).any(axis=1))):
        new_ids, places = numpy.unique(ids[tokens], return_inverse=True)
        words = [_word(batch, id_).encode() for id_ in new_ids.tolist()]
        new = _slots_of_words(words, len(tables) * _SLOTS_PER_TABLE).view(numpy.uint64)
        for table, values in zip(tables, new.T, strict=True):
            table.add(new_ids, values)
        packed[tokens] = new[places]
    return packed.view(numpy.uint8)[:, :nC]


def _word(batch: Tokens, id_: int) -> str:
    return next(vocab for vocab in batch.vocabs if id_ in vocab).strings[id_]  # type: ignore[operator]


def _slots_of_words(words: list[bytes], nC: int) -> numpy.ndarray:
    """Each word's first byte, then its last, its second, its last but one, and so on."""
    text = numpy.frombuffer(b"".join([*words, _PADDING]), numpy.uint8)
    sizes, slot = lengths_of(words)[:, None], numpy.arange(nC)
    stops = sizes.cumsum(axis=0)
    places = numpy.where(slot % 2, stops - 1 - slot // 2, stops - sizes + slot // 2)
    return text[numpy.where(slot < sizes, places, len(text) - 1)]


def _table_rows(slots: numpy.ndarray) -> numpy.ndarray:
    """The row that each slot reads when the tables are stacked, token after token."""
    return (slots + BYTE_VALUES * numpy.arange(slots.shape[1], dtype=I64)).ravel()


def _last_in_each_doc(slots: numpy.ndarray, owners: numpy.ndarray) -> numpy.ndarray:
    """The flat indices of the slots whose gradients count.

    Where several tokens of one doc have the same byte in the same slot, spaCy keeps only the last one's
    gradient. On a GPU it keeps any one, so we follow the CPU.
    """
    nC = slots.shape[1]
    # Equal bytes end up together and in the order of their tokens, so a doc's repeats are neighbours.
    tokens = slots.T.argsort(axis=1, kind="stable")
    values, docs = numpy.take_along_axis(slots.T, tokens, axis=1), owners[tokens]
    is_last = numpy.ones(tokens.shape, bool)
    is_last[:, :-1] = (values[:, 1:] != values[:, :-1]) | (docs[:, 1:] != docs[:, :-1])
    return (tokens * nC + numpy.arange(nC, dtype=I64)[:, None])[is_last]
