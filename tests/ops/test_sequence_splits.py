"""The ops over sequences share their work well, and keep their checks, whatever the shape."""

from unittest import mock

import numpy as np
import pytest

from ops_plugin.ops import maxout, reduce
from ops_plugin.ops.support import sequences

from .case import with_entry
from .cases import BY_NAME
from .checks import Call, check, download, upload
from .layouts import LAYOUTS
from .sequence_splits import check_size
from .test_launches import counts_of


@pytest.fixture
def grids(emulator_ops, monkeypatch):
    """The number of blocks in each launch on the emulator."""
    device, blocks = emulator_ops._device, []
    launch = device.launch

    def record(kernel, grid, *rest):
        blocks.append(int(np.prod(grid)))
        launch(kernel, grid, *rest)

    monkeypatch.setattr(device, "launch", record)
    return blocks


@pytest.mark.parametrize("name", ["reduce_sum", "backprop_reduce_sum"])
def test_short_sequences_take_at_most_a_thread_for_each_row(emulator_ops, name):
    device, n = emulator_ops._device, reduce.MANY_SEQUENCES
    with mock.patch.object(device, "launch", wraps=device.launch) as launch:
        check_size(emulator_ops, name, lengths=[2] * n, width=1)
    assert max(np.prod([*call.args[1], *call.args[2]]) for call in launch.call_args_list) <= 2 * n


@pytest.mark.parametrize("name", ["seq2col", "backprop_reduce_mean", "backprop_reduce_max"])
@pytest.mark.parametrize("width", [3, 7, 9, 32, 341, 1023, 1025, 2051])
def test_tiles_cut_across_rows_and_sequences(ops, name, width):
    # The widths lie around a row for each thread of a tile, and around a row for each tile.
    lengths = np.resize([1, 2, 1, 1, 5] if "max" in name else [1, 0, 2, 0, 0, 5], 3 + 4000 // width)
    check_size(ops, name, lengths=lengths.tolist(), width=width, **({"nW": 1} if name == "seq2col" else {}))


@pytest.mark.parametrize("n_short", [0, 40])
@pytest.mark.parametrize("name", ["reduce_sum", "reduce_max"])
def test_long_neighbours_keep_their_partial_results_apart(ops, name, n_short):
    # These have the most chunks for their rows. With the short ones, there are more sequences than slots.
    long = [reduce.CHUNK + 1] * 3 + [reduce.CHUNK - 4, 2 * reduce.CHUNK + 1, reduce.CHUNK + 1]
    check_size(ops, name, lengths=[1] * n_short + long, width=4)


def test_threads_share_a_wide_window(emulator_ops, grids):
    check_size(emulator_ops, "seq2col", lengths=[200], width=1, nW=150, ragged=False)
    assert sum(grids) >= 200


def test_threads_share_many_pieces(emulator_ops, grids):
    check_size(emulator_ops, "maxout", rows=4, width=4, pieces=1024)
    assert sum(grids) >= 8


@pytest.mark.parametrize("reverse", [False, True])
def test_the_first_piece_wins_across_threads(emulator_ops, monkeypatch, reverse):
    monkeypatch.setattr(emulator_ops._device, "reverse", reverse)
    check(emulator_ops, BY_NAME["maxout"], BY_NAME["maxout"].edges["ties_far_apart"]("float32"))


@pytest.mark.parametrize("stray", [-1, maxout.MIN_SPARSE_PIECES])
def test_a_sparse_gradient_refuses_a_stray_piece(ops, stray):
    case = BY_NAME["backprop_maxout"]
    args = case.args(size={"rows": 2, "width": 3, "pieces": maxout.MIN_SPARSE_PIECES})
    with pytest.raises(IndexError, match=f"which holds {stray},"):
        Call(ops, case, {**args, "which": with_entry(args["which"], -1, stray)}).start()


def test_summaries_of_spans_keep_the_range_and_the_total(ops, monkeypatch):
    # Two blocks then take several rounds of lengths each.
    monkeypatch.setattr(sequences, "MAX_REREAD_LENGTHS", 0)
    monkeypatch.setattr(sequences, "_MAX_SCAN_BLOCKS", 2)
    lengths = with_entry(np.resize([1, 3, 2], 2500), 600, 77, "int32")
    found = sequences.check_lengths(ops._device, upload(ops, lengths))
    assert download(found.offsets).tolist() == [0, *lengths.cumsum()]
    assert (found.rows, found.longest) == (lengths.sum(), 77)
    with pytest.raises(ValueError, match="-5"):
        sequences.check_lengths(ops._device, upload(ops, with_entry(lengths, 3, -5)))


@pytest.mark.parametrize("name", ["backprop_reduce_first", "backprop_reduce_last"])
def test_marks_on_the_device_stay_there(emulator_ops, name):
    counts = counts_of(emulator_ops, BY_NAME[name], BY_NAME[name].args())
    assert (counts["uploads"], counts["waits"]) == (0, 1)


@pytest.mark.parametrize("name", ["reduce_first", "backprop_reduce_last"])
def test_the_ends_of_a_view_are_read_in_place(emulator_ops, name):
    case = BY_NAME[name]
    args = case.args()
    matrix = next(iter(args))
    launches = [counts_of(emulator_ops, case, args, layout={matrix: each})["launches"] for each in LAYOUTS]
    assert len(set(launches)) == 1


def test_maxout_reads_an_unaligned_array_in_place(emulator_ops):
    case = BY_NAME["maxout"]
    assert counts_of(emulator_ops, case, case.args(), layout="unaligned")["launches"] == 1


def test_items_at_odd_addresses(ops):
    values = np.arange(24, dtype="float32").reshape(6, 4)
    shifted = upload(ops, np.frombuffer(b"\0" + values.tobytes(), "uint8"))[1:]
    X, lengths = shifted.view("float32").reshape(6, 4), np.array([2, 4])
    np.testing.assert_array_equal(download(ops.reduce_first(X, lengths)[0]), values[[0, 2]])
    np.testing.assert_array_equal(download(ops.maxout(X.reshape(6, 2, 2))[0]), values[:, 1::2])
    np.testing.assert_array_equal(download(ops.flatten([X[:2], X[2:]])), values)
    np.testing.assert_array_equal(download(ops.pad([X])), values[None])
