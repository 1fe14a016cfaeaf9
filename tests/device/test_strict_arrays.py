"""The strict emulator's arrays allow and refuse what CuPy's do. On a card, the same tests run on CuPy."""

import copy
import operator
import pickle
import weakref

import numpy as np
import pytest
from fusion.compare import counted
from thinc.api import NumpyOps

from ops_plugin.device.emulator import xp as emulated_xp
from ops_plugin.device.emulator.array import DeviceArray

HOST = np.arange(6, dtype="float32").reshape(2, 3)


def each(cases):
    return pytest.mark.parametrize("work", cases.values(), ids=cases)


@pytest.fixture
def X(ops):
    return ops.asarray(HOST)


def assigned(array, index, value):
    array[index] = value
    return array


@each(
    {
        "asarray": lambda xp, X: np.asarray(X),
        "list of scalars": lambda xp, X: np.array([X[0, 0], X[0, 1]]),
        "buffer": lambda xp, X: memoryview(X),
        "cython": lambda xp, X: NumpyOps().gemm(X, X, trans2=True),
        "host array on the right": lambda xp, X: X + HOST,
        "host array on the left": lambda xp, X: HOST * X,
        "host array in place": lambda xp, X: operator.iadd(HOST.copy(), X),
        "host list": lambda xp, X: X + [1, 2, 3],
        "ufunc": lambda xp, X: xp.exp(HOST),
        "concatenate": lambda xp, X: xp.concatenate([X, HOST]),
        "dot": lambda xp, X: xp.dot(X, HOST.T),
        "assigned to the host": lambda xp, X: assigned(HOST.copy(), slice(None), X),
        "index of a host array": lambda xp, X: HOST[xp.arange(2)],
        "scalar as an index": lambda xp, X: operator.index(xp.arange(3)[2]),
        "scalar in a shape": lambda xp, X: xp.zeros((xp.arange(3)[2], 3)),
        "scalar in reshape": lambda xp, X: X.reshape(xp.arange(3)[2], 3),
        "hash": lambda xp, X: hash(X),
    }
)
def test_mixing_host_and_device_is_a_type_error(ops, X, work):
    with pytest.raises(TypeError):
        work(ops.xp, X)


def test_a_host_array_cannot_be_assigned_to_a_slice(X):
    with pytest.raises(ValueError, match="scalar"):
        X[:] = HOST


def test_objects_cannot_be_uploaded(ops):
    with pytest.raises(ValueError):
        ops.asarray(np.array([None, "a"]))


@each(
    {
        "arithmetic": lambda xp, X: (2 * X - X[0]) / np.float32(4),
        "reduction": lambda xp, X: X.sum(),
        "one item": lambda xp, X: X[1, 2],
        "item to item": lambda xp, X: assigned(X, (1, 2), X[0, 1]),
        "host index": lambda xp, X: X[np.array([1, 0, 1])],
        "list index": lambda xp, X: X[:, [2, 0]],
        "mask": lambda xp, X: X[X > 2],
        "host mask": lambda xp, X: assigned(X, HOST > 2, 0),
        "host values at a host index": lambda xp, X: assigned(X, np.array([1]), HOST[:1]),
        "slice to a scalar": lambda xp, X: X[:, : xp.arange(3)[2]],
        "numpy's function": lambda xp, X: np.concatenate([X, X]),
        "numpy's ufunc": lambda xp, X: np.maximum(X, 2),
        "out": lambda xp, X: xp.clip(X, 1, 4, out=X),
        "split": lambda xp, X: xp.split(X, np.array([1]))[1],
        "function that uploads": lambda xp, X: xp.unique(HOST),
        "list of device arrays": lambda xp, X: xp.asarray([X[1], X[0]]),
        "copy": lambda xp, X: copy.deepcopy(X),
        "pickle": lambda xp, X: pickle.loads(pickle.dumps(X)),
    }
)
def test_gives_numpys_values_on_the_device(ops, X, work):
    result = work(ops.xp, X)
    assert type(result) is ops.xp.ndarray
    np.testing.assert_array_equal(result.get(), np.asarray(work(np, HOST.copy())), strict=True)


def test_views_share_memory_and_copies_do_not(ops, X):
    view, duplicate, downloaded = X[1:].T, copy.deepcopy(X), X.get()
    X += 1
    assert view.get().tolist() == [[4], [5], [6]]
    assert duplicate.tolist() == downloaded.tolist() == HOST.tolist()
    assert ops.asarray(X) is X.astype("float32", copy=False) is X


