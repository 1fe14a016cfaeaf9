"""The ops agree with PyTorch, forward and backward, but for the departures tested at the end."""

import numpy as np
import pytest
import torch

from .case import cast, is_float, map_arrays
from .cases import BY_NAME, CASES
from .checks import Call, assert_close, error_scales


def tensors(args):
    """In float64, so that PyTorch's own rounding takes up none of the tolerance."""
    return map_arrays(lambda array: torch.tensor(array, requires_grad=is_float(array)), cast(args, "float64"))


def torch_value(case, args):
    return case.in_torch(torch, **tensors(args)).detach().numpy()


def torch_gradients(case, args, dY):
    inputs = tensors(args)
    case.gradient.forward.in_torch(torch, **inputs).backward(torch.tensor(dY.astype("float64")))
    return [None if inputs[name] is None else inputs[name].grad.numpy() for name in case.gradient.of]


def backward_args(ops, case, args, dY):
    return case.gradient.link(args, Call(ops, case.gradient.forward, args).run(), dY)


@pytest.mark.parametrize("case", [case for case in CASES if case.in_torch and not case.gradient], ids=str)
def test_forward(ops, case):
    for size in case.sizes:
        args = case.args(size=size)
        results = Call(ops, case, args).run()
        assert_close(results[0], torch_value(case, args), error_scales(case, args, len(results))[0])


@pytest.mark.parametrize("case", [case for case in CASES if case.in_torch and case.gradient], ids=str)
def test_backward(ops, case):
    forward = case.gradient.forward
    for size in forward.sizes:
        args = forward.args(size=size)
        dY = np.random.default_rng(1).normal(size=forward.expected(args)[0].shape).astype("float32")
        linked = backward_args(ops, case, args, dY)
        ours, theirs = Call(ops, case, linked).run(), torch_gradients(case, args, dY)
        for gradient, other, scale in zip(ours, theirs, error_scales(case, linked, len(ours)), strict=True):
            if other is not None:
                # Both of our passes round.
                assert_close(gradient, other, scale, slack=2)


@pytest.mark.parametrize("name", ["leaky_relu", "prelu", "elu", "hard_shrink", "soft_shrink", "threshold"])
def test_gradients_at_kinks(ops, name):
    case, args = BY_NAME[f"backprop_{name}"], BY_NAME[name].edges["kinks"]("float32")
    dY = np.ones_like(args["X"])
    ours = Call(ops, case, backward_args(ops, case, args, dY)).run()
    np.testing.assert_allclose(ours, torch_gradients(case, args, dY), rtol=2e-6)


def test_softplus_keeps_its_precision_in_the_tail(ops):
    case, args = BY_NAME["backprop_softplus"], {"X": np.array([-15, -30], "float32")}
    dY = np.ones_like(args["X"])
    forward = case.gradient.forward
    np.testing.assert_allclose(Call(ops, forward, args).run()[0], torch_value(forward, args), rtol=1e-5)
    np.testing.assert_allclose(
        Call(ops, case, {"dY": dY, **args}).run(), torch_gradients(case, args, dY), rtol=1e-5
    )


def test_renorm_adds_no_epsilon(ops):
    case, args = BY_NAME["renorm"], {"X": np.array([[3e-7], [-9e-7]]), "max_norm": 1e-7}
    (ours,) = Call(ops, case, args).run()
    np.testing.assert_allclose(ours, [[1e-7], [-1e-7]], rtol=1e-14)
    np.testing.assert_allclose(torch_value(case, args), ours * [[3 / 4], [9 / 10]], rtol=1e-14)


@pytest.mark.parametrize(
    "name, point, others", [("sigmoid", "X", {}), ("softmax_sequences", "Xs", {"lengths": np.array([3])})]
)
def test_input_is_clipped_to_20(ops, name, point, others):
    case, X = BY_NAME[name], np.array([[-30.0], [19.0], [30.0]])
    (ours,) = Call(ops, case, {point: X, **others}).run()
    np.testing.assert_allclose(ours, torch_value(case, {point: X.clip(-20, 20), **others}), rtol=1e-13)
    assert ours[0] > 1000 * torch_value(case, {point: X, **others})[0]
