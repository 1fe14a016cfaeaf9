"""Batching, the optimizer's ops and the LSTM."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from .cases import LARGE, SMALL
from .records import Case, Data, Size, Work

# Bound by the host, so it is the wall clock that counts.
BATCH = Size("batch", 8192, 256, 256, is_profiled=False)
BETA1, BETA2, EPS, LEARN_RATE = 0.9, 0.999, 1e-8, 0.1
# PyTorch stores its gates as input, forget, cell, output, and thinc as forget, input, output, cell.
THINC_GATES = (1, 0, 3, 2)


def flatten(data: Data) -> Work:
    seqs = data.split("X")
    return Work((seqs,), partial(torch.cat, seqs))


def list2padded(data: Data) -> Work:
    seqs = data.split("X")
    return Work(
        (seqs,),
        lambda: rnn.pad_sequence(sorted(seqs, key=len)[::-1]),
        call=lambda ops, seqs: ops.list2padded(seqs).data,
    )


def adam(data: Data) -> Work:
    X, dY = data.floats("X").ravel(), data.floats("dY").ravel()
    state = weights, gradient, mom1, mom2 = X.clone(), dY.clone(), X / 2, X * X + 1
    step = torch.ones((), device=data.device)
    options = {"lr": LEARN_RATE, "beta1": BETA1, "beta2": BETA2, "eps": EPS, "weight_decay": 0.0}

    def with_torch() -> None:
        torch._fused_adam_(
            [weights], [gradient], [mom1], [mom2], [], [step], amsgrad=False, maximize=False, **options
        )
        gradient.zero_()

    def reference() -> tuple[Tensor, ...]:
        m, v = mom1.lerp(gradient, 1 - BETA1), mom2.lerp(gradient * gradient, 1 - BETA2)
        return weights - LEARN_RATE * m / (v.sqrt() + EPS), torch.zeros_like(gradient), m, v

    return Work((*state, BETA1, BETA2, EPS, LEARN_RATE), with_torch, reference)


def clip_gradient(data: Data) -> Work:
    gradient = data.floats("dY").ravel().clone()
    # The threshold keeps falling, so that every call has to clip.
    thresholds = (0.99**calls for calls in count())
    return Work(
        (gradient,),
        lambda: gradient.mul_((next(thresholds) / gradient.norm()).clamp(max=1)),
        lambda: gradient / gradient.double().norm().item(),
        call=lambda ops, gradient: ops.clip_gradient(gradient, next(thresholds)),
    )


def update_averages(data: Data) -> Work:
    averages, weights, t = data.floats("X").clone(), data.floats("dY"), 90
    rate = 1 - (1 + t) / (10 + t)

    def call(ops: Any, averages: Any, weights: Any) -> Any:
        ops.update_averages(averages, weights, t)
        return averages

    return Work(
        (averages, weights),
        partial(averages.lerp_, weights, rate),
        partial(averages.lerp, weights, rate),
        call=call,
    )


def thinc_params(tensors: Sequence[Tensor]) -> Tensor:
    input_weights, hidden_weights, input_bias, hidden_bias = tensors
    parts = input_weights, input_bias, hidden_weights, hidden_bias
    return torch.cat([part.detach().chunk(4)[gate].ravel() for part in parts for gate in THINC_GATES])


def lstm(is_train: bool, data: Data) -> Work:
    model = torch.nn.LSTM(data.width, data.width, device=data.device).train(is_train)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(data.floats(name, *parameter.shape) / (4 * data.width**0.5))
    lengths = data.lengths.cpu()
    sizes = (lengths > torch.arange(int(lengths.max()))[:, None]).sum(1)
    X, dY, parameters = data.floats("X"), data.floats("dY"), list(model.parameters())
    size_at_t, start = sizes.int().numpy(), torch.zeros((1, 1, data.width), device=data.device)
    args = thinc_params(parameters), start, start, X
    leaf = X.detach().requires_grad_(is_train)
    packed = rnn.PackedSequence(leaf, sizes)

    if not is_train:
        return Work(
            args,
            torch.no_grad()(lambda: model(packed)[0].data),
            call=lambda ops, *args: ops.lstm_forward_inference(*args, size_at_t),
        )

    def with_torch() -> tuple[Tensor, ...]:
        return torch.autograd.grad(model(packed)[0].data, [leaf, *parameters], dY)

    def reference() -> tuple[Tensor, Tensor]:
        dX, *gradients = with_torch()
        return dX, thinc_params(gradients)

    def call(ops: Any, dY: Any, params: Any, *args: Any) -> Any:
        _, state = ops.lstm_forward_training(params, *args, size_at_t)
        return ops.backprop_lstm(dY, size_at_t, params, state)

    return Work((dY, *args), with_torch, reference, call=call)


TRAINING_CASES = [
    *(Case(build.__name__, size, build) for build in (flatten, list2padded) for size in (SMALL, BATCH)),
    *(
        Case(build.__name__, size, build)
        for build in (adam, clip_gradient, update_averages)
        for size in (SMALL, LARGE)
    ),
    # Stock's LSTM gives wrong results.
    Case("lstm_inference", replace(BATCH, has_stock=False), partial(lstm, False)),
    Case("lstm_training", replace(BATCH, has_stock=False), partial(lstm, True)),
]
