"""Ops that break an assumption of the generic tests, with the checks that they get in their place."""

import numpy as np
from thinc.api import NumpyOps

from .case import FLOATS, Bad, Case, sum_of_magnitudes, with_entry
from .cases.common import WIDTHS, float_indices, wrong_dtype, wrong_rank
from .checks import assert_close, download, upload
from .layouts import embed


def not_a_permutation(label, value):
    return Bad(label, lambda args: {"p": with_entry(args["p"], -1, value(args["p"]))}, ValueError, ["p"])


# Its result has the dtype of its indices.
permutation = Case(
    "invert_permutation",
    lambda rng, n: {"p": rng.permutation(n)},
    lambda p: np.argsort(p).astype(p.dtype),
    sizes=[{"n": 37}, {"n": 600}],
    sweep=[{"n": n} for n in WIDTHS],
    empty=[{"n": 0}],
    bad=[
        float_indices("p"),
        not_a_permutation("repeats_the_first", lambda p: p[0]),
        not_a_permutation("repeats_another", lambda p: p[5]),
        not_a_permutation("too_large", len),
        not_a_permutation("negative", lambda p: p[-1] - len(p)),
        not_a_permutation("wraps_int32", lambda p: p[-1] + 2**32),
    ],
    dtypes=["int64"],
    indices=["p"],
    peers={},
)


def make_product(rng, m, k, n, trans1=False, trans2=False):
    x, y = rng.normal(size=(k, m) if trans1 else (m, k)), rng.normal(size=(n, k) if trans2 else (k, n))
    return {"x": x, "y": y, "trans1": trans1, "trans2": trans2}


gemm = Case(
    "gemm",
    make_product,
    lambda x, y, trans1, trans2: (x.T if trans1 else x) @ (y.T if trans2 else y),
    # The longer product goes to cuBLAS and the shorter to our kernel.
    sizes=[
        dict(m=5, k=k, n=12, trans1=a, trans2=b)
        for k in (7, 2100)
        for a in (False, True)
        for b in (False, True)
    ],
    sweep=[dict(m=1, k=9, n=1), dict(m=6, k=1, n=4, trans1=True), dict(m=70, k=96, n=130, trans2=True)],
    empty=[dict(m=0, k=3, n=2), dict(m=2, k=0, n=3), dict(m=2, k=3, n=0)],
    bad=[
        wrong_dtype("x"),
        wrong_rank("y"),
        Bad("inner_sizes_differ", lambda args: {"trans1": True}, ValueError, ["trans1"]),
        Bad("out_of_another_shape", lambda args: {"out": np.ones((12, 5), "float32")}, ValueError, ["out"]),
    ],
    error_scale=sum_of_magnitudes,
)

CASES = [permutation, gemm]


def check_update_averages(ops, dtype=FLOATS[0], layout="contiguous", t=3, max_decay=0.9999, shape=(5, 7)):
    ema, weights = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    (before, view), (weights_buffer, _) = embed(ema, layout), embed(weights, layout)
    buffer, source = upload(ops, before), upload(ops, weights_buffer)
    assert ops.update_averages(view(buffer), view(source), t, max_decay) is None
    decay = min((1 + t) / (10 + t), max_decay)
    expected, scale = before.astype("float64"), np.zeros(before.shape)
    view(expected)[...] = decay * view(expected) + (1 - decay) * weights.astype("float64")
    view(scale)[...] = np.abs(ema) + np.abs(weights)
    assert_close(download(buffer), expected, scale)
    np.testing.assert_array_equal(download(source), weights_buffer)


def check_list2padded(ops, lengths=(3, 1, 6, 3), dtype=FLOATS[0], layout="contiguous"):
    rng = np.random.default_rng(0)
    seqs = [rng.normal(size=(length, 8)).astype(dtype) for length in lengths]
    placed = [view(upload(ops, base)) for base, view in (embed(seq, layout) for seq in seqs)]
    padded, expected = ops.list2padded(placed), NumpyOps().list2padded(seqs)
    for field in ("data", "size_at_t", "lengths", "indices"):
        np.testing.assert_array_equal(download(getattr(padded, field)), getattr(expected, field), strict=True)
    assert_lists_equal(ops.padded2list(padded), seqs)


def assert_lists_equal(on_device, expected):
    for actual, wanted in zip(on_device, expected, strict=True):
        np.testing.assert_array_equal(download(actual), wanted, strict=True)
