"""Activations with parameters, gelu_approx, sigmoid, softmax and the dropout mask."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .cases import LARGE, SMALL, aten, elementwise_cases, gradient
from .norm_cases import IMAGES, NARROW, WIDE, group_layout
from .records import Case, Data, Work

DROP = 0.25

# The arguments that have no default, then PyTorch's forward and backward kernels.
ACTIVATIONS: dict[str, tuple] = {
    "leaky_relu": ((), F.leaky_relu, lambda dY, X: aten.leaky_relu_backward.default(dY, X, 0.01, False)),
    "elu": ((), F.elu, lambda dY, X: aten.elu_backward.default(dY, 1, 1, 1, False, X)),
    "softplus": ((), F.softplus, lambda dY, X: aten.softplus_backward.default(dY, X, 1, 20)),
    "hard_shrink": ((), F.hardshrink, lambda dY, X: aten.hardshrink_backward.default(dY, X, 0.5)),
    "soft_shrink": ((), F.softshrink, lambda dY, X: aten.softshrink_backward.default(dY, X, 0.5)),
    "threshold": (
        (1.0, -1.0),
        lambda X: F.threshold(X, 1.0, -1.0),
        lambda dY, X: aten.threshold_backward.default(dY, X, 1.0),
    ),
    "gelu_approx": (
        (),
        partial(F.gelu, approximate="tanh"),
        partial(aten.gelu_backward.default, approximate="tanh"),
    ),
    "sigmoid": ((), torch.sigmoid, aten.sigmoid_backward.default),
}


def activation(name: str, data: Data) -> Work:
    parameters, forward, _ = ACTIVATIONS[name]
    return Work((data.floats("X"), *parameters), partial(forward, data.floats("X")))


def backprop_activation(name: str, data: Data) -> Work:
    parameters, forward, backward = ACTIVATIONS[name]
    dY, saved = data.floats("dY"), forward(data.floats("X")) if name == "sigmoid" else data.floats("X")
    return Work(
        (dY, saved, *parameters),
        partial(backward, dY, saved),
        lambda: backward(dY.float(), saved.float()).to(dY.dtype),
    )


def prelu(is_shared: bool, data: Data) -> Work:
    X, W = data.floats("X"), data.floats("W", 1 if is_shared else data.width)
    return Work((X, W), partial(F.prelu, X, W), call=lambda ops, *args: ops.prelu(*args))


def backprop_prelu(is_shared: bool, data: Data) -> Work:
    X, W = data.floats("X"), data.floats("W", 1 if is_shared else data.width)
    dY = data.floats("dY") / 64  # Or a shared slope's gradient would overflow float16.

    def backward(dY: Tensor, X: Tensor, W: Tensor) -> tuple[Tensor, Tensor]:
        dX, terms = aten._prelu_kernel_backward.default(dY, X, W)
        return dX, terms.sum_to_size(W.shape)

    return Work(
        (dY, X, W),
        partial(backward, dY, X, W),
        lambda: [part.to(X.dtype) for part in backward(dY.float(), X.float(), W.float())],
        call=lambda ops, *args: ops.backprop_prelu(*args),
    )


def images(name: str, data: Data) -> Tensor:
    return data.floats(name).view(group_layout(True, data)[0])


def prelu_of_images(data: Data) -> Work:
    X, W = images("X", data), data.floats("W", data.width)
    return Work((X, W), partial(F.prelu, X, W), kwargs={"axis": 1})


def backprop_prelu_of_images(data: Data) -> Work:
    dY, X, W = images("dY", data), images("X", data), data.floats("W", data.width)

    def backward() -> tuple[Tensor, Tensor]:
        dX, terms = aten._prelu_kernel_backward.default(dY, X, W[:, None])
        return dX, terms.sum((0, 2))

    return Work((dY, X, W), backward, kwargs={"axis": 1})


def softmax(data: Data) -> Work:
    return Work((data.floats("X"),), partial(torch.softmax, data.floats("X"), 1))


def backprop_softmax(data: Data) -> Work:
    Y, dY = data.floats("X").softmax(1), data.floats("dY")
    return Work((Y, dY), partial(aten._softmax_backward_data.default, dY, Y, 1, Y.dtype))


def softmax_down_sequences(data: Data, X: Tensor) -> Tensor:
    powers = X.exp()
    return powers / data.sequence_sums(powers)[data.sequence_of_row]


def softmax_sequences(data: Data) -> Work:
    X = data.floats("X")
    return Work((X, data.lengths), reference=partial(softmax_down_sequences, data, X))


def backprop_softmax_sequences(data: Data) -> Work:
    X, dY, forward = data.floats("X"), data.floats("dY"), partial(softmax_down_sequences, data)
    return Work((dY, forward(X), data.lengths), reference=partial(gradient, forward, X, dY))


def dropout_mask(data: Data) -> Work:
    shape, keep = (data.rows, data.width), 1 - DROP

    def verify(result: Any) -> None:
        mask = torch.from_dlpack(result)
        dropped = (mask == 0).sum().item() / mask.numel()
        is_scaled = ((mask == 0) | ((mask * keep - 1).abs() < 1e-6)).all()
        six_sigma = 6 * (DROP * keep / mask.numel()) ** 0.5
        if mask.shape != shape or not is_scaled or abs(dropped - DROP) > six_sigma:
            raise ValueError(f"the mask is {mask.shape}, drops {dropped:.5f} and has maximum {mask.max()}")

    def torch_mask() -> Tensor:
        return torch.empty(shape, device=data.device).bernoulli_(keep).div_(keep)

    return Work((shape, DROP), torch_mask, verify=verify)


def activation_cases() -> Iterator[Case]:
    for name in ACTIVATIONS:
        yield from elementwise_cases(name, partial(activation, name))
        yield from elementwise_cases(f"backprop_{name}", partial(backprop_activation, name))
    for name, is_shared in (("prelu", False), ("prelu_shared", True)):
        yield from elementwise_cases(name, partial(prelu, is_shared))
        yield from elementwise_cases(f"backprop_{name}", partial(backprop_prelu, is_shared))
    yield Case("prelu", IMAGES, prelu_of_images)
    yield Case("backprop_prelu", IMAGES, backprop_prelu_of_images)


def softmax_cases(op: str, build: Callable[[Data], Work]) -> list[Case]:
    return [Case(op, size, build) for size in (SMALL, LARGE, NARROW, WIDE)]


ACTIVATION_CASES = list(activation_cases())
SOFTMAX_CASES = [
    *softmax_cases("softmax", softmax),
    *softmax_cases("backprop_softmax", backprop_softmax),
    Case("softmax_sequences", LARGE, softmax_sequences),
    Case("backprop_softmax_sequences", LARGE, backprop_softmax_sequences),
    Case("get_dropout_mask", SMALL, dropout_mask),
    Case("get_dropout_mask", LARGE, dropout_mask),
]
