"""Every way of adding rows to a table keeps the whole of `scatter_add`'s contract."""

import itertools

import numpy as np
import pytest

from ops_plugin.ops.tables import add_rows

from .cases.common import out_of_range
from .cases.embedding import scatter, scatter_size
from .checks import Call, check, check_refused, download, is_emulator, upload
from .layouts import LAYOUTS
from .scattering import WAYS, steered
from .test_launches import counts_of


@pytest.fixture(params=WAYS)
def way(request):
    with steered(request.param):
        yield request.param


def check_exactly(ops, ids, rows, width):
    """Whole numbers, so that a lost or repeated term shows however many there are."""
    rng = np.random.default_rng(0)
    table, values = (rng.integers(-9, 9, (n, width)).astype("float32") for n in (rows, len(ids)))
    result = ops.scatter_add(upload(ops, table), upload(ops, ids.astype("int32")), upload(ops, values))
    np.add.at(table, ids, values)
    np.testing.assert_array_equal(download(result), table)


def test_takes_the_way_and_waits_once(emulator_ops, way, monkeypatch):
    device = emulator_ops._device
    monkeypatch.setattr(device, "launched", set())
    for host, waits in (((), 1), (["indices"], 0)):
        call, before = Call(emulator_ops, scatter, scatter.args(), host=host), device.counts["waits"]
        call.start()
        assert device.counts["waits"] - before == waits
    assert any(kernel.expression.startswith(WAYS[way][1]) for kernel in device.launched)


@pytest.mark.parametrize(("count", "launches"), [(8, 1), (4096, 1), (25_000, 2)])
def test_a_training_batch_takes_few_launches(emulator_ops, count, launches):
    args = scatter.args(size=scatter_size(5000, 32, count))
    assert counts_of(emulator_ops, scatter, args)["launches"] == launches


def test_a_table_is_neither_copied_nor_cast(emulator_ops):
    for layout in LAYOUTS:
        counts = counts_of(emulator_ops, scatter, scatter.args("float16"), layout={"table": layout})
        assert counts["launches"] == 1, layout


def test_a_table_of_three_axes_may_be_a_view(ops):
    check(ops, scatter, scatter.args(size=scatter.sizes[-1]), "fortran")


def test_dtypes(ops, way):
    for dtype in scatter.dtypes:
        check(ops, scatter, scatter.args(dtype))
        check(ops, scatter, scatter.args(dtype), "fortran")
        check(ops, scatter, scatter.edges["both_names_of_a_row"](dtype))


def test_few_and_many_repeats(ops, way):
    rng = np.random.default_rng(0)
    # Around the cubes, at which each level of sums after a sort takes more terms.
    for count, width in itertools.product((1, 7, 8, 9, 63, 64, 65, 1000), (1, 12, 131)):
        for ids in (np.full(count, 3), rng.zipf(1.3, count) % 1000, rng.permutation(1000)[:count]):
            check_exactly(ops, ids, 1000, width)
    check_exactly(ops, np.array([2, 0, 2, 2, 1, 2]), 3, 9000)


@pytest.mark.parametrize(
    ("count", "rows", "width"), [(70_000, 9, 1), (70_000, 300_000, 1), (9000, 500, 96), (270_000, 2**21, 1)]
)
def test_many_ids_with_the_real_thresholds(ops, count, rows, width):
    check_exactly(ops, np.random.default_rng(0).zipf(1.1, count) % rows, rows, width)


def test_tallies_give_the_bits_of_the_cells_alone(ops):
    args, results = scatter.args(size=scatter_size(20, 2, 5000)), set()
    for way in ("fixed_point", "tallied"):
        with steered(way):
            results.add(Call(ops, scatter, args).run()[0].tobytes())
    assert len(results) == 1


def test_ids_that_all_fall_to_one_owner(ops):
    rows = np.arange(2**20, dtype="uint32")
    crowded = np.argsort(rows * np.uint32(0x9E3779B1))[:5000]
    check_exactly(ops, np.tile(crowded, 2), len(rows), 1)


def test_a_stray_id_leaves_the_table_unchanged(ops, way):
    for bad in out_of_range("indices", [11, -12])[:2]:
        assert bad.mentions[1] in check_refused(ops, scatter, bad)


@pytest.mark.parametrize("table_shape", [(0, 4), (3, 0)])
def test_a_table_without_values_refuses_stray_ids(ops, table_shape):
    table, values = (upload(ops, np.ones(shape, "float32")) for shape in (table_shape, (1, table_shape[1])))
    with pytest.raises(IndexError, match="holds 3"):
        ops.scatter_add(table, upload(ops, np.array([3])), values)


def test_each_row_keeps_its_own_scale(ops, way):
    args = scatter.args(size=scatter_size(8, 1, 400))
    scales = np.array([1e-42, 1e-38, 1e-20, 0, 1, 1e10, 1e30, 1e36], "float32")[:, None]
    args["table"] *= scales
    args["values"] *= scales[args["indices"]]
    check(ops, scatter, args)


@pytest.mark.parametrize("seed", range(4))
def test_terms_of_every_size_in_each_row(ops, way, seed):
    rng, args = np.random.default_rng(seed), scatter.args(size=scatter_size(30, 2, 600))
    middle, spread = rng.integers(-80, 80), (4, 20, 40, 45)[seed]
    args["table"] *= np.float32(2.0**middle)
    args["values"] *= np.exp2(middle + rng.integers(-spread, spread, args["values"].shape)).astype("float32")
    check(ops, scatter, args)


@pytest.mark.parametrize("way", ["fixed_point", "tallied"], indirect=True)
@pytest.mark.parametrize("size", [1, 7.999, 8, -7.999], ids=str)
def test_sums_have_room_for_terms_that_no_sample_sees(ops, way, size):
    """The sample has only ones. 8 is the least that is too large to count as usual beside them."""
    values = np.full(1023, size, "float32")
    values[np.arange(32) * len(values) // 32] = 1
    table, ids = np.zeros(1, "float32"), np.zeros(len(values), "int32")
    result = ops.scatter_add(*(upload(ops, array) for array in (table, ids, values)))
    assert download(result)[0] == np.float32(values.sum(dtype="float64"))


def test_terms_that_are_not_finite(ops, way):
    pairs = np.array(list(itertools.product([1, np.inf, -np.inf, np.nan], repeat=2)), "float32")
    args = {"table": np.ones(16, "float32"), "indices": np.arange(16, dtype="int32").repeat(2)}
    check(ops, scatter, {**args, "values": pairs.ravel()})


def test_same_bits_every_time(ops, way, monkeypatch):
    args = scatter.args(size=scatter_size(20, 8, 2100))
    first = Call(ops, scatter, args).run()[0]
    if is_emulator(ops):
        monkeypatch.setattr(ops._device, "reverse", True)
    assert Call(ops, scatter, args).run()[0].tobytes() == first.tobytes()


@pytest.mark.parametrize("n", [40, 3000], ids=["few", "several portions"])
def test_add_rows_shares_values_among_keys_and_skips_negative_ones(ops, way, n):
    rng = np.random.default_rng(0)
    keys, values = rng.integers(-1, 9, 3 * n, dtype="int32"), rng.integers(-9, 9, (n, 8)).astype("float32")
    table, expected = upload(ops, np.zeros((9, 8), "float32")), np.zeros((10, 8), "float32")
    add_rows(ops._device, table, upload(ops, values), upload(ops, keys), 3)
    np.add.at(expected, keys, values.repeat(3, axis=0))
    np.testing.assert_array_equal(download(table), expected[:9])
