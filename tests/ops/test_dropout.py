"""Dropout masks: their generator, their seed and their statistics."""

import numpy as np
import pytest
from thinc.api import fix_random_seed

from .checks import download
from .philox import check_mask, philox


def mask(ops, shape, rate):
    return download(ops.get_dropout_mask(shape, rate))


def test_the_reference_gives_the_published_answers():
    """From the known-answer tests of Random123."""
    assert philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox([2**32 - 1] * 4, [2**32 - 1] * 2) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@pytest.mark.parametrize("shape", [(1,), (3,), (4,), (7, 9), (2, 3, 5), (4095,), (4096,), (4101,)], ids=str)
def test_mask_is_philox(ops, shape):
    check_mask(ops, shape)


def test_fix_random_seed_repeats_the_masks(ops):
    def two_masks(seed):
        fix_random_seed(seed)
        return [mask(ops, (20, 30), 0.5).tobytes() for _ in range(2)]

    first = two_masks(1)
    assert len({*first, *two_masks(2)}) == 4
    assert two_masks(1) == first


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.5, 0.9])
def test_entries_are_dropped_independently_at_the_rate(ops, rate):
    def assert_share(events, chance):
        assert abs(events.mean() - chance) < 5 * np.sqrt(chance * (1 - chance) / events.size)

    np.random.seed(0)
    first, second = (mask(ops, (2**18,), rate) for _ in range(2))
    assert set(np.unique(first)) == {0, np.float32(1 / (1 - rate))}
    dropped = first == 0
    assert_share(dropped, rate)
    assert_share(dropped & (second == 0), rate**2)
    for distance in (1, 2, 4, 1024, 4096):
        pairs = dropped.reshape(-1, 2, distance)
        assert_share(pairs[:, 0] & pairs[:, 1], rate**2)


@pytest.mark.parametrize("rate, value", [(None, 1), (0, 1), (-0.5, 1), (1, 0), (np.float32(1.5), 0)])
def test_rates_at_and_past_the_ends(ops, rate, value):
    for shape in ((5, 7), (0, 3)):
        np.testing.assert_array_equal(mask(ops, shape, rate), np.full(shape, value, "float32"), strict=True)


@pytest.mark.parametrize(
    "shape, rate, error, name",
    [
        ((3,), np.nan, ValueError, "drop"),
        ((3,), "half", TypeError, "drop"),
        ((-1,), 0.5, ValueError, "shape"),
    ],
)
def test_bad_arguments(ops, shape, rate, error, name):
    with pytest.raises(error, match=name):
        ops.get_dropout_mask(shape, rate)
