"""Hashes of integer keys."""

import numpy

from ..device.array_types import Array, Integers
from .support.checks import integers, integers_in_any_layout, whole_number
from .support.grid import flat_launch
from .support.mixin import KernelMethods


class HashMethods(KernelMethods):
    def hash(self, ids: Integers, seed: int) -> Array:
        device = self._device
        ids, seed = integers_in_any_layout(device, "ids", ids, 1), whole_number("seed", seed, 0)
        if seed >= 2**32:
            raise ValueError(f"seed must fit in 32 bits, got {seed}")
        keys = device.empty((len(ids), 4), numpy.uint32)
        if (device.address(ids) | ids.strides[0]) % ids.itemsize:
            ids = device.dense(ids)
        n, view = len(ids), (device.address(ids), ids.strides[0])
        device.launch(("hash", "hash", ids.dtype), *flat_launch(n), keys, *view, n, seed)
        return keys

    def ngrams(self, n: int, keys: Integers) -> Array:
        device = self._device
        keys, n = integers(device, "keys", keys, 1), whole_number("n", n)
        hashes = device.empty(max(0, len(keys) - n + 1) if n > 0 else 0, numpy.uint64)
        device.launch(("hash", "ngrams", keys.dtype), *flat_launch(len(hashes)), hashes, keys, len(hashes), n)
        return hashes