def test_a_view_keeps_its_owner_alive(ops):
    owner = ops.alloc2f(2, 3)
    reference, view = weakref.ref(owner), owner[1:][:, 1:]
    del owner
    assert view.base is reference() is not None
    del view
    assert reference() is None


def test_has_no_attribute_that_cupy_lacks():
    cupy = pytest.importorskip("cupy")
    public = {name for name in dir(DeviceArray) if not name.startswith("_")}
    assert public | ({"__index__"} & set(dir(DeviceArray))) <= set(dir(cupy.ndarray))
    assert not hasattr(emulated_xp, "errstate") and not hasattr(cupy, "errstate")


def test_memory_that_was_never_written_is_poisoned(emulator_ops):
    assert np.isnan(emulator_ops.alloc2f(2, 3, zeros=False).get()).all()


WAIT, UPLOAD, STRAY = {"waits": 1}, {"uploads": 1}, {"stray_launches": 1}
COSTS = {
    "get": (lambda ops, X: X.get(), WAIT),
    "to_numpy": (lambda ops, X: ops.to_numpy(X), WAIT),
    "tolist": (lambda ops, X: X.tolist(), WAIT),
    "item": (lambda ops, X: X[0, 0].item(), WAIT),
    "float": (lambda ops, X: float(X[0, 0]), WAIT),
    "int": (lambda ops, X: int(X[0, 0]), WAIT),
    "bool": (lambda ops, X: bool(X[0, 0]), WAIT),
    "slice to a scalar": (lambda ops, X: X[: X.view("int32")[0, 0]], WAIT),
    "asarray": (lambda ops, X: ops.asarray(HOST), UPLOAD),
    "asarray of a list": (lambda ops, X: ops.asarray1i([1, 2]), UPLOAD),
    "asarray on the device": (lambda ops, X: ops.asarray(X), {}),
    "alloc": (lambda ops, X: ops.alloc2f(2, 3), {}),
    "views": (lambda ops, X: [X[1:].T, X.reshape(-1), *X, ops.xp.broadcast_to(X, (4, 2, 3))], {}),
    "arithmetic": (lambda ops, X: X * 2, STRAY),
    "in place": (lambda ops, X: operator.iadd(X, 1), STRAY),
    "fill": (lambda ops, X: X.fill(1), STRAY),
    "assignment": (lambda ops, X: assigned(X, 0, X[1]), STRAY),
    "astype": (lambda ops, X: X.astype("float64"), STRAY),
    "reshape that copies": (lambda ops, X: X.T.reshape(-1), STRAY),
    "function": (lambda ops, X: ops.xp.concatenate([X, X]), STRAY),
    "host index": (lambda ops, X: X[[1, 0]], UPLOAD | STRAY),
    "mask": (lambda ops, X: X[X > 2], {"stray_launches": 2} | WAIT),
    "Device.compute": (lambda ops, X: ops._device.compute("multiply", X, 2), {"launches": 1}),
    "Device.copy": (lambda ops, X: ops._device.copy(X), {"launches": 1}),
}


@pytest.mark.parametrize("work, cost", COSTS.values(), ids=COSTS)
def test_what_is_counted(emulator_ops, work, cost):
    X = emulator_ops.asarray(HOST)
    assert counted(lambda: work(emulator_ops, X)) == cost


@each(
    {
        "launch": lambda device, X: device.launch(("products", "small_product"), (1,), (1,), X, HOST),
        "address": lambda device, X: device.address(HOST),
        "is_contiguous": lambda device, X: device.is_contiguous(HOST),
        "dense": lambda device, X: device.dense(HOST),
        "assign to": lambda device, X: device.assign(HOST.copy(), X),
        "assign from": lambda device, X: device.assign(X, HOST),
        "compute": lambda device, X: device.compute("multiply", X, HOST),
        "split": lambda device, X: device.split(HOST, [1, 2]),
        "spanning_view": lambda device, X: device.spanning_view(HOST, HOST, (6,)),
        "argsort": lambda device, X: device.argsort(HOST[0]),
        "download": lambda device, X: device.download(HOST),
        "upload": lambda device, X: device.upload(X),
    }
)
def test_the_device_refuses_an_array_from_the_wrong_side(emulator_ops, work):
    with pytest.raises(TypeError, match="load it first"):
        work(emulator_ops._device, emulator_ops.asarray(HOST))
