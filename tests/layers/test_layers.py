"""The registered layers, on the kernels and on NumpyOps."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from thinc.api import Linear, NumpyOps, Ragged, chain, registry, use_ops
from torch.nn import functional as F

CPU = NumpyOps()
ROWS, LENGTHS = (9, 8), [4, 0, 2, 3]


def ragged_norm(X, G, b):
    return torch.cat([F.group_norm(x.T[None], 2, G, b)[0].T for x in X.split(LENGTHS) if len(x)])


# name, arguments, input shape, and the same function of the input and the weights in PyTorch
CASES = {
    "leaky": ("LeakyReLU", {"slope": 0.2}, ROWS, lambda X: F.leaky_relu(X, 0.2)),
    "prelu": ("PReLU", {}, ROWS, F.prelu),
    "prelu-shared": ("PReLU", {"shared": True}, (2, 3, 8), F.prelu),
    "prelu-image": ("PReLU", {"axis": 1}, (2, 8, 3, 2), F.prelu),
    "elu": (
        "ELU",
        {"alpha": 1.5, "scale": 2, "input_scale": 0.5},
        ROWS,
        lambda X: torch.ops.aten.elu(X, 1.5, 2, 0.5),
    ),
    "softplus": ("Softplus", {"beta": 2, "threshold": 3}, ROWS, lambda X: F.softplus(X, 2, 3)),
    "hard": ("HardShrink", {"lambd": 1}, ROWS, lambda X: F.hardshrink(X, 1)),
    "soft": ("SoftShrink", {"lambd": 1}, ROWS, lambda X: F.softshrink(X, 1)),
    "threshold": ("Threshold", {"threshold": 0.5, "value": -2}, ROWS, lambda X: F.threshold(X, 0.5, -2)),
    "norm": ("GroupNorm", {"n_groups": 2}, ROWS, lambda X, G, b: F.group_norm(X, 2, G, b)),
    "norm-image": ("GroupNorm", {"n_groups": 2}, (2, 8, 3, 2), lambda X, G, b: F.group_norm(X, 2, G, b)),
    "norm-ragged": ("GroupNorm", {"n_groups": 2}, ROWS, ragged_norm),
    "norm-bare": (
        "GroupNorm",
        {"n_groups": 2, "affine": False, "eps": 0.1},
        ROWS,
        lambda X: F.group_norm(X, 2, eps=0.1),
    ),
    "renorm": ("Renorm", {"max_norm": 5}, ROWS, lambda X: X.renorm(2, 0, 5)),
    "renorm-3": ("Renorm", {"max_norm": 5, "p": 3, "axis": -2}, (2, 9, 4), lambda X: X.renorm(3, 1, 5)),
    "renorm-max": ("Renorm", {"max_norm": 3, "p": np.inf}, ROWS, lambda X: X.renorm(np.inf, 0, 3)),
}
each_case = pytest.mark.parametrize("case", CASES)


@pytest.fixture(autouse=True)
def built_on_the_cpu():
    with use_ops("numpy"):
        yield


def make(name, **arguments):
    return registry.layers.get(f"ops_plugin.{name}.v1")(**arguments)


def sample(case, seed=0):
    return np.random.default_rng(seed).normal(scale=2, size=CASES[case][2]).astype("float32")


def build(case, ops):
    """The layer, with weights that are not its initial ones."""
    name, arguments, *_ = CASES[case]
    model = make(name, **arguments)
    model.ops = ops
    model.initialize(X=ops.asarray(sample(case)))
    for seed, param in enumerate(model.param_names):
        values = np.random.default_rng(seed).normal(size=model.get_param(param).shape)
        model.set_param(param, ops.asarray(values.astype("float32")))
    return model


def run(case, model, X):
    """Y, dX and the weights' gradients."""
    ops, ragged = model.ops, case == "norm-ragged"
    X, dY = ops.asarray(X), ops.asarray(sample(case, 1)[: len(X)])
    if ragged:
        lengths = ops.asarray1i(LENGTHS if len(X) else [0])
        X, dY = Ragged(X, lengths), Ragged(dY, lengths)
    Y, backprop = model(X, is_train=True)
    results = [result.data if ragged else result for result in (Y, backprop(dY))]
    return [ops.to_numpy(array) for array in (*results, *map(model.get_grad, model.param_names))]


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (np.float32, theirs.shape)
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@each_case
def test_kernels_and_numpy_agree_with_pytorch(case, ops):
    for model in (build(case, ops), build(case, CPU)):
        weights = [model.ops.to_numpy(model.get_param(name)) for name in model.param_names]
        inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (sample(case), *weights)]
        Y = CASES[case][3](*inputs)
        gradients = torch.autograd.grad(Y, inputs, torch.tensor(sample(case, 1)).double())
        assert_same(run(case, model, sample(case)), [array.detach().numpy() for array in (Y, *gradients)])


