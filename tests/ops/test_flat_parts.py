"""Where an op selects a gradient away, even an infinite or NaN dY gives 0."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from thinc.api import NumpyOps
from torch.nn import functional as F

from ops_plugin.layers.portable import op

# Enough values to take both the vector loads and the loop over what is left.
X = np.tile(np.array([-200, -4, -0.25, 0.25, 4, 200], "float32"), 200)

# The backprop's options, and the forward op in PyTorch.
SELECTING = {
    "relu": ({}, F.relu),
    "relu_k": ({}, F.relu6),
    "clipped_linear": ({"min_val": -0.5, "max_val": 5.0}, lambda x: x.clamp(-0.5, 5)),
    "hard_sigmoid": ({}, lambda x: (0.2 * x + 0.5).clamp(0, 1)),
    "hard_tanh": ({}, F.hardtanh),
    "hard_swish_mobilenet": ({}, F.hardswish),
    "hard_shrink": ({"lambd": 0.5}, F.hardshrink),
    "soft_shrink": ({"lambd": 0.5}, F.softshrink),
    "threshold": ({"threshold": 0.5, "value": 2.0}, lambda x: F.threshold(x, 0.5, 2.0)),
    # A slope of zero multiplies, so here the answer is NaN.
    "leaky_relu": ({"slope": 0.0}, lambda x: F.leaky_relu(x, 0.0)),
}
each_gradient = pytest.mark.parametrize("gradient", [np.inf, -np.inf, np.nan])


def assert_as_in_pytorch(ops, name, gradient):
    options, in_torch = SELECTING[name]
    dY, x = np.full_like(X, gradient), torch.tensor(X, requires_grad=True)
    (expected,) = torch.autograd.grad(in_torch(x), x, torch.tensor(dY))
    dX = op(ops, f"backprop_{name}")(ops.asarray(dY), ops.asarray(X), **options)
    assert_array_equal(ops.to_numpy(dX), expected.numpy())


@each_gradient
@pytest.mark.parametrize("name", SELECTING)
def test_the_kernels(ops, name, gradient):
    assert_as_in_pytorch(ops, name, gradient)


@each_gradient
@pytest.mark.parametrize("name", ["hard_shrink", "soft_shrink", "threshold", "leaky_relu"])
def test_the_layers_on_the_cpu(name, gradient):
    assert_as_in_pytorch(NumpyOps(), name, gradient)


@each_gradient
def test_the_losers_of_a_maximum(ops, gradient):
    dY, which = ops.asarray2f([[gradient]]), ops.asarray2i([[1]])
    assert_array_equal(ops.to_numpy(ops.backprop_maxout(dY, which, 2)), [[[0, gradient]]])
    assert_array_equal(ops.to_numpy(ops.backprop_reduce_max(dY, which, [2])), [[0], [gradient]])
