"""Diagonals, triangles and tiles."""

import numpy as np
from hypothesis import strategies as st

from ..case import FLOATS, Bad, Case, backprop, sum_of_magnitudes
from .common import WIDTHS, not_numbers, widths, wrong_dtype, wrong_rank


def by_torch(function):
    """A peer from function(torch, **arguments as tensors)."""

    def peer(case, args):
        import torch

        tensors = {name: torch.tensor(v) if isinstance(v, np.ndarray) else v for name, v in args.items()}
        return function(torch, **tensors).numpy()

    return {"PyTorch": peer}


def pull_back(torch, function, shape, dY):
    """The gradient of a linear function, which is the same at any input."""
    X = torch.zeros(shape, dtype=dY.dtype, requires_grad=True)
    return torch.autograd.grad(function(X), X, dY)[0]


def shapes(*all_shapes, **rest):
    return [{"shape": shape, **rest} for shape in all_shapes]


def replaced(name, value, error=ValueError):
    return Bad(f"{name}={value}", lambda args: {name: value}, error, [name])


def torch_trace(X):
    return X.diagonal(dim1=-2, dim2=-1).sum(-1)


stacks = st.tuples(st.integers(1, 4), st.integers(1, 20), widths)

trace = Case(
    "trace",
    lambda rng, shape: {"X": rng.normal(size=shape)},
    lambda X: np.trace(X, axis1=-2, axis2=-1),
    sizes=shapes((5, 6, 8), (2, 3, 7, 4)),
    # Around the lengths at which more threads share a diagonal.
    sweep=shapes(*((2, n, n + 1) for n in (1, 3, 16, 17, 33, 256, 257)), (300, 2, 2)),
    empty=shapes((0, 3, 3), (2, 0, 3), (2, 3, 0)),
    strategies={"shape": stacks},
    bad=[not_numbers("X"), wrong_rank("X")],
    error_scale=sum_of_magnitudes,
    peers=by_torch(lambda torch, X: torch_trace(X)),
)
backprop_trace = backprop(
    trace,
    lambda dY, shape: np.where(np.eye(*shape[-2:], dtype=bool), dY[..., None, None], 0.0),
    lambda args, results, dY: {"dY": dY, "shape": args["X"].shape},
    bad=[not_numbers("dY"), replaced("shape", (4, 6, 8)), replaced("shape", (5,))],
    error_scale=None,
    peers=by_torch(lambda torch, dY, shape: pull_back(torch, torch_trace, shape, dY)),
)

triu = Case(
    "triu",
    lambda rng, shape, k=0: {"X": rng.normal(size=shape), "k": k},
    lambda X, k: np.triu(X, k),
    sizes=[*shapes((3, 6, 24), k=1), *shapes((9, 5), k=-2), *shapes((2, 2, 8, 8))],
    sweep=[
        *shapes(*((3, width) for width in WIDTHS), (2, 9000), (300, 8), k=1),
        *({"shape": (5, 8), "k": k} for k in (-(2**30), -5, -4, 7, 8, 2**30)),
    ],
    empty=shapes((0, 3, 3), (0, 3), (3, 0)),
    strategies={"shape": stacks, "k": st.integers(-22, 72)},
    bad=[wrong_rank("X"), replaced("k", 0.5, TypeError)],
    dtypes=(*FLOATS, "int64"),
    scalars={"k": -1},
    peers=by_torch(lambda torch, X, k: X.triu(k)),
)
backprop_triu = backprop(
    triu,
    lambda dY, k: np.triu(dY, k),
    lambda args, results, dY: {"dY": dY, "k": args["k"]},
    bad=[wrong_rank("dY")],
    dtypes=FLOATS,
    peers=by_torch(lambda torch, dY, k: pull_back(torch, lambda X: X.triu(k), dY.shape, dY)),
)


def untiled(dY, reps):
    reps = (reps,) if isinstance(reps, int) else reps
    return tuple(np.array(dY.shape) // ((1,) * (dY.ndim - len(reps)) + reps))


def sum_tiles(dY, reps):
    """Tiles the positions, so that each entry of dY goes back to where `numpy.tile` took it from."""
    shape = untiled(dY, reps)
    size = int(np.prod(shape))
    sources = np.tile(np.arange(size).reshape(shape), reps)
    return np.bincount(sources.ravel(), dY.ravel(), size).astype("float64").reshape(shape)


backprop_tile = Case(
    "backprop_tile",
    lambda rng, shape, reps: {"dY": rng.normal(size=np.tile(np.empty(shape), reps).shape), "reps": reps},
    sum_tiles,
    sizes=[*shapes((3, 8), reps=(2, 3)), *shapes((4, 5), reps=3), *shapes((2, 3, 8), reps=(4, 1))],
    sweep=[
        *shapes(*((2, width) for width in (1, 3, 4, 7, 8, 33, 260)), reps=2),
        # Many repeats of the first axis are summed in stages.
        *({"shape": (1, 8), "reps": (n, 1)} for n in (127, 128, 129, 257)),
        # So are many repeats of a later one.
        *({"shape": (3, width), "reps": (1, n)} for width in (1, 8) for n in (128, 129, 16385)),
        *shapes((3, 2), reps=(1, 1)),
    ],
    empty=shapes((0, 4), (3, 0), reps=(2, 3)),
    strategies={"shape": stacks, "reps": st.tuples(st.integers(1, 3), st.integers(1, 3))},
    bad=[wrong_dtype("dY"), *(replaced("reps", reps) for reps in (0, 5, (1, 2, 3)))],
    error_scale=sum_of_magnitudes,
    peers=by_torch(lambda torch, dY, reps: pull_back(torch, lambda X: X.tile(reps), untiled(dY, reps), dY)),
)

eye = Case(
    "eye",
    lambda rng, n, m=None, dtype="float32": {"n": n, "m": m, "dtype": dtype},
    lambda n, m, dtype: np.eye(n, m, dtype=dtype),
    sizes=[{"n": 5, "m": 7}, {"n": 4}, {"n": 300, "m": 270}],
    sweep=[{"n": 3, "m": 2, "dtype": dtype} for dtype in (*FLOATS, "int32", "uint64")],
    empty=[{"n": 0}, {"n": 3, "m": 0}],
    strategies={"n": widths, "m": widths},
    bad=[replaced("n", -1), replaced("m", 1.5, TypeError)],
    dtypes=["float32"],
    result_dtype=lambda args: np.dtype(args["dtype"]),
    scalars={"n": 3, "m": 4},
    peers=by_torch(lambda torch, n, m, dtype: torch.eye(n, m)),
)

CASES = [trace, backprop_trace, triu, backprop_triu, backprop_tile, eye]
