"""Each op takes its arguments in any layout, dtype and place, and refuses bad ones cleanly."""

import itertools
import re

import numpy as np
import pytest

from .case import arrays_in, cast, is_float, map_arrays
from .cases import CASES
from .checks import Call, assert_results, check, check_inplace, check_refused, upload
from .layouts import LAYOUTS

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def cases_with(condition):
    return pytest.mark.parametrize("case", [case for case in CASES if condition(case)], ids=str)


def float_names(case):
    return [name for name, value in case.args().items() if any(map(is_float, arrays_in(value)))]


def shaped_like_destination(case):
    args = case.args()
    others = [name for name in float_names(case) if name != case.inplace]
    return [name for name in others if args[name].shape == args[case.inplace].shape]


def broadcast_first_row(ops, array):
    return ops.xp.broadcast_to(upload(ops, array[:1]), array.shape)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_layouts(ops, case):
    args = case.args()
    names = [name for name in args if arrays_in(args[name])]
    for layout in LAYOUTS:
        print(layout)  # Shown on failure.
        check(ops, case, args, layout)
        for name in names:
            check(ops, case, args, {name: layout})


@cases_with(float_names)
def test_broadcast_input(ops, case):
    for name in [name for name in float_names(case) if name not in case.mutates]:
        args = case.args()
        args[name] = map_arrays(lambda array: np.broadcast_to(array[:1], array.shape), args[name])
        call = Call(ops, case, args)
        call.args[name] = map_arrays(lambda array: broadcast_first_row(ops, array), args[name])
        assert_results(case, args, call.run())


@cases_with(lambda case: case.inplace)
def test_inplace_writes_through_the_view_and_nowhere_else(ops, case):
    for dtype, size in itertools.product(case.dtypes, case.sizes):
        check_inplace(ops, case, case.args(dtype, size))
    for layout in LAYOUTS:
        print(layout)  # Shown on failure.
        check_inplace(ops, case, case.args(), layout)
        check_inplace(ops, case, case.args(), {case.inplace: layout})


@cases_with(lambda case: case.inplace and shaped_like_destination(case))
@pytest.mark.parametrize("shift", [0, 1], ids=["same_array", "a_row_apart"])
def test_inplace_with_overlapping_arguments(ops, case, shift):
    args = case.args()
    other = shaped_like_destination(case)[0]
    rows = np.concatenate([args[other], args[case.inplace][:shift]])
    shared, count = upload(ops, rows), len(args[other])
    call = Call(ops, case, {**args, "inplace": True})
    call.args.update({other: shared[:count], case.inplace: shared[shift:]})
    assert_results(case, {**args, case.inplace: rows[shift:]}, [ops.to_numpy(each) for each in call.start()])


@cases_with(lambda case: case.mutates)
def test_an_update_returns_what_it_overwrites(ops, case):
    call = Call(ops, case, case.args())
    assert list(map(id, call.start())) == [id(call.args[name]) for name in case.mutates]


@cases_with(lambda case: case.inplace or case.mutates)
def test_writing_to_a_broadcast_view_is_refused(ops, case):
    args = case.args()
    name = case.inplace or case.mutates[0]
    call = Call(ops, case, {**args, "inplace": True} if case.inplace else args)
    call.args[name] = broadcast_first_row(ops, args[name])
    with pytest.raises(ValueError, match="broadcast"):
        call.start()
    np.testing.assert_array_equal(ops.to_numpy(call.args[name][0]), args[name][0])


@cases_with(lambda case: len(float_names(case)) > 1)
def test_mixed_float_dtypes(ops, case):
    first = float_names(case)[0]
    for first_dtype, other_dtype in itertools.permutations(case.dtypes, 2):
        args = {**case.args(other_dtype), first: case.args(first_dtype)[first]}
        if case.mutates:
            # Whether the others are rounded to the destination's dtype before or after is left open.
            args = {**cast(cast(args, first_dtype), other_dtype), first: args[first]}
        check(ops, case, args)
        if case.inplace:
            check_inplace(ops, case, args)


@cases_with(lambda case: case.indices)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_index_dtypes_on_either_device(ops, case, dtype):
    args = case.args()
    args.update({name: args[name].astype(dtype) for name in case.indices})
    for count in range(len(case.indices) + 1):
        for host in itertools.combinations(case.indices, count):
            check(ops, case, args, host=host)


@cases_with(lambda case: "lengths" in case.indices)
def test_lengths_may_sum_past_their_own_dtype(ops, case):
    args = case.args(size={**case.sizes[0], "lengths": [100, 120, 90]})
    for host in ((), ["lengths"]):
        check(ops, case, {**args, "lengths": args["lengths"].astype("int8")}, host=host)


@cases_with(lambda case: case.scalars)
def test_scalars_of_any_kind(ops, case):
    counts = all(isinstance(case.args().get(name), int) for name in case.scalars)
    kinds = [int, np.int8, np.int32, np.int64] + (
        [] if counts else [float, np.float16, np.float32, np.float64]
    )
    for dtype, kind in itertools.product(case.dtypes, kinds):
        args = {**case.args(dtype), **case.scalars}
        call = Call(ops, case, {**args, **{name: kind(value) for name, value in case.scalars.items()}})
        assert_results(case, args, call.run())


@pytest.mark.parametrize(
    "case, bad", [pytest.param(case, bad, id=f"{case}-{bad.label}") for case in CASES for bad in case.bad]
)
def test_errors_leave_arrays_unchanged_and_the_next_call_works(ops, case, bad):
    messages = [check_refused(ops, case, bad)]
    if case.indices:
        messages.append(check_refused(ops, case, bad, host=case.indices))
    for pattern, message in itertools.product(bad.mentions, messages):
        assert re.search(pattern, message)


# spaCy gives `flatten` host arrays, and expects them to stay there.
@cases_with(lambda case: float_names(case) and case.name != "flatten")
def test_float_arrays_on_the_host_are_refused_by_name(ops, case):
    for name in float_names(case):
        call = Call(ops, case, case.args(), host=[name])
        with pytest.raises((TypeError, ValueError), match=name):
            call.start()
        call.assert_unchanged()
