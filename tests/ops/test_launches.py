"""What the ops ask of the device: which kernels, how many launches, how many waits."""

import re

import pytest

from ops_plugin.device.source import KERNELS

from .cases import BY_NAME, CASES
from .checks import Call
from .launchers import LAUNCHERS, launched_kernels


def counts_of(ops, case, args, **placement):
    call = Call(ops, case, args, **placement)
    before = ops._device.counts.copy()
    call.start()
    return ops._device.counts - before


def kernels_defined(path):
    code = re.sub(r"//.*|__launch_bounds__\s*\([^)]*\)", "", path.read_text())
    names = re.findall(r"__global__\s+void\s+(\w+)\s*\(", code)
    assert len(names) == code.count("__global__"), f"a kernel in {path.name} was not recognised"
    return names


@pytest.mark.sanitizer
@pytest.mark.parametrize("name", LAUNCHERS)
def test_small_shapes(ops, name):
    LAUNCHERS[name](ops)


def test_every_kernel_has_a_case():
    launched = {(kernel.family, kernel.expression.split("<")[0]) for kernel in launched_kernels()}
    defined = {(path.stem, name) for path in KERNELS.glob("*.cu") for name in kernels_defined(path)}
    assert defined
    assert defined - launched == set()
    # A kernel in a header is launched as part of whichever family includes it.
    in_headers = {name for path in KERNELS.glob("*.cuh") for name in kernels_defined(path)}
    assert in_headers - {name for _, name in launched} == set()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_runs_kernels_and_waits_at_most_once(emulator_ops, case):
    for size in case.sizes:
        args = case.args(size=size)
        checks_device_data = case.may_wait and any(args[name] is not None for name in case.indices)
        for layout in ("contiguous", "reversed"):
            counts = counts_of(emulator_ops, case, args, layout=layout)
            assert counts["launches"] >= 1
            assert counts["stray_launches"] == 0
            assert counts["waits"] <= checks_device_data


@pytest.mark.parametrize("case", [case for case in CASES if case.indices], ids=str)
def test_host_indices_need_no_wait(emulator_ops, case):
    assert counts_of(emulator_ops, case, case.args(), host=case.indices)["waits"] == 0


def test_pad_is_one_launch_for_the_list(emulator_ops):
    case = BY_NAME["pad"]
    counts = counts_of(emulator_ops, case, case.args(size={"lengths": [3, 1, 2] * 50, "row": (8,)}))
    assert counts["launches"] == 1
    assert counts["uploads"] <= 1
