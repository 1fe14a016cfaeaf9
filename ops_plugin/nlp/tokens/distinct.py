"""Works out a number once for each distinct input, where the inputs are the rows of some columns."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy

# Takes the places of some inputs, in order, and gives the number for each.
Compute = Callable[[numpy.ndarray], Sequence[int]]

# A memo has 2 ** 18 slots of 16 bytes, so that inputs which recur seldom push each other out.
_SLOT_BITS = 18
_SHIFT = numpy.uint64(64 - _SLOT_BITS)
# Among fewer inputs than this, finding the repeats takes longer than working them out again.
_FEWEST_TO_SORT = 64


@cache
def _multipliers(count: int) -> numpy.ndarray:
    return numpy.random.default_rng(0).integers(0, 2**64, count, "uint64") | numpy.uint64(1)


def hash_inputs(columns: numpy.ndarray) -> numpy.ndarray:
    """A key for each token of (attributes, tokens). Like spaCy's ids, keys are taken never to collide."""
    multipliers = _multipliers(len(columns) + 1)
    # The last term keeps an input of zeros apart from an empty slot.
    return multipliers[1:].dot(columns) + multipliers[0]


def once_each(keys: numpy.ndarray, compute: Compute) -> numpy.ndarray:
    """The number for each key. `compute` gets the first place of each."""
    if len(keys) < _FEWEST_TO_SORT:
        return numpy.array(compute(numpy.arange(len(keys))), "uint64")
    _, firsts, repeats = numpy.unique(keys, return_index=True, return_inverse=True)
    numbers, in_order = numpy.empty(len(keys), "uint64"), numpy.sort(firsts)
    numbers[in_order] = numpy.array(compute(in_order), "uint64")
    return numbers[firsts[repeats]]


class Memo:
    """A direct-mapped cache: each key has one slot, and takes it from whichever key had it before.

    A slot holds the number, and the number XOR the key. A slot that two threads have each written half of
    therefore fits no key, and threads need no lock.
    """

    def __init__(self) -> None:
        self._slots = numpy.zeros((1 << _SLOT_BITS, 2), "uint64")

    def get(self, keys: numpy.ndarray, compute: Compute, *, keeps: bool = True) -> numpy.ndarray:
        slots = (keys >> _SHIFT).view("int64")
        numbers, checks = self._slots.take(slots, axis=0).T
        if len(missed := (numbers ^ checks != keys).nonzero()[0]):
            found = numbers[missed] = once_each(keys[missed], lambda places: compute(missed[places]))
            if keeps:
                self._slots[slots[missed]] = numpy.array([found, found ^ keys[missed]]).T
        return numbers
