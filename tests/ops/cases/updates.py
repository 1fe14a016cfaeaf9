"""The ops that the optimizer calls."""

import math

import numpy as np
from hypothesis import strategies as st

from ..case import Bad, Case, map_arrays, numpy_ops, sum_of_magnitudes
from .common import WIDTHS, wrong_dtype

STATE = ("weights", "gradient", "mom1", "mom2")


def shorter(name):
    return Bad(f"shorter_{name}", lambda args: {name: args[name][1:]}, ValueError, [name])


def make_adam(rng, shape, mod_rate=1.0):
    state = {name: rng.normal(size=shape) for name in STATE[:3]} | {"mom2": rng.uniform(0.5, 2, shape)}
    return {**state, "beta1": 0.9, "beta2": 0.99, "eps": 1e-3, "learn_rate": 0.1, "mod_rate": mod_rate}


def adam(weights, gradient, mom1, mom2, beta1, beta2, eps, learn_rate, mod_rate):
    mom1, mom2 = beta1 * mom1 + (1 - beta1) * gradient, beta2 * mom2 + (1 - beta2) * gradient**2
    step = learn_rate * mom1 / (mod_rate * np.sqrt(mom2) + eps)
    return weights - step, np.zeros_like(gradient), mom1, mom2


def adam_magnitudes(case, args):
    # A negative rate makes the step add to the weight.
    return sum_of_magnitudes(case, {**args, "learn_rate": -args["learn_rate"]})


def flat_numpy_ops(case, args):
    """NumpyOps takes only vectors."""
    return tuple(flat.reshape(args["weights"].shape) for flat in numpy_ops(case, map_arrays(np.ravel, args)))


def clip_gradient(gradient, threshold):
    values = gradient.ravel().tolist()
    norm = np.nan if np.isnan(gradient).any() else math.hypot(*values)
    return gradient if norm <= threshold else gradient / norm * threshold


def squares_overflow(dtype):
    return {"gradient": np.array([1, -1] * 12, dtype) * (np.finfo(dtype).max / 8), "threshold": 1.0}


SHARED = dict(
    sweep=[{"shape": (size,)} for size in WIDTHS],
    empty=[{"shape": (0,)}, {"shape": (3, 0)}],
    strategies={"shape": st.tuples(st.integers(1, 600))},
)

CASES = [
    Case(
        "adam",
        make_adam,
        adam,
        sizes=[{"shape": (6, 8)}, {"shape": (35,), "mod_rate": 2.5}],
        **SHARED,
        bad=[wrong_dtype("mom2"), *map(shorter, STATE[1:])],
        result_dtype=lambda args: tuple(args[name].dtype for name in STATE),
        error_scale=adam_magnitudes,
        nonfinite="gradient",
        scalars={"learn_rate": 2, "mod_rate": 3, "eps": 1},
        mutates=STATE,
        peers={"NumpyOps": flat_numpy_ops},
    ),
    Case(
        "clip_gradient",
        lambda rng, shape, threshold=0.5: {"gradient": rng.normal(size=shape), "threshold": threshold},
        clip_gradient,
        sizes=[{"shape": (6, 8)}, {"shape": (35,), "threshold": 100.0}, {"shape": (5001,)}],
        **SHARED,
        edges={
            "squares_overflow": squares_overflow,
            "zeros": lambda dtype: {"gradient": np.zeros(8, dtype), "threshold": 0.0},
        },
        bad=[
            wrong_dtype("gradient"),
            Bad("negative", lambda args: {"threshold": -1.0}, ValueError, ["threshold", "-1"]),
        ],
        error_scale=sum_of_magnitudes,
        scalars={"threshold": 2},
        mutates=["gradient"],
    ),
]
