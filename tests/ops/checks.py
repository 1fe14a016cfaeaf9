"""Run a case on a device and hold the outcome to the reference. All comparing is done on the host."""

import numpy as np
import pytest

from .case import as_tuple, is_float, map_arrays
from .layouts import embed

# Rounding errors allowed in the type that an op computes in, relative to the size of its terms. CUDA's
# exp, erf and division are each good to about two, and a formula chains a few of them.
ROUNDINGS = 16


def is_emulator(ops):
    return ops.name == "cuda-emulator"


def upload(ops, array):
    array = np.ascontiguousarray(array)
    return ops._device.upload(array) if is_emulator(ops) else ops.xp.asarray(array)


def download(array):
    return None if array is None else array.get()


def spacing(value, dtype):
    return float(np.spacing(np.array(value, dtype)))


def assert_close(actual, expected, scale=None, slack=1):
    """Allow one rounding to the stored dtype, plus the arithmetic's own error if there is a `scale`."""
    assert actual.shape == expected.shape
    if scale is None or not is_float(actual):
        np.testing.assert_array_equal(actual.astype(expected.dtype), expected)
        return
    computed_in = "float64" if actual.dtype == "float64" else "float32"
    with np.errstate(all="ignore"):
        stored = expected.astype(actual.dtype).astype("float64")
        bound = spacing(1, actual.dtype) / 2 * np.abs(expected) + spacing(0, actual.dtype)
        bound = bound + slack * ROUNDINGS * spacing(1, computed_in) * scale
        actual = actual.astype("float64")
        same = (actual == stored) | (np.isnan(actual) & np.isnan(stored))
        wrong = ~(same | (np.isfinite(stored) & np.isfinite(actual) & (np.abs(actual - expected) <= bound)))
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} are wrong, at {np.argwhere(wrong)[:5].tolist()}: "
        f"{actual[wrong][:5].tolist()} should be {expected[wrong][:5].tolist()}"
    )


def error_scales(case, args, count):
    with np.errstate(all="ignore"):
        return as_tuple(case.error_scale(case, args)) if case.error_scale else (None,) * count


def assert_results(case, args, results, dtype=None):
    expected = case.expected(args)
    dtypes = dtype or case.result_dtype(args)
    dtypes = dtypes if isinstance(dtypes, tuple) else (dtypes,) * len(expected)
    scales = error_scales(case, args, len(expected))
    for actual, wanted, float_dtype, scale in zip(results, expected, dtypes, scales, strict=True):
        if wanted is None:
            assert actual is None
            continue
        assert actual.dtype == (float_dtype if is_float(wanted) else wanted.dtype)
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
        assert all(isinstance(array, self.ops.xp.ndarray) for array in arrays)
        if written:
            assert results[0] is self.args[written[0]]
            others = () if self.case.mutates else results[1:]
            return (*(new_values[name] for name in written), *map(download, others))
        address = self.ops._device.address
        inputs = {address(base) for _, base, _, _ in self.buffers}
        assert not any(array.size and address(array) in inputs for array in arrays)
        return tuple(download(result) for result in results)

    def run(self):
        return self.finish(self.start())

    def assert_unchanged(self, but=()):
        new_values = {}
        for name, base, before, view in self.buffers:
            after = download(base)
            if name in but:
                new_values[name] = view(after).copy()
                view(after)[...] = view(before)
            unchanged = after.tobytes() == before.tobytes()
            assert unchanged, f"the buffer of {name} was written where it must not be"
        return new_values


def check(ops, case, args, layout="contiguous", host=()):
    assert_results(case, args, Call(ops, case, args, layout, host).run())


def check_inplace(ops, case, args, layout="contiguous"):
    results = Call(ops, case, {**args, "inplace": True}, layout).run()
    assert_results(
        case, args, results, (args[case.inplace].dtype, *[case.result_dtype(args)] * (len(results) - 1))
    )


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
