"""Views go into the kernels and into cuBLAS as they lie, and widths share their kernels."""

import itertools

import numpy as np
import pytest

from .cases import BY_NAME
from .checks import Call, check, check_inplace, download, upload
from .layouts import LAYOUTS
from .off_table import gemm
from .test_launches import counts_of


@pytest.mark.parametrize("name", ["gelu", "backprop_gelu", "adam", "hash"])
def test_a_view_takes_one_launch(emulator_ops, name):
    case = BY_NAME[name]
    for layout in LAYOUTS:
        assert counts_of(emulator_ops, case, case.args(), layout=layout)["launches"] == 1, layout
        if case.inplace:
            args = {**case.args(), "inplace": True}
            assert counts_of(emulator_ops, case, args, layout=layout)["launches"] == 1, layout


def test_gather_add_does_not_copy_its_table(emulator_ops):
    case = BY_NAME["gather_add"]
    for layout in LAYOUTS:
        assert counts_of(emulator_ops, case, case.args(), layout={"table": layout})["launches"] == 1, layout


@pytest.mark.parametrize("name", ["gelu", "backprop_gelu"])
def test_views_of_several_blocks_and_axes(ops, name):
    case = BY_NAME[name]
    for layout, shape in itertools.product(LAYOUTS, [(3, 5, 281), (1, 70, 1, 33), (2100,), (1, 1, 1)]):
        check(ops, case, case.args(size={"shape": shape}), layout)
        check_inplace(ops, case, case.args(size={"shape": shape}), layout)


def test_a_broadcast_scalar_takes_one_launch(emulator_ops):
    X = emulator_ops.xp.broadcast_to(upload(emulator_ops, np.array([2], "float32")), (3, 4, 5))
    before = emulator_ops._device.counts["launches"]
    Y = emulator_ops.relu(X)
    assert emulator_ops._device.counts["launches"] - before == 1
    np.testing.assert_array_equal(download(Y), np.full((3, 4, 5), 2))


def test_inplace_on_views_that_overlap(ops):
    values = np.random.default_rng(0).normal(size=(41, 70)).astype("float32")
    shared = upload(ops, values)
    ops.backprop_relu(shared[1:, ::2], shared[:-1, ::2], inplace=True)
    values[1:, ::2] *= values[:-1, ::2] > 0
    np.testing.assert_array_equal(download(shared), values)


@pytest.mark.parametrize("dtype", gemm.dtypes)
def test_a_product_neither_casts_nor_copies(emulator_ops, dtype):
    for layout in ("contiguous", "fortran", "every_other_row", "unaligned"):
        args = gemm.args(dtype, dict(m=8, k=16, n=24))
        assert counts_of(emulator_ops, gemm, args, layout=layout)["launches"] == 1, layout


@pytest.mark.parametrize("dtype", gemm.dtypes)
def test_products_of_thin_views(ops, dtype):
    for layout, (m, k, n) in itertools.product(LAYOUTS, itertools.product((1, 8), repeat=3)):
        check(ops, gemm, gemm.args(dtype, dict(m=m, k=k, n=n, trans2=m == n)), layout)


def test_a_product_of_a_broadcast_view(ops):
    row, y = np.arange(4, dtype="float32"), np.ones((4, 2), "float32")
    product = ops.gemm(ops.xp.broadcast_to(upload(ops, row), (3, 4)), upload(ops, y))
    np.testing.assert_array_equal(download(product), np.full((3, 2), 6))


def test_a_float16_product_keeps_its_digits_for_a_wider_out(ops):
    x, out = upload(ops, np.full((1, 3), 301, "float16")), upload(ops, np.zeros((1, 1), "float32"))
    assert download(ops.gemm(x, x, out=out, trans2=True)) == 3 * 301**2


@pytest.mark.parametrize(
    ("name", "size", "most"),
    [
        ("gelu", lambda width: {"shape": (3, width)}, 1),
        ("prelu", lambda width: {"shape": (3, width)}, 2),
        ("triu", lambda width: {"shape": (3, width)}, 2),
        ("trace", lambda width: {"shape": (1, width, width)}, 3),
        ("gather_add", lambda width: {"rows": 3, "width": width, "count": 2, "keys": 4}, 2),
        ("scatter_add", lambda width: {"rows": 3, "row": (width,), "ids": (2,)}, 2),
    ],
)
def test_widths_share_a_few_kernels(emulator_ops, monkeypatch, name, size, most):
    monkeypatch.setattr(emulator_ops._device, "launched", set())
    for width in range(1, 513, 7):
        Call(emulator_ops, BY_NAME[name], BY_NAME[name].args(size=size(width))).start()
    assert 0 < len(emulator_ops._device.launched) <= most
