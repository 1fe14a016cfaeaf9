"""Philox4x32-10 in Python's integers, and the dropout mask that follows from it."""

import math

import numpy as np

from .checks import download

WORD = 2**32


def philox(counter, key):
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        (a_high, a_low), (c_high, c_low) = divmod(a * 0xD2511F53, WORD), divmod(c * 0xCD9E8D57, WORD)
        a, b, c, d = c_high ^ b ^ low, c_low, a_high ^ d ^ high, a_low
        low, high = (low + 0x9E3779B9) % WORD, (high + 0xBB67AE85) % WORD
    return [a, b, c, d]


def check_mask(ops, shape=(7, 9), rate=0.375):
    """The key is the next 53 bits of NumPy's global generator, and each count gives four entries."""
    high, low = divmod(int(np.random.RandomState(5).random_sample() * 2**53), WORD)
    size = math.prod(shape)
    draws = [word for count in range(size // 4 + 1) for word in philox([count, 0, 0, 0], [low, high])]
    expected = (np.reshape(draws[:size], shape) >= rate * WORD) / (1 - rate)
    np.random.seed(5)
    mask = download(ops.get_dropout_mask(shape, rate))
    np.testing.assert_array_equal(mask, expected.astype("float32"), strict=True)
