"""The kernel for small matrix products."""

from itertools import product

import numpy as np

from ops_plugin.device.products import small_product

from .checks import download, upload

SHAPES = (1, 1, 1), (3, 70, 5), (32, 32, 64), (33, 31, 65), (67, 5, 200)


def check_small_products(ops):
    device, rng = ops._device, np.random.default_rng(0)
    for (m, n, k), trans_a, trans_b in product(SHAPES, (False, True), (False, True)):
        shapes = (m, n), (k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n)
        # Whole numbers, so that every order of adding gives the same. The last column is not in the matrix.
        old, a, b = (rng.integers(-9, 9, (rows, width + 1)).astype("float32") for rows, width in shapes)
        accumulate = trans_a != trans_b
        if not accumulate:
            old[:, :-1] = np.nan
        arrays = [upload(ops, array) for array in (old, a, b)]
        flags = False, trans_a, trans_b
        matrices = [(device.address(x), x.shape[1], flag) for x, flag in zip(arrays, flags, strict=True)]
        assert small_product(device, m, n, k, *matrices, accumulate)
        left, right = (x[:, :-1].T if flag else x[:, :-1] for x, flag in ((a, trans_a), (b, trans_b)))
        old[:, :-1] = left @ right + (old[:, :-1] if accumulate else 0)
        np.testing.assert_array_equal(download(arrays[0]), old)
    assert not small_product(device, 1, 1, 4096, *matrices, False)
    assert not small_product(device, 2**20, 1, 1, *matrices, False)
