"""Each op gives the reference's values."""

import inspect

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from thinc.api import Ops

from .case import arrays_in, is_float, map_arrays
from .cases import CASES
from .checks import Call, check, check_nonfinite, check_peer, is_emulator
from .layouts import LAYOUTS

each_case = pytest.mark.parametrize("case", CASES, ids=str)
each_dtype = pytest.mark.parametrize(
    "case, dtype", [(case, dtype) for case in CASES for dtype in case.dtypes], ids=str
)


@each_dtype
def test_reference(ops, case, dtype):
    for size in case.sizes:
        check(ops, case, case.args(dtype, size))


# bfloat16 is dispatched exactly as float16 is.
@pytest.mark.parametrize(
    "case, dtype", [(case, dtype) for case in CASES for dtype in case.dtypes if dtype != "bfloat16"], ids=str
)
def test_both_sides_of_dispatch_thresholds(ops, case, dtype):
    for size in case.sweep:
        print(size)  # Shown on failure.
        check(ops, case, case.args(dtype, size))


@each_case
def test_empty_input(ops, case):
    for size in case.empty:
        for dtype in case.dtypes:
            check(ops, case, case.args(dtype, size))


@pytest.mark.parametrize("case, edge", [(case, edge) for case in CASES for edge in case.edges], ids=str)
def test_edge_values(ops, case, edge):
    for dtype in case.dtypes:
        check(ops, case, case.edges[edge](dtype))


@pytest.mark.parametrize(
    "case, dtype",
    [(case, dtype) for case in CASES for dtype in case.dtypes if is_float(np.empty(0, dtype))],
    ids=str,
)
def test_nan_and_infinities(ops, case, dtype):
    check_nonfinite(ops, case, dtype)


@each_case
@settings(
    max_examples=10,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(data=st.data())
def test_drawn_sizes_and_layouts(ops, case, data):
    size = data.draw(st.fixed_dictionaries(case.strategies))
    args = case.args(data.draw(st.sampled_from(case.dtypes)), size, seed=data.draw(st.integers(0, 999)))
    layouts = {name: data.draw(st.sampled_from(list(LAYOUTS))) for name in args if arrays_in(args[name])}
    check(ops, case, args, layouts)


@pytest.mark.parametrize("case, peer", [(case, peer) for case in CASES for peer in case.peers], ids=str)
def test_parity(ops, case, peer):
    check_peer(ops, case, peer)


@pytest.mark.parametrize("case", [case for case in CASES if case.gradient], ids=str)
def test_gradient_matches_finite_differences(ops, case):
    forward, step = case.gradient.forward, 1e-6
    rng = np.random.default_rng(1)
    for size in forward.sizes:
        args = forward.args("float64", size)
        results = Call(ops, forward, args).run()
        dY = rng.normal(size=results[0].shape)
        gradients = Call(ops, case, case.gradient.link(args, results, dY)).run()
        for name, gradient in zip(case.gradient.of, gradients, strict=True):
            if args[name] is None:
                continue
            direction = rng.normal(size=args[name].shape)
            ahead, behind = (
                Call(ops, forward, {**args, name: args[name] + distance * direction}).run()[0]
                for distance in (step, -step)
            )
            slope = np.sum(dY * (ahead - behind)) / (2 * step)
            assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6, abs=1e-6)


@each_case
def test_same_bits_every_time(ops, case, monkeypatch):
    def bits(args):
        return map_arrays(np.ndarray.tobytes, list(Call(ops, case, args).run()))

    for size in case.sizes:
        args = case.args(size=size)
        first = bits(args)
        with monkeypatch.context() as patch:
            if is_emulator(ops):
                patch.setattr(ops._device, "reverse", True)
            same = bits(args) == first
        assert same, size


@pytest.mark.parametrize("case", [case for case in CASES if hasattr(Ops, case.name)], ids=str)
def test_parameters_and_defaults_are_thincs(ops, case):
    def parameters(backend):
        signature = inspect.signature(getattr(backend, case.name))
        return [(each.name, each.kind, each.default) for each in signature.parameters.values()]

    assert parameters(type(ops)) == parameters(Ops)
