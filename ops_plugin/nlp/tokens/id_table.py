"""A bounded memory of a number for each of spaCy's ids, which looks up a whole column at once."""

import threading

import numpy

# What `get` gives for an id that the table does not have. It cannot be stored.
UNKNOWN = 0
# An odd number that spreads an id over the highest bits, since those of spaCy's symbols are small.
_SPREAD = numpy.uint64(0x9E3779B97F4A7C15)
_FIRST_BITS = 10


class _Slots:
    """Open addressing. A slot is filled once and its value comes last, so readers need no lock."""

    def __init__(self, n_bits: int) -> None:
        self.n_bits, self.n_filled = n_bits, 0
        self.ids, self.values = numpy.zeros((2, 1 << n_bits), "uint64")

    def home_of(self, ids: numpy.ndarray) -> numpy.ndarray:
        return (ids * _SPREAD >> numpy.uint64(64 - self.n_bits)).view("int64")

    def after(self, slots: numpy.ndarray) -> numpy.ndarray:
        return (slots + 1) & (len(self.ids) - 1)

    def find(self, ids: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Each id's slot and value, or else the empty slot at which the search for it ends."""
        slots = self.home_of(ids)
        values = self.values[slots]
        astray = numpy.flatnonzero((self.ids[slots] != ids) & (values != UNKNOWN))
        while len(astray):
            tried = slots[astray] = self.after(slots[astray])
            found = values[astray] = self.values[tried]
            astray = astray[(self.ids[tried] != ids[astray]) & (found != UNKNOWN)]
        return slots, values

    def add(self, ids: numpy.ndarray, values: numpy.ndarray) -> None:
        while len(ids):
            slots, old = self.find(ids)
            is_new = old == UNKNOWN
            ids, values, slots = ids[is_new], values[is_new], slots[is_new]
            # Of the ids that want the same slot one gets it, and the others look again.
            self.ids[slots] = ids
            has_won = self.ids[slots] == ids
            self.values[slots[has_won]] = values[has_won]
            self.n_filled += int(has_won.sum())
            ids, values = ids[~has_won], values[~has_won]


class IdTable:
    """It starts again once it has `most` ids. Any number of threads can use it."""

    def __init__(self, most: int) -> None:
        self._most, self._slots, self._adding = most, _Slots(_FIRST_BITS), threading.Lock()

    def __len__(self) -> int:
        return self._slots.n_filled

    def get(self, ids: numpy.ndarray) -> numpy.ndarray:
        return self._slots.find(ids)[1]

    def add(self, ids: numpy.ndarray, values: numpy.ndarray) -> None:
        """The ids must be distinct. One that is there already keeps its value."""
        is_storable = values != UNKNOWN
        ids, values = ids[is_storable][: self._most], values[is_storable][: self._most]
        with self._adding:
            slots = self._slots if len(self) + len(ids) <= self._most else _Slots(_FIRST_BITS)
            # Searches stay short while three slots in four are empty.
            n_bits = (4 * (slots.n_filled + len(ids))).bit_length()
            if n_bits > slots.n_bits:
                is_filled, smaller, slots = slots.values != UNKNOWN, slots, _Slots(n_bits)
                slots.add(smaller.ids[is_filled], smaller.values[is_filled])
            slots.add(ids, values)
            self._slots = slots
