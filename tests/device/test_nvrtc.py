"""Every kernel compiles for real cards. NVRTC needs neither a GPU nor a driver."""

import ctypes
import locale
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from ops.launchers import launched_kernels

from ops_plugin.device.cuda import nvrtc, thread_locale
from ops_plugin.device.source import KERNELS, KernelId

FAMILIES = sorted(path.stem for path in KERNELS.glob("*.cu"))
SMALL_SOURCE = "__global__ void nothing() {}"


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


@pytest.fixture
def old_nvrtc(monkeypatch):
    """Compiling leaves the thread in the "C" locale, as NVRTC 12.4 does. tests/installs has the real one."""
    from cupy.cuda import nvrtc as bindings

    libc, compile_program = ctypes.CDLL(None), bindings.compileProgram
    libc.newlocale.restype = ctypes.c_void_p

    def compile_and_leak(program, options):
        libc.uselocale(ctypes.c_void_p(libc.newlocale(0, b"C", None)))
        compile_program(program, options)

    monkeypatch.setattr(bindings, "compileProgram", compile_and_leak)
    monkeypatch.setattr(bindings, "getVersion", lambda: (12, 4))
    monkeypatch.setattr(nvrtc, "cached_bytes", lambda key, make: make())
    before = locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    yield
    locale.setlocale(locale.LC_CTYPE, before)


def encoding_after(work):
    """The work gets a thread of its own, so that a lost locale harms no other test."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()
        return thread.submit(locale.nl_langinfo, locale.CODESET).result()


def test_our_kernels_leave_the_locale_alone(old_nvrtc, monkeypatch):
    kernel = KernelId("small", "nothing")

    def fail_to_compile():
        with pytest.raises(RuntimeError, match="could not compile"):
            nvrtc.compile_kernel(kernel, 80)

    monkeypatch.setattr(nvrtc, "family_source", lambda family: SMALL_SOURCE)
    assert encoding_after(lambda: nvrtc.compile_kernel(kernel, 80)) == "UTF-8"
    monkeypatch.setattr(nvrtc, "family_source", lambda family: "not CUDA")
    assert encoding_after(fail_to_compile) == "UTF-8"


def test_cupys_kernels_leave_the_locale_alone(old_nvrtc):
    from cupy.cuda.compiler import _NVRTCProgram

    def compile_cupys():
        _NVRTCProgram(SMALL_SOURCE).compile()

    assert encoding_after(compile_cupys) != "UTF-8"
    thread_locale.keep_locale_in_cupy.__wrapped__()
    assert encoding_after(compile_cupys) == "UTF-8"
