"""The ops that give lists of arrays, or a `Padded`."""

import numpy as np
import pytest
from thinc.api import NumpyOps

from .case import FLOATS
from .checks import download, upload
from .layouts import LAYOUTS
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

    few = counts([3, 1, 2])
    assert counts([3, 1, 2] * 50) == few
    # padded2list also joins the lengths and the indices, to download them with one wait.
    assert few["launches"] + few["stray_launches"] <= (2 if name == "padded2list" else 1)
    assert few["waits"] <= (name not in ("flatten", "list2padded"))
