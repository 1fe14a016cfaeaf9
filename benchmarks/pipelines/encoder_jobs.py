"""The encoder alone, forward and backward, beside `torch.compile`."""

from functools import partial
from typing import Any

import numpy
from spacy.ml.models import MaxoutWindowEncoder
from thinc.api import get_current_ops, set_dropout_rate

import ops_plugin

from .contest import REPEATS, Contest, Job, repeated, row

DROPOUT, PIECES = 0.1, 3
# Up to this many rows, a pass is so short that a turn repeats it.
FEW_ROWS = 1000


def _torch_encoder(X: Any, blocks: list[list[Any]], dropout: float, form: str = "amax") -> Any:
    import torch
    from torch.nn import functional

    for W, bias, G, b in blocks:
        padded = functional.pad(X, (0, 0, 1, 1))
        Z = functional.linear(torch.cat([padded[:-2], X, padded[2:]], dim=1), W.flatten(0, 1), bias.flatten())
        pieces = Z.view(len(X), -1, PIECES)
        best = pieces.amax(dim=2) if form == "amax" else pieces.max(dim=2).values
        X = X + functional.dropout(functional.layer_norm(best, G.shape, G, b, 1e-8), dropout)
    return X


def encoder(contest: Contest, width: int, depth: int, rows: int, precision: str, **bars: float) -> Job:
    import torch

    inputs = numpy.random.default_rng(0).normal(size=(2, contest.sized(rows, 8), width)).astype("float32")
    models, turns = {}, {}
    for side in ("ours", "stock"):
        with contest.on(side):
            X, dY = get_current_ops().asarray(inputs)
            model = models[side] = set_dropout_rate(
                MaxoutWindowEncoder(width, 1, PIECES, depth).initialize(), DROPOUT
            )
            if side == "ours":
                ops_plugin.accelerate(model, precision=precision)
        turns[side] = lambda model=model, X=X, dY=dY: lambda: model.begin_update(X)[1](dY)

    ours, device = models["ours"], "cpu" if contest.dry_run else "cuda"
    layers = [node for node in ours.walk(order="dfs_pre") if node.param_names]
    weights = [ours.ops.to_numpy(node.get_param(name)) for node in layers for name in node.param_names]
    tensors = [torch.tensor(array, device=device, requires_grad=True) for array in (inputs[0], *weights)]
    X, blocks, dY = (
        tensors[0],
        [tensors[i : i + 4] for i in range(1, len(tensors), 4)],
        torch.tensor(inputs[1], device=device),
    )
    expected = _torch_encoder(X, blocks, 0).detach().cpu().numpy()
    error = abs(ours.ops.to_numpy(ours.predict(ours.ops.asarray(inputs[0]))) - expected).max()
    if not error < (0.1 if precision == "tf32" else 1e-3):
        raise RuntimeError(f"the two encoders differ by {error}")
    compiled = _torch_encoder if contest.dry_run else torch.compile(_torch_encoder, dynamic=False)

    def torch_turn(form: str, tf32: bool) -> Any:
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        return lambda: torch.autograd.grad(compiled(X, blocks, DROPOUT, form), tensors, dY)

    # At this width, PyTorch 2.11 compiles `max` into a backward kernel that can fail its own bounds check.
    forms = ("amax",) if width == 96 else ("amax", "max")
    peers = ("torch", "torch_tf32") if precision == "tf32" else ("torch",)
    turns |= {
        f"{peer} {form}": partial(torch_turn, form, peer != "torch") for peer in peers for form in forms
    }
    contest.seconds(turns, 2)
    yield None
    name = f"encoder/{width} x {depth}, {rows:,} rows{', tf32' if precision == 'tf32' else ''}"
    if rows <= FEW_ROWS:
        turns = {side: lambda turn=turn: repeated(turn()) for side, turn in turns.items()}
    seconds = contest.seconds(turns, 5)
    for peer in peers:
        seconds[peer] = min([seconds.pop(f"{peer} {form}") for form in forms])
    yield row(name, "ms", seconds, 1e3 / (REPEATS if rows <= FEW_ROWS else 1), **bars)


JOBS = {
    f"encoder_{width}_{rows}_{precision}": partial(
        encoder, width=width, depth=depth, rows=rows, precision=precision, **bars
    )
    for width, depth, rows, precision, bars in (
        (96, 4, 1000, "float32", {"torch": 3}),
        (256, 8, 1000, "float32", {"torch": 3}),
        (96, 4, 50_000, "float32", {"torch": 1.1}),
        (256, 8, 50_000, "float32", {}),
        (256, 8, 50_000, "tf32", {"torch": 2}),
    )
}
