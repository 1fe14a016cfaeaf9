"""Layer norm, group norm and renorm."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from .cases import LARGE, LONG, aten
from .records import Case, Data, Work

NARROW, WIDE = (
    replace(LARGE, name=f"n{width}", rows=2**26 // width, width=width, has_stock=False)
    for width in (96, 4096)
)
IMAGES, RAGGED = replace(LONG, name="images"), replace(LARGE, name="ragged")

GROUPS = 8
GROUP_EPS, LAYER_EPS = 1e-5, 1e-8
# Below the norm of every row, so that none is merely copied.
MAX_NORM = 1.0


def inputs(data: Data) -> tuple[Tensor, Tensor, Tensor]:
    return data.floats("X"), data.floats("G", data.width), data.floats("b", data.width)


def layer_norm(data: Data) -> Work:
    X, G, b = inputs(data)
    return Work((X, G, b), partial(aten.native_layer_norm.default, X, G.shape, G, b, LAYER_EPS))


def backprop_layer_norm(data: Data) -> Work:
    (X, G, b), dY = inputs(data), data.floats("dY")
    _, mean, rstd = aten.native_layer_norm.default(X, G.shape, G, b, LAYER_EPS)
    backward = partial(aten.native_layer_norm_backward.default, dY, X, G.shape, mean, rstd, G, b, [True] * 3)
    return Work((dY, X, G, mean, rstd), backward)


def group_layout(as_images: bool, data: Data) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of X, and the samples, channels, positions and groups that PyTorch's kernels take."""
    samples = data.sequences if as_images else data.rows
    sizes = samples, data.width, data.rows // samples, GROUPS
    return sizes[: 3 if as_images else 2], sizes


def group_norm(as_images: bool, data: Data) -> Work:
    (X, G, b), (shape, sizes) = inputs(data), group_layout(as_images, data)
    X = X.view(shape)
    return Work((X, G, b, GROUPS), partial(aten.native_group_norm.default, X, G, b, *sizes, GROUP_EPS))


def backprop_group_norm(as_images: bool, data: Data) -> Work:
    (X, G, b), (shape, sizes) = inputs(data), group_layout(as_images, data)
    X, dY = X.view(shape), data.floats("dY").view(shape)
    _, mean, rstd = aten.native_group_norm.default(X, G, b, *sizes, GROUP_EPS)
    backward = partial(aten.native_group_norm_backward.default, dY, X, mean, rstd, G, *sizes, [True] * 3)
    return Work((dY, X, G, mean, rstd, GROUPS), backward)


def pooled_group_norm(data: Data, X: Tensor, G: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    def means(groups: Tensor) -> Tensor:
        return data.sequence_sums(groups.mean(2)) / data.lengths[:, None]

    groups = X.view(data.rows, GROUPS, -1)
    mean = means(groups)
    centred = groups - mean[data.sequence_of_row][..., None]
    rstd = (means(centred * centred) + GROUP_EPS).rsqrt()
    return (centred * rstd[data.sequence_of_row][..., None]).view(X.shape) * G + b, mean, rstd


def ragged_group_norm(data: Data) -> Work:
    reference = partial(pooled_group_norm, data, *inputs(data))
    return Work((*inputs(data), GROUPS), reference=reference, kwargs={"lengths": data.lengths})


def backprop_ragged_group_norm(data: Data) -> Work:
    (X, G, b), dY = inputs(data), data.floats("dY")
    _, mean, rstd = pooled_group_norm(data, X, G, b)

    def reference() -> tuple[Tensor, ...]:
        leaves = [tensor.detach().requires_grad_() for tensor in (X, G, b)]
        return torch.autograd.grad(pooled_group_norm(data, *leaves)[0], leaves, dY)

    return Work((dY, X, G, mean, rstd, GROUPS), reference=reference, kwargs={"lengths": data.lengths})


def renorm(data: Data) -> Work:
    return Work((data.floats("X"), MAX_NORM), partial(torch.renorm, data.floats("X"), 2, 0, MAX_NORM))


def backprop_renorm(data: Data) -> Work:
    X, dY = data.floats("X"), data.floats("dY")
    leaf = X.detach().requires_grad_()
    Y = torch.renorm(leaf, 2, 0, MAX_NORM)
    return Work((dY, X, MAX_NORM), partial(torch.autograd.grad, Y, leaf, dY, retain_graph=True))


BUILDERS = {
    "layer_norm": layer_norm,
    "backprop_layer_norm": backprop_layer_norm,
    "group_norm": partial(group_norm, False),
    "backprop_group_norm": partial(backprop_group_norm, False),
    "renorm": renorm,
    "backprop_renorm": backprop_renorm,
}
NORM_CASES = [
    *(Case(op, size, BUILDERS[op]) for op in BUILDERS for size in (NARROW, LARGE, WIDE)),
    Case("group_norm", IMAGES, partial(group_norm, True)),
    Case("backprop_group_norm", IMAGES, partial(backprop_group_norm, True)),
    Case("group_norm", RAGGED, ragged_group_norm),
    Case("backprop_group_norm", RAGGED, backprop_ragged_group_norm),
]