@each_case
def test_numpy_agrees_with_the_kernels_at_the_edges(case, ops):
    X = sample(case)
    X.flat[::9] = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, 1e20, -1e20, 0, 0][: len(X.flat[::9])]
    for values in (X, X[:0], np.zeros_like(X) if "norm" not in case else X[::-1]):
        assert_same(run(case, build(case, CPU), values), run(case, build(case, ops), values))


@each_case
def test_numpy_serves_saved_weights(case, ops):
    trained = build(case, ops)
    name, arguments, *_ = CASES[case]
    served = make(name, **arguments).from_bytes(trained.to_bytes())
    assert type(served.ops) is NumpyOps
    assert_same(run(case, served, sample(case)), run(case, trained, sample(case)))


@each_case
def test_copies_behave_alike_and_share_no_weights(case):
    model = build(case, CPU)
    copies = [model.copy(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    expected = run(case, model, sample(case))
    for name in model.param_names:
        model.get_param(name).fill(0)
    for duplicate in copies:
        assert_same(run(case, duplicate, sample(case)), expected)


@pytest.mark.parametrize("case", ["leaky", "prelu", "norm", "renorm"])
def test_a_backend_with_kernels_runs_them(case, emulator_ops, monkeypatch):
    model, called = build(case, emulator_ops), []

    def recording(name):
        method = getattr(type(emulator_ops), name)
        return lambda *arguments, **options: called.append(name) or method(*arguments, **options)

    names = [model.name, f"backprop_{model.name}"]
    for name in names:
        monkeypatch.setattr(type(emulator_ops), name, recording(name))
    run(case, model, sample(case))
    assert called == names


def test_prelu_saves_its_axis_unless_it_is_the_default():
    assert set(make("PReLU", axis=-1).attrs) == {"shared", "init_slope"}
    trained, X = build("prelu-image", CPU), sample("prelu-image")
    assert_array_equal(make("PReLU").from_bytes(trained.to_bytes()).predict(X), trained.predict(X))


def test_widths_are_inferred_inside_a_chain():
    prelu, norm = make("PReLU", init_slope=0.5), make("GroupNorm", n_groups=3)
    model = chain(Linear(6), prelu, make("ELU"), norm, Linear())
    model.initialize(X=CPU.alloc2f(2, 5), Y=CPU.alloc2f(2, 4))
    assert_array_equal(prelu.get_param("W"), [0.5] * 6)
    assert_array_equal([norm.get_param("G"), norm.get_param("b")], [[1] * 6, [0] * 6])
    assert model.predict(CPU.alloc2f(2, 5)).shape == (2, 4)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("LeakyReLU", {"slope": "steep"}, TypeError, "slope"),
        ("ELU", {"alpha": np.nan}, ValueError, "alpha"),
        ("Softplus", {"beta": 0}, ValueError, "beta"),
        ("SoftShrink", {"lambd": -1}, ValueError, "lambd"),
        ("PReLU", {"nO": 0}, ValueError, "nO"),
        ("PReLU", {"nO": 4, "shared": True}, ValueError, "leave nO out"),
        ("PReLU", {"axis": 0.5}, TypeError, "axis"),
        ("GroupNorm", {"n_groups": 0}, ValueError, "n_groups"),
        ("GroupNorm", {"n_groups": 3, "nO": 8}, ValueError, "no multiple"),
        ("GroupNorm", {"n_groups": 1, "eps": -1}, ValueError, "eps"),
        ("Renorm", {"max_norm": -1}, ValueError, "max_norm"),
        ("Renorm", {"max_norm": 1, "p": 0}, ValueError, "p must"),
    ],
)
def test_bad_arguments_are_refused_at_construction(name, arguments, error, message):
    with pytest.raises(error, match=message):
        make(name, **arguments)


def test_bad_input_is_refused_on_the_cpu_too():
    norm, X = build("norm", CPU), sample("norm")
    with pytest.raises(ValueError, match="cannot infer its width"):
        make("PReLU").initialize()
    with pytest.raises(ValueError, match="no multiple"):
        make("GroupNorm", n_groups=3).initialize(X=X)
    for model in (norm, build("prelu", CPU)):
        with pytest.raises(ValueError, match="width of 8, but its input has 4"):
            model.predict(X[:, :4])
    with pytest.raises(IndexError, match="lengths must sum"):
        norm.predict(Ragged(X, CPU.asarray1i([1])))
    with pytest.raises(TypeError, match="floats"):
        make("ELU").predict(X.astype("complex64"))
    with pytest.raises(ValueError, match="incompatible shapes"):
        make("ELU").begin_update(X)[1](X[:1])
