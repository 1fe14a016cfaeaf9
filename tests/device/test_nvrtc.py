"""Every kernel compiles for real cards. NVRTC needs neither a GPU nor a driver."""

import re

import pytest
from ops.launchers import launched_kernels

from ops_plugin.device.cuda import nvrtc
from ops_plugin.device.source import KERNELS

FAMILIES = sorted(path.stem for path in KERNELS.glob("*.cu"))


def instantiations(family):
    """For each kernel and choice of types, the one with the largest numbers: the widest vectors."""
    chosen = {}
    kernels = [kernel for kernel in launched_kernels() if kernel.family == family]
    for kernel in sorted(kernels, key=lambda kernel: list(map(int, re.findall(r"\d+", kernel.expression)))):
        chosen[re.sub(r"\b\d+\b", "N", kernel.expression)] = kernel
    return list(chosen.values())


@pytest.mark.parametrize("arch", [75, 90])
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_compile(family, arch):
    kernels = instantiations(family)
    assert kernels
    for kernel in kernels:
        cubin, mangled_name = nvrtc.compile_kernel(kernel, arch)
        assert cubin.startswith(b"\x7fELF")
        assert kernel.expression.split("<")[0] in mangled_name
        assert mangled_name.encode() in cubin
