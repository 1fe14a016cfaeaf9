"""The ops that give lists of arrays, or a `Padded`."""

import numpy as np
import pytest
from thinc.api import NumpyOps

from .case import FLOATS
from .checks import download, upload
from .layouts import LAYOUTS, embed
from .off_table import assert_lists_equal, check_list2padded


def sequences(lengths):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(length, 8)).astype("float32") for length in lengths]


def on_either_side(ops, lengths):
    lengths = np.array(lengths, "int32")
    return upload(ops, lengths), lengths


@pytest.mark.parametrize("lengths", [[], [4], [3, 1, 6, 3], [0, 2, 0], [2, 1, 3] * 100], ids=len)
def test_list2padded_and_back(ops, lengths):
    for dtype in FLOATS if lengths else FLOATS[:1]:
        check_list2padded(ops, lengths, dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_list2padded_takes_any_layout(ops, layout):
    check_list2padded(ops, layout=layout)


@pytest.mark.parametrize("pad", [0, 2])
@pytest.mark.parametrize("lengths", [[3, 1, 6], [0, 2, 0, 1, 0], [0, 0]], ids=str)
def test_unflatten_undoes_flatten(ops, lengths, pad):
    seqs = sequences(lengths)
    flat = upload(ops, NumpyOps().flatten(seqs, pad=pad))
    for placed in on_either_side(ops, lengths):
        assert_lists_equal(ops.unflatten(flat, placed, pad), seqs)


def test_unpad_undoes_pad(ops):
    seqs = sequences([3, 0, 6])
    for placed in on_either_side(ops, [3, 0, 6]):
        assert_lists_equal(ops.unpad(upload(ops, NumpyOps().pad(seqs)), placed), seqs)


@pytest.mark.parametrize("name, shape", [("unflatten", (4, 8)), ("unpad", (2, 3, 8))])
@pytest.mark.parametrize(
    "lengths, error", [([-1, 5], ValueError), ([1, 4], IndexError), ([1] * 3, IndexError)]
)
def test_lengths_that_do_not_fit(ops, name, shape, lengths, error):
    for placed in on_either_side(ops, lengths):
        with pytest.raises(error, match="lengths"):
            getattr(ops, name)(upload(ops, np.zeros(shape, "float32")), placed)


def test_padded2list_refuses_a_repeated_index(ops):
    padded = ops.list2padded([upload(ops, seq) for seq in sequences([2, 3])])
    padded.indices = upload(ops, np.array([1, 1], "int32"))
    with pytest.raises(IndexError, match="indices"):
        ops.padded2list(padded)


def test_flatten_converts_and_promotes(ops):
    first, second = sequences([2, 3])
    expected = np.concatenate([first, second]).astype("float64")
    converted = ops.flatten([upload(ops, first), upload(ops, second)], dtype="float64")
    promoted = ops.flatten([upload(ops, first), upload(ops, second.astype("float64"))])
    assert_lists_equal([converted, promoted], [expected, expected])
    assert download(ops.flatten([], ndim_if_empty=3)).shape == (0, 0, 0)


@pytest.mark.parametrize("row", [(), (1,), (8,), (2, 4)], ids=str)
def test_each_array_of_a_list_may_have_its_own_layout(ops, row):
    seqs = [np.random.default_rng(i).normal(size=(1 + i % 3, *row)).astype("float32") for i in range(8)]
    placed = [view(upload(ops, base)) for base, view in map(embed, seqs, LAYOUTS)]
    for pad in (0, 1):
        assert_lists_equal([ops.flatten(placed, pad=pad)], [NumpyOps().flatten(seqs, pad=pad)])
    assert_lists_equal([ops.pad(placed)], [NumpyOps().pad(seqs)])
    assert_lists_equal([ops.pad([seq], 4) for seq in placed], [NumpyOps().pad([seq], 4) for seq in seqs])


@pytest.mark.parametrize("n", [2, 300])
def test_flatten_names_what_is_wrong_with_a_list_of_any_length(ops, n):
    good = upload(ops, np.zeros((2, 8), "float32"))
    for last, error, words in (
        (good[:, 1:], ValueError, "other dimensions: X"),
        (good[0], ValueError, "ndims: X"),
        (np.zeros((2, 8), "float32"), TypeError, "each of X"),
    ):
        with pytest.raises(error, match=words):
            ops.flatten([good] * (n - 1) + [last])


@pytest.mark.parametrize("n, launches", [(2, 1), (249, 1), (250, 2)])
def test_a_list_travels_with_its_launches(emulator_ops, n, launches):
    seqs, counts = [upload(emulator_ops, seq) for seq in sequences([1] * n)], emulator_ops._device.counts
    for join in (emulator_ops.flatten, emulator_ops.pad):
        before = counts.copy()
        join(seqs)
        assert counts - before == {"launches": launches}


@pytest.mark.sanitizer
@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_a_list_of_several_launches(ops, step):
    lengths = np.random.default_rng(0).integers(0, 4, 520)
    rows = np.concatenate(sequences(lengths))
    seqs = np.split(rows[:, ::step], lengths.cumsum()[:-1])
    placed = ops.unflatten(upload(ops, rows)[:, ::step], lengths)
    for pad in (0, 2):
        assert_lists_equal([ops.flatten(placed, pad=pad)], [NumpyOps().flatten(seqs, pad=pad)])
    assert_lists_equal([ops.pad(placed)], [NumpyOps().pad(seqs)])
    assert_lists_equal([ops.list2padded(placed).data], [NumpyOps().list2padded(seqs).data])


@pytest.mark.sanitizer
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex128"])
def test_flatten_reads_arrays_that_start_at_any_byte(ops, dtype):
    data = np.random.default_rng(0).integers(0, 64, 200, dtype="uint8")

    def cut(buffer):
        return [buffer[start : start + 96].view(dtype).reshape(2, -1) for start in range(17)]

    assert_lists_equal([ops.flatten(cut(upload(ops, data)))], [np.concatenate(cut(data))])


def test_unflatten_leaves_host_arrays_on_the_host(ops):
    parts = ops.unflatten(np.arange(8), [2, 0, 3], pad=1)
    assert [(type(part), part.tolist()) for part in parts] == [
        (np.ndarray, values) for values in ([1, 2], [], [4, 5, 6])
    ]


def test_a_padded_takes_one_upload_and_its_integers_are_dense(emulator_ops):
    device = emulator_ops._device
    seqs = [upload(emulator_ops, seq) for seq in sequences([3, 1, 5])]
    before = device.counts["uploads"]
    padded = emulator_ops.list2padded(seqs)
    assert device.counts["uploads"] - before == 1
    assert all(map(device.is_dense, (padded.size_at_t, padded.lengths, padded.indices)))


@pytest.mark.parametrize("name", ["flatten", "unflatten", "unpad", "list2padded", "padded2list"])
def test_device_work_does_not_grow_with_the_number_of_sequences(emulator_ops, name):
    ops = emulator_ops

    def counts(lengths):
        seqs, placed = [upload(ops, seq) for seq in sequences(lengths)], upload(ops, np.array(lengths))
        args = {
            "unflatten": (ops.flatten(seqs), placed),
            "unpad": (ops.pad(seqs), placed),
            "padded2list": (ops.list2padded(seqs),),
        }.get(name, (seqs,))
        before = ops._device.counts.copy()
        getattr(ops, name)(*args)
        return ops._device.counts - before

    few = counts([3, 1, 2] * 2)
    assert counts([3, 1, 2] * 30) == few
    assert few["launches"] + few["stray_launches"] <= 1
    assert few["waits"] <= {"flatten": 0, "list2padded": 0}.get(name, 1)
