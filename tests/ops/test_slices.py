"""How softmax, the norms and renorm share out their slices: values, work per thread, and compiles."""

import math

import numpy as np
import pytest

from ops_plugin.ops.support import slices, streaming

from .cases import BY_NAME
from .checks import Call, check, check_inplace, is_emulator, upload


@pytest.fixture
def small_pieces(monkeypatch):
    """A thread gets so few packs that slices of a few hundred values are shared by several teams."""
    monkeypatch.setattr(streaming, "_USUAL_PACKS", 1)
    monkeypatch.setattr(streaming, "_MOST_PACKS", 1)
    streaming.plan_streaming.cache_clear()
    yield
    streaming.plan_streaming.cache_clear()


def both_ways(name):
    return BY_NAME[name], BY_NAME[f"backprop_{name}"]


ONE_LONG = [2, 0, 1] * 20 + [700, 0, 300, 3] + [1] * 20
SIZES = {
    "softmax": [
        {"shape": (2, 8200)},
        {"shape": (4099,), "temperature": 2.0},
        {"shape": (3, 3, 70), "axis": 1},
        {"shape": (90, 37), "axis": 0},
        {"shape": (3, 300, 3), "axis": 1},
    ],
    "softmax_sequences": [
        {"lengths": ONE_LONG, "width": 1},
        {"lengths": ONE_LONG, "width": 5},
        {"lengths": [1, 3, 2] * 100, "width": 2},
    ],
    "group_norm": [
        {"rows": 2, "width": 3, "spatial": (20, 20)},
        {"rows": 2, "width": 4, "spatial": (19, 19), "without": "b"},
        {"rows": 1, "width": 5, "spatial": (7, 9), "without": "G"},
        {"rows": 40, "width": 4, "spatial": (3,)},
        {"lengths": ONE_LONG, "width": 4},
        {"lengths": [200, 0, 90], "width": 3},
        {"lengths": [1, 0, 2], "width": 2, "spatial": (602,)},
    ],
    "layer_norm": [{"rows": 2, "width": 4099}],
    "renorm": [
        {"shape": (2, 8200)},
        {"shape": (90, 37), "axis": 1},
        {"shape": (50, 3, 12), "axis": 1},
        {"shape": (50, 3, 5), "axis": 1, "p": np.inf},
    ],
}
each_case = pytest.mark.parametrize(
    "case, sizes",
    [(case, SIZES[name]) for name in SIZES for case in both_ways(name)],
    ids=lambda value: getattr(value, "name", "sizes"),
)


@pytest.mark.sanitizer
@pytest.mark.usefixtures("small_pieces")
@each_case
def test_slices_that_teams_share(ops, case, sizes):
    for size in sizes:
        print(size)  # Shown on failure.
        for dtype in ("float32", "float16"):
            check(ops, case, case.args(dtype, size))
        if case.inplace:
            check_inplace(ops, case, case.args(size=size))


@pytest.mark.usefixtures("small_pieces")
@each_case
def test_shared_slices_give_the_same_bits_in_any_order(ops, case, sizes, monkeypatch):
    def bits():
        results = [Call(ops, case, case.args(size=size)).run() for size in sizes]
        return [array.tobytes() for arrays in results for array in arrays if array is not None]

    first = bits()
    if is_emulator(ops):
        monkeypatch.setattr(ops._device, "reverse", True)
    same = bits() == first
    assert same


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1e4,
        lambda X: X * 1e20,
        lambda X: np.sign(X) * 3e38,
        lambda X: np.full_like(X, 2.0**70),
        lambda X: np.where(np.arange(400) == 399, np.inf, X),
        lambda X: np.where(np.arange(400) == 200, np.nan, X),
    ],
    ids=["large_mean", "huge", "largest", "huge_constant", "infinity", "nan"],
)
def test_moments_in_one_pass(ops, change):
    case = BY_NAME["group_norm"]
    args = case.args(size={"rows": 1, "width": 3, "spatial": (400,)})
    check(ops, case, {**args, "X": change(args["X"])})


def test_rows_too_wide_to_count_in_32_bits(ops, monkeypatch):
    monkeypatch.setattr(slices, "_WIDE_ROW", 1)
    case = BY_NAME["group_norm"]
    check(ops, case, case.args(size={"rows": 2, "width": 4, "spatial": (7, 7)}))


@pytest.fixture
def launches(emulator_ops, monkeypatch):
    """Notes each launch that streams or holds slices, and neither compiles nor runs it."""
    noted, launch = [], emulator_ops._device.launch

    def note(kernel, grid, block, *arguments):
        if kernel[0] == "sequences":
            launch(kernel, grid, block, *arguments)
        elif kernel[0] in ("softmax", "norms", "renorm"):
            noted.append((kernel, math.prod(grid) * math.prod(block)))

    monkeypatch.setattr(emulator_ops._device, "launch", note)
    return noted


def call_on_rows(ops, name, X):
    statistics = upload(ops, np.ones((len(X), 1), "float32"))
    arguments = {
        "softmax": (X,),
        "backprop_softmax": (X, X),
        "layer_norm": (X, None, None),
        "backprop_layer_norm": (X, X, None, statistics, statistics),
        "renorm": (X, 1.0),
        "backprop_renorm": (X, X, 1.0),
    }
    getattr(ops, name)(*arguments[name])


each_op_on_rows = pytest.mark.parametrize(
    "name", [case.name for name in ("softmax", "layer_norm", "renorm") for case in both_ways(name)]
)


@each_op_on_rows
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_widths_up_to_512_share_eight_kernels(emulator_ops, launches, name, dtype):
    for width in range(1, 513):
        call_on_rows(emulator_ops, name, emulator_ops._device.empty((2, width), dtype))
    assert len(launches) == 512
    assert len({kernel for kernel, _ in launches}) <= 8


@each_op_on_rows
def test_no_thread_gets_much_of_a_huge_row(emulator_ops, launches, name):
    X = emulator_ops._device.empty((1, 2**20), "float32")
    call_on_rows(emulator_ops, name, X)
    assert X.size / min(threads for _, threads in launches) <= 256


def test_short_slices_get_no_more_threads_than_values(emulator_ops, launches):
    X = emulator_ops._device.empty((4, 3, 64, 64), "float32")
    emulator_ops.softmax(X, axis=1)
    lengths = np.array([1, 3, 2] * 10_000 + [20_000])
    Xs = emulator_ops._device.empty((int(lengths.sum()), 1), "float32")
    emulator_ops.softmax_sequences(Xs, lengths)
    (_, for_images), *for_sequences = launches
    assert for_images <= X.size
    assert max(threads for _, threads in for_sequences) <= 4 * Xs.size


def test_adjacent_threads_take_adjacent_columns():
    tall_matrix = streaming.Extent(n_sequences=1, per_row=256, run=1, longest=100_000, total=100_000)
    teams = streaming.plan_streaming(tall_matrix, 2**16).for_long
    assert teams.team_bits % 32 == 0
    assert teams.n_blocks * streaming.THREADS >= 2**16
