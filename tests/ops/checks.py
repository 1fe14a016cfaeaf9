"""Run a case on a backend and hold the outcome to the reference. All comparing is done on the host.

The parity suite runs these checks on any backend, through its public methods, and shows their messages.
"""

import itertools

import numpy as np
import pytest

from .case import arrays_in, as_tuple, cast, is_float, map_arrays
from .layouts import embed

# Rounding errors allowed in the type that an op computes in, relative to the size of its terms. CUDA's
# exp, erf and division are each good to about two, and a formula chains a few of them.
ROUNDINGS = 16


def is_emulator(ops):
    return ops.name == "cuda-emulator"


def upload(ops, array):
    """The emulator's own upload ends each array at a guard page. A backend on the CPU needs the copy."""
    array = np.array(array, order="C", ndmin=1)
    return ops._device.upload(array) if is_emulator(ops) else ops.asarray(array)


def download(array):
    return None if array is None else array.get()


def spacing(value, dtype):
    return float(np.spacing(np.array(value, dtype)))


def wrong_values(actual, expected, scale, slack):
    if scale is None or not is_float(actual):
        actual = actual.astype(expected.dtype)
        return (actual != expected) & ((actual == actual) | (expected == expected))
    computed_in = "float64" if actual.dtype == "float64" else "float32"
    stored = expected.astype(actual.dtype).astype("float64")
    bound = spacing(1, actual.dtype) / 2 * np.abs(expected) + spacing(0, actual.dtype)
    bound = bound + slack * ROUNDINGS * spacing(1, computed_in) * scale
    actual = actual.astype("float64")
    same = (actual == stored) | (np.isnan(actual) & np.isnan(stored))
    return ~(same | (np.isfinite(stored) & np.isfinite(actual) & (np.abs(actual - expected) <= bound)))


def assert_close(actual, expected, scale=None, slack=1):
    """Allow one rounding to the stored dtype, plus the arithmetic's own error if there is a `scale`."""
    assert actual.shape == expected.shape, f"gives shape {actual.shape}, not {expected.shape}"
    with np.errstate(all="ignore"):
        wrong = wrong_values(actual, expected, scale, slack)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} values differ: "
        f"{actual[wrong][0]!s} at {np.argwhere(wrong)[0].tolist()} should be {expected[wrong][0]!s}"
    )


def error_scales(case, args, count):
    with np.errstate(all="ignore"):
        return as_tuple(case.error_scale(case, args)) if case.error_scale else (None,) * count


def assert_results(case, args, results, dtype=None):
    expected = case.expected(args)
    dtypes = dtype or case.result_dtype(args)
    dtypes = dtypes if isinstance(dtypes, tuple) else (dtypes,) * len(expected)
    scales = error_scales(case, args, len(expected))
    assert len(results) == len(expected), f"gives {len(results)} results, not {len(expected)}"
    for actual, wanted, float_dtype, scale in zip(results, expected, dtypes, scales, strict=True):
        if wanted is None:
            assert actual is None, "gives an array, not None"
            continue
        assert actual is not None, "gives None"
        wanted_dtype = float_dtype if is_float(wanted) else wanted.dtype
        assert actual.dtype == wanted_dtype, f"gives {actual.dtype}, not {wanted_dtype}"
        assert_close(actual, wanted, scale)


class Call:
    """Arguments placed on a device, with the buffers behind them kept for inspection."""

    def __init__(self, ops, case, args, layout="contiguous", host=()):
        """`layout` is a name, or a dict of them by argument. The arguments in `host` are not uploaded."""
        self.ops, self.case = ops, case
        self.buffers = []
        self.args = {}
        for name, value in args.items():
            if name in host:
                self.args[name] = value
            else:
                chosen = layout if isinstance(layout, str) else layout.get(name, "contiguous")
                self.args[name] = map_arrays(lambda a, n=name, c=chosen: self._place(n, a, c), value)

    def _place(self, name, array, layout):
        before, view = embed(array, layout)
        base = upload(self.ops, before)
        self.buffers.append((name, base, before, view))
        return view(base)

    def start(self):
        return as_tuple(getattr(self.ops, self.case.name)(**self.args))

    def finish(self, results):
        """The results on the host, once it is clear that nothing else was written."""
        written = (self.case.inplace,) if self.args.get("inplace") else self.case.mutates
        new_values = self.assert_unchanged(but=written)
        arrays = [result for result in results if result is not None]
        for array in arrays:
            assert isinstance(array, self.ops.xp.ndarray), f"gives a {type(array)}, not the backend's array"
        if written:
            # thinc's `scatter_add` returns nothing.
            is_returned = results[0] is self.args[written[0]] or (self.case.mutates and not arrays)
            assert is_returned, f"gives a new array, where it should overwrite {written[0]}"
            others = () if self.case.mutates else results[1:]
            return (*(new_values[name] for name in written), *map(self._on_host, others))
        for array, (name, base, _, _) in itertools.product(arrays, self.buffers):
            assert not self.ops.xp.may_share_memory(array, base), f"gives a view of {name}"
        return tuple(map(self._on_host, results))

    def _on_host(self, array):
        return None if array is None else self.ops.to_numpy(array).copy()

    def run(self):
        return self.finish(self.start())

    def assert_unchanged(self, but=()):
        new_values = {}
        for name, base, before, view in self.buffers:
            after = self._on_host(base)
            if name in but:
                new_values[name] = view(after).copy()
                view(after)[...] = view(before)
            unchanged = after.tobytes() == before.tobytes()
            assert unchanged, f"writes to the buffer of {name} where it must not"
        return new_values


def check(ops, case, args, layout="contiguous", host=()):
    assert_results(case, args, Call(ops, case, args, layout, host).run())


def check_inplace(ops, case, args, layout="contiguous"):
    results = Call(ops, case, {**args, "inplace": True}, layout).run()
    assert_results(
        case, args, results, (args[case.inplace].dtype, *[case.result_dtype(args)] * (len(results) - 1))
    )


def check_nonfinite(ops, case, dtype):
    rng = np.random.default_rng(0)
    args = case.args(dtype)
    for array in arrays_in(args[case.nonfinite or next(iter(args))]):
        positions = rng.choice(array.size, array.size // 6, replace=False)
        array.flat[positions] = np.resize([np.nan, np.inf, -np.inf], len(positions))
    check(ops, case, args)


def check_peer(ops, case, peer):
    args = case.args()
    theirs = as_tuple(case.peers[peer](case, args))
    scales = error_scales(case, args, len(theirs))
    for ours, other, scale in zip(Call(ops, case, args).run(), theirs, scales, strict=True):
        # Both sides round.
        assert_close(ours, cast(other, "float64"), scale, slack=2)


def check_refused(ops, case, bad, host=()):
    """Gives the error's message."""
    good = case.args()
    call = Call(ops, case, {**good, **bad.change(good)}, host=host)
    if case.inplace:
        call.args["inplace"] = True
    with pytest.raises(bad.error) as raised:
        call.start()
    call.assert_unchanged()
    check(ops, case, good)
    return str(raised.value)
