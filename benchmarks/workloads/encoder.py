"""spaCy's window encoder alone, forward and backward, beside `torch.compile`."""

from collections.abc import Sequence
from functools import partial
from statistics import median

import numpy
import torch
from spacy.ml.models import MaxoutWindowEncoder
from thinc.api import Model, fix_random_seed, set_dropout_rate, use_ops
from torch import Tensor
from torch.nn import functional

from .. import checks
from ..workload import MILLI, Call, Context, Timed, Workload

DROPOUT, PIECES = 0.1, 3
# Up to this many rows, a pass is so short that several are timed together.
FEW_ROWS, REPEATS = 1000, 10
N_CALLS = 5


def torch_encoder(X: Tensor, weights: Sequence[Tensor], dropout: float, form: str) -> Tensor:
    for start in range(0, len(weights), 4):
        W, bias, G, b = weights[start : start + 4]
        padded = functional.pad(X, (0, 0, 1, 1))
        Z = functional.linear(torch.cat([padded[:-2], X, padded[2:]], dim=1), W.flatten(0, 1), bias.flatten())
        pieces = Z.view(len(X), -1, PIECES)
        best = pieces.amax(dim=2) if form == "amax" else pieces.max(dim=2).values
        X = X + functional.dropout(functional.layer_norm(best, G.shape, G, b, 1e-8), dropout)
    return X


def _with_torch(context: Context, model: Model, inputs: numpy.ndarray) -> tuple[list[Call], Call]:
    layers = [node for node in model.walk(order="dfs_pre") if node.param_names]
    arrays = [*inputs, *(node.get_param(name) for node in layers for name in node.param_names)]
    device = "cuda" if context.on_card else "cpu"
    X, dY, *weights = (torch.tensor(array, device=device, requires_grad=True) for array in arrays)
    compiled = torch_encoder if context.dry_run else torch.compile(torch_encoder, dynamic=False)
    torch.set_float32_matmul_precision("high" if context.side.name == "torch_tf32" else "highest")
    context.cleanup.callback(torch.set_float32_matmul_precision, "highest")

    def step(form: str) -> object:
        return torch.autograd.grad(compiled(X, weights, DROPOUT, form), [X, *weights], dY)

    # At this width, PyTorch 2.11 compiles `max` into a backward kernel that can fail its own bounds check.
    forms = ("amax",) if X.shape[1] == 96 else ("amax", "max")
    return [partial(step, form) for form in forms], lambda: [
        torch_encoder(X, weights, 0, "amax").numpy(force=True)
    ]


def encoder(width: int, depth: int, n_rows: int, precision: str, context: Context) -> Timed:
    make = partial(MaxoutWindowEncoder, context.sized(width, 16), 1, PIECES, context.sized(depth, 1))
    fix_random_seed(0)
    with use_ops("numpy"):
        source = make().initialize()
    shape = 2, context.sized(n_rows, 8), context.sized(width, 16)
    inputs = numpy.random.default_rng(0).standard_normal(shape, "float32")
    if context.side.name.startswith("torch"):
        steps, answer = _with_torch(context, source, inputs)
    else:
        model = set_dropout_rate(make().from_bytes(source.to_bytes()), DROPOUT)
        X, dY = context.side.accelerate(model, precision).ops.asarray(inputs)
        steps, answer = [lambda: model.begin_update(X)[1](dY)], lambda: [model.ops.to_numpy(model.predict(X))]
    repeats = context.sized(REPEATS if n_rows <= FEW_ROWS else 1, 1)

    def repeat(step: Call) -> None:
        for _ in range(repeats):
            step()

    def fastest(seconds: list[float]) -> dict[str, float]:
        return {"ms": MILLI / repeats * min(median(seconds[i :: len(steps)]) for i in range(len(steps)))}

    for step in steps * context.sized(2, 1):
        step()
    return Timed(
        [partial(repeat, step) for step in steps] * context.sized(N_CALLS, 1), answer=answer, figures=fastest
    )


WORKLOADS = [
    Workload(
        f"encoder/{width} x {depth}, {n_rows:,} rows{', tf32' if precision == 'tf32' else ''}",
        "ms",
        partial(encoder, width, depth, n_rows, precision),
        partial(checks.close_arrays, 1e-2 if precision == "tf32" else 1e-4),
        sides=("ours", "torch", "stock", *["torch_tf32"] * (precision == "tf32")),
    )
    for width, depth, n_rows, precision in (
        (96, 4, 1000, "float32"),
        (256, 8, 1000, "float32"),
        (96, 4, 50_000, "float32"),
        (256, 8, 50_000, "float32"),
        (256, 8, 50_000, "tf32"),
    )
]
