"""Group norm and layer norm."""

import math

import numpy as np
from hypothesis import strategies as st

from ..case import WITH_BFLOAT16, Case, backprop, cast, promoted
from .common import (
    BAD_LENGTHS,
    BAD_SUMS,
    SLICE_WIDTHS,
    STREAMED_SIZES,
    bad_scalar,
    huge,
    length_lists,
    other_shape,
    slice_widths,
    spans,
    wrong_dtype,
    wrong_rank,
)


class Groups:
    """Moves between X's shape and (sequences, groups). Without lengths, each row is a sequence."""

    def __init__(self, X, n_groups=1, lengths=None, **_):
        self.shape, self.lengths = X.shape, np.ones(len(X), int) if lengths is None else lengths
        self.grouped = (len(X), n_groups, math.prod(X.shape[1:]) // n_groups)

    def mean(self, values):
        values = values.reshape(self.grouped)
        means = np.zeros((len(self.lengths), self.grouped[1]))
        for i, (start, end) in enumerate(spans(self.lengths)):
            if values[start:end].size:
                means[i] = values[start:end].mean((0, 2), dtype=np.longdouble)
        return means

    def spread(self, statistics):
        rows = np.repeat(statistics, self.lengths.astype(int), axis=0)
        return np.broadcast_to(rows[..., None], self.grouped).reshape(self.shape)

    def pooled(self, values):
        return self.spread(self.mean(values))

    def channels(self, values, otherwise):
        return otherwise if values is None else values.reshape(len(values), *[1] * (len(self.shape) - 2))

    def channel_sums(self, values):
        return values.sum((0, *range(2, values.ndim)))


def group_norm(X, G, b, eps=1e-5, **grouping):
    groups = Groups(X, **grouping)
    mean = groups.mean(X)
    centred = X - groups.spread(mean)
    centred -= groups.pooled(centred)  # What rounding the mean left over.
    rstd = 1 / np.sqrt(groups.mean(centred**2) + eps)
    return centred * groups.spread(rstd) * groups.channels(G, 1) + groups.channels(b, 0), mean, rstd


def backprop_group_norm(dY, X, G, mean, rstd, **grouping):
    groups = Groups(X, **grouping)
    h, q = (X - groups.spread(mean)) * groups.spread(rstd), dY * groups.channels(G, 1)
    dX = groups.spread(rstd) * (q - groups.pooled(q) - h * groups.pooled(q * h))
    return dX, None if G is None else groups.channel_sums(dY * h), groups.channel_sums(dY)


def value_scale(case, args):
    """Y's does not grow with the mean: a large mean must cost no precision."""
    args = cast(args, "float64")
    groups = Groups(**args)
    h, _, rstd = case.expected({**args, "G": None, "b": None})
    gain, bias = groups.channels(args["G"], 1), groups.channels(args["b"], 0)
    return (np.abs(h) + 1) * np.abs(gain) + np.abs(bias), groups.mean(np.abs(args["X"])), rstd


def gradient_scale(case, args):
    dX_dtype, sums_dtype, _ = gradient_dtypes(args)
    # Sums stored as float64 are only as good as the type that they were added in.
    coarseness = 2.0**29 if sums_dtype == "float64" and dX_dtype != "float64" else 1
    args = cast(args, "float64")
    groups = Groups(**args)
    rstd, dY = groups.spread(args["rstd"]), np.abs(args["dY"])
    h, q = np.abs(args["X"] - groups.spread(args["mean"])) * rstd, dY * np.abs(groups.channels(args["G"], 1))
    sums = (groups.channel_sums(terms) * coarseness for terms in (dY * h, dY))
    return rstd * (q + groups.pooled(q) + h * groups.pooled(q * h)), *sums


def statistics_dtype(dtype):
    return np.dtype("float64" if dtype == "float64" else "float32")


def value_dtypes(args):
    return args["X"].dtype, *[statistics_dtype(args["X"].dtype)] * 2


def gradient_dtypes(args):
    dtype = promoted([args["dY"], args["X"]])
    return dtype, *[dtype if args["G"] is None else args["G"].dtype] * 2


def make(rng, width, rows=7, lengths=None, spatial=(), without="", **options):
    """`width` is the channels in one group."""
    channels = width * options.get("n_groups", 1)
    X = rng.normal(1, 3, (rows if lengths is None else sum(lengths), channels, *spatial))
    parameters = {name: None if name in without else rng.normal(size=channels) for name in "Gb"}
    return {
        "X": X,
        **parameters,
        "lengths": None if lengths is None else np.array(lengths, "int32"),
        **options,
    }


def link(args, results, dY):
    grouping = {name: args[name] for name in ("n_groups", "lengths") if name in args}
    return {"dY": dY, "X": args["X"], "G": args["G"], "mean": results[1], "rstd": results[2], **grouping}


def edges(**options):
    def edge(values=lambda X, dtype: X, G=None, b=None, **size):
        def build(dtype):
            args = make(np.random.default_rng(0), **{"width": 24, **options, **size})
            stored = {"X": dtype, "G": G or dtype, "b": b or dtype}
            args["X"] = values((args["X"] - 1) / 3, dtype)
            return {**args, **{name: args[name].astype(stored[name]) for name in stored}}

        return build

    values = {
        "large_mean": lambda X, dtype: X + 1e4,
        "huge": lambda X, dtype: X * huge(dtype),
        "constant": lambda X, dtype: np.full_like(X, 3),
        "huge_constant": lambda X, dtype: np.full_like(X, 2.0 ** round(math.log2(huge(dtype)))),
        "infinity_first": lambda X, dtype: np.where(np.arange(X.shape[1]) == 0, np.inf, X),
    }
    return {
        **{label: edge(change) for label, change in values.items()},
        **{f"ragged_{label}": edge(change, lengths=[3, 40]) for label, change in values.items()},
        "float32_parameters": edge(G="float32", b="float32"),
        "mixed_parameters": edge(G="float64", b="float16"),
    }


def backward(forward):
    def edge(build):
        def linked(dtype):
            args = build(dtype)
            Y, *statistics = forward.expected(args)
            dY = np.random.default_rng(1).normal(size=Y.shape).astype(dtype)
            return link(args, [Y, *cast(statistics, statistics_dtype(dtype))], dY)

        return linked

    return backprop(
        forward,
        backprop_group_norm,
        link,
        of=("X", "G", "b"),
        edges={label: edge(build) for label, build in forward.edges.items()},
        bad=[wrong_dtype("dY"), *map(other_shape, ("dY", "G", "mean", "rstd"))]
        + [*(BAD_LENGTHS + BAD_SUMS if forward.indices else ())],
        result_dtype=gradient_dtypes,
        error_scale=gradient_scale,
        scalars={name: value for name, value in forward.scalars.items() if name != "eps"},
    )


def torch_group_norm(torch, X, G, b, n_groups, lengths, eps=1e-5):
    def norm(X):
        gain = torch.ones(X.shape[1], dtype=X.dtype) if G is None else G
        return torch.nn.functional.group_norm(X, n_groups, gain, b, eps)

    if lengths is None:
        return norm(X)
    # A sequence is one sample, with its rows as the spatial axis.
    return torch.cat(
        [norm(rows.T[None].contiguous())[0].T for rows in X.split(lengths.tolist()) if len(rows)]
    )


def torch_layer_norm(torch, X, G, b, lengths, eps=1e-8):
    if lengths is None:
        return torch.nn.functional.layer_norm(X, X.shape[1:], G, b, eps)
    return torch_group_norm(torch, X, G, b, 1, lengths, eps)


SHARED = dict(dtypes=WITH_BFLOAT16, result_dtype=value_dtypes, error_scale=value_scale, peers={})
BAD = [*map(wrong_dtype, "XGb"), *map(other_shape, "Gb"), wrong_rank("X"), bad_scalar("eps", -1)]

grouped = Case(
    "group_norm",
    lambda rng, n_groups=3, **size: make(rng, n_groups=n_groups, **size),
    group_norm,
    sizes=[
        {"lengths": [3, 1, 5], "width": 8},
        {"lengths": [0, 40, 0, 2], "width": 5, "without": "G"},
        {"width": 24, "eps": 0.25},
        {"width": 24, "without": "Gb"},
        {"rows": 2, "width": 2, "spatial": (5, 7)},
        {"rows": 3, "width": 1, "spatial": (9,), "without": "b"},
        {"rows": 3, "width": 4, "spatial": (7, 7), "without": "G"},
    ],
    sweep=[{"rows": 2, "width": width} for width in SLICE_WIDTHS]
    + [{"lengths": [2, size], "width": 1, "n_groups": 2} for size in STREAMED_SIZES]
    # More slices than a large card has teams, so that each team of the backward pass takes several.
    + [{"rows": 400, "width": 520}],
    empty=[{"rows": 0, "width": 24}, {"lengths": [], "width": 8}, {"lengths": [0, 0], "width": 8}],
    strategies={
        "lengths": st.none() | length_lists(0),
        "width": st.sampled_from([1, 24]),
        "n_groups": st.integers(1, 5),
    },
    edges=edges(n_groups=3),
    bad=[*BAD, bad_scalar("n_groups", 5), bad_scalar("n_groups", 0), *BAD_LENGTHS, *BAD_SUMS],
    indices=["lengths"],
    scalars={"n_groups": 3},
    may_wait=True,
    in_torch=torch_group_norm,
    **SHARED,
)

layer = Case(
    "layer_norm",
    make,
    lambda eps=1e-8, **args: group_norm(eps=eps, **args),
    sizes=[{"width": 24}, {"width": 520, "without": "Gb"}, {"width": 24, "without": "b", "eps": 0.25}],
    sweep=[{"rows": 3, "width": width} for width in SLICE_WIDTHS] + [{"lengths": [3, 0, 9], "width": 24}],
    empty=[{"rows": 0, "width": 24}, {"width": 0}],
    strategies={"rows": st.integers(1, 40), "width": slice_widths},
    edges=edges(),
    bad=BAD,
    scalars={"eps": 1},
    in_torch=torch_layer_norm,
    **SHARED,
)

CASES = [grouped, backward(grouped), layer, backward(layer)]
