"""What only a real card can show: streams, and sizes too large to emulate."""

import re

import numpy as np
import pytest

from .case import arrays_in, as_tuple, is_float, map_arrays
from .cases import BY_NAME, CASES
from .checks import Call, assert_results, check, download, upload

pytestmark = pytest.mark.gpu

WIDTH = 24
ROWS = 2**31 // WIDTH + 1000
# Ops whose arrays all have a row per item or per sequence.
RAGGED = r"reduce_(sum|mean|max)$|seq2col$|softmax_sequences$"


@pytest.mark.parametrize(
    "case", [case for case in CASES if any(map(is_float, arrays_in(case.args())))], ids=str
)
def test_work_runs_on_the_current_stream(gpu_ops, case):
    """The input arrives late on a busy stream, so work on any other stream would read zeros."""
    cuda = gpu_ops.xp.cuda
    args = case.args()
    zeroed = map_arrays(lambda array: np.zeros_like(array) if is_float(array) else array, args)
    call, source = (Call(gpu_ops, case, values, host=case.indices) for values in (zeroed, args))
    ballast = gpu_ops.xp.empty(2**30, "uint8")
    cuda.Device().synchronize()
    with cuda.Stream(non_blocking=True) as stream:
        call.start()  # Compiling takes long enough for the stream to drain.
        for _ in range(50):
            ballast.data.memset_async(0, ballast.nbytes, stream)
        for (_, late, _, _), (_, ready, _, _) in zip(call.buffers, source.buffers, strict=True):
            late.data.copy_from_device_async(ready.data, ready.nbytes, stream)
        results = call.start()
        stream.synchronize()
    assert_results(case, args, [download(result) for result in results])


@pytest.mark.parametrize("name", ["reduce_sum", "reduce_max"])
def test_more_columns_than_a_grid_covers(gpu_ops, name):
    case = BY_NAME[name]
    check(gpu_ops, case, case.args(size={"lengths": [2, 1], "width": 65536 * 64 + 1}))


@pytest.mark.sanitizer
@pytest.mark.parametrize("name", ["seq2col", "backprop_reduce_mean", "backprop_reduce_max"])
def test_an_output_that_is_too_large_for_the_cache(gpu_ops, name):
    case = BY_NAME[name]
    rows = 2000 if name == "seq2col" else 5000
    args = case.args(size={**case.sizes[0], "lengths": [rows, 1, 77], "width": 4100})
    assert case.expected(args)[0].size * 4 > 64 * 2**20
    check(gpu_ops, case, args)


@pytest.mark.sanitizer
def test_a_mask_that_is_too_large_for_the_cache_starts_as_a_small_one_does(gpu_ops):
    masks = []
    for size in (2**24, 2**24 + 5):
        np.random.seed(0)
        masks.append(download(gpu_ops.get_dropout_mask((size,), 0.5)))
    np.testing.assert_array_equal(masks[1][: 2**24], masks[0])


@pytest.fixture
def after_zeros(gpu_ops):
    """Makes an array of zeros that ends in the given rows."""

    def make(tail, rows):
        array = gpu_ops.xp.zeros((rows, *tail.shape[1:]), tail.dtype)
        array[rows - len(tail) :].set(np.ascontiguousarray(tail))
        return array

    yield make
    gpu_ops.xp.get_default_memory_pool().free_all_blocks()


def assert_tails(case, args, results):
    pairs = zip(as_tuple(results), case.expected(args), strict=True)
    assert_results(case, args, [download(result[-len(expected) :]) for result, expected in pairs])


@pytest.mark.huge
@pytest.mark.parametrize("name", ["gelu", "backprop_gelu", "maxout", "backprop_maxout", "softmax", "renorm"])
def test_huge_rowwise_op(gpu_ops, after_zeros, name):
    case = BY_NAME[name]
    args = case.args("float16")
    rows = ROWS // 3 if "maxout" in name else ROWS  # Three pieces make up the size.
    assert_tails(case, args, getattr(gpu_ops, name)(**map_arrays(lambda tail: after_zeros(tail, rows), args)))


@pytest.mark.huge
def test_huge_view_in_place(gpu_ops, after_zeros):
    case = BY_NAME["gelu"]
    tail = case.args("float16")["X"]
    X = after_zeros(tail, ROWS)
    gpu_ops.gelu(X[:, ::-1], inplace=True)
    assert_tails(case, {"X": tail}, X)


@pytest.mark.huge
@pytest.mark.parametrize("case", [case for case in CASES if re.search(RAGGED, case.name)], ids=str)
def test_huge_ragged_op(gpu_ops, after_zeros, case):
    """The typical sequences come after many sequences of zeros."""
    args = case.args("float16")
    tail = args["lengths"]
    rows = ROWS // 3 if "seq2col" in case.name else ROWS  # The window makes up the size.
    lengths = np.concatenate([np.full(rows // 100, 100, "int32"), tail])

    def extend(array):
        return after_zeros(array, len(lengths) if len(array) == len(tail) else int(lengths.sum()))

    huge = {**map_arrays(extend, args), "lengths": upload(gpu_ops, lengths)}
    assert_tails(case, args, getattr(gpu_ops, case.name)(**huge))


@pytest.mark.huge
@pytest.mark.parametrize("name", ["gather_add", "scatter_add"])
def test_huge_table(gpu_ops, after_zeros, name):
    case = BY_NAME[name]
    args = case.args("float16")
    huge = map_arrays(lambda array: upload(gpu_ops, array), args)
    huge["table"] = after_zeros(args["table"], ROWS)
    huge["indices"] = upload(gpu_ops, args["indices"] + (ROWS - len(args["table"])))
    assert_tails(case, args, getattr(gpu_ops, name)(**huge))


@pytest.mark.huge
def test_huge_pad(gpu_ops, after_zeros):
    tail = BY_NAME["pad"].args("float16")["seqs"][0]
    padded = gpu_ops.pad([upload(gpu_ops, tail), after_zeros(tail, ROWS // 2)])
    np.testing.assert_array_equal(download(padded[0, : len(tail)]), tail)
    assert not download(padded[0, -len(tail) :]).any()
    np.testing.assert_array_equal(download(padded[1, -len(tail) :]), tail)
