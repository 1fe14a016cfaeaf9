"""The ops of off_table.py, and the arguments of other ops that a row of the table cannot express."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

from .case import FLOATS
from .cases import BY_NAME
from .checks import Call, assert_results, check, check_peer, check_refused, download, upload
from .layouts import FILLER, LAYOUTS, embed
from .off_table import CASES, check_update_averages, gemm, permutation

each_case = pytest.mark.parametrize("case", CASES, ids=str)


@each_case
def test_sizes_and_dtypes(ops, case):
    for dtype, size in itertools.product(case.dtypes, (*case.sizes, *case.sweep, *case.empty)):
        check(ops, case, case.args(dtype, size))


@each_case
def test_layouts(ops, case):
    for layout, size in itertools.product(LAYOUTS, case.sizes):
        check(ops, case, case.args(size=size), layout)


def test_permutation_on_the_host_and_in_other_dtypes(ops):
    args = permutation.args()
    check(ops, permutation, args, host=["p"])
    for dtype in ("int8", "int32", "uint64"):
        check(ops, permutation, {"p": args["p"].astype(dtype)})


def test_gemm_agrees_with_numpy_ops(ops):
    for size in gemm.sizes:
        check_peer(ops, replace(gemm, sizes=[size]), "NumpyOps")


@pytest.mark.parametrize(
    "case, bad", [pytest.param(case, bad, id=f"{case}-{bad.label}") for case in CASES for bad in case.bad]
)
def test_errors(ops, case, bad):
    message = check_refused(ops, case, bad)
    assert all(re.search(pattern, message) for pattern in bad.mentions)


@each_case
def test_waits_only_for_indices_on_the_device(emulator_ops, case):
    for host, allowed in (((), len(case.indices)), (case.indices, 0)):
        call = Call(emulator_ops, case, case.args(), host=host)
        before = emulator_ops._device.counts["waits"]
        call.start()
        assert emulator_ops._device.counts["waits"] - before <= allowed


def test_host_data_that_is_no_permutation(ops):
    for bad in permutation.bad:
        with pytest.raises(ValueError, match="not a permutation"):
            ops.invert_permutation(bad.change(permutation.args())["p"].tolist())


@pytest.mark.parametrize("case", [gemm, BY_NAME["position_encode"]], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_out_is_written_through_the_view_and_nowhere_else(ops, case, layout):
    for dtype in FLOATS:
        args = case.args(dtype)
        before, view = embed(np.full(case.expected(args)[0].shape, np.nan, dtype), layout)
        buffer = upload(ops, before)
        call = Call(ops, case, args)
        call.args["out"] = view(buffer)
        assert call.start()[0] is call.args["out"]
        after = download(buffer)
        assert_results(case, args, [view(after)], np.dtype(dtype))
        view(after)[...] = FILLER
        assert (after == FILLER).all()


@pytest.mark.parametrize("name", ["x", "y"])
def test_gemm_into_one_of_its_factors(ops, name):
    args = gemm.args(size=dict(m=8, k=8, n=8))
    call = Call(ops, gemm, args)
    call.args["out"] = call.args[name]
    assert_results(gemm, args, [download(call.start()[0])])


def test_gemm_without_terms_clears_out(ops):
    x, y, out = (upload(ops, np.ones(shape, "float32")) for shape in ((2, 0), (0, 4), (2, 4)))
    ops.gemm(x, y, out=out)
    assert not download(out).any()


def test_trace_of_one_matrix(ops):
    total = ops.trace(upload(ops, np.arange(6, dtype="float32").reshape(2, 3)))
    assert total.shape == ()
    assert download(total) == 4
    np.testing.assert_array_equal(download(ops.backprop_trace(total, (2, 3))), 4 * np.eye(2, 3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_update_averages(ops, dtype):
    for layout in LAYOUTS:
        check_update_averages(ops, dtype, layout)
    for t, max_decay in ((0, 0.9999), (10**6, 0.9999), (np.int64(100), 0.5)):
        check_update_averages(ops, dtype, t=t, max_decay=max_decay)
    for size in (0, 1, 4099):
        check_update_averages(ops, dtype, shape=(size,))


def test_update_averages_refuses_other_shapes(ops):
    ema = upload(ops, np.ones(4, "float32"))
    with pytest.raises(ValueError, match="weights"):
        ops.update_averages(ema, upload(ops, np.zeros(5, "float32")), 1)
    assert (download(ema) == 1).all()
