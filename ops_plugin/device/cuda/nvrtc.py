"""Compiles kernels with NVRTC. Needs no GPU, so CI runs the same step as a card does.

CuPy's RawModule would need a driver, and would flush float32 denormals to zero.
"""

from ..cache import cached_bytes
from ..source import KernelId, family_source
from .thread_locale import locale_kept

OLDEST_ARCH = 70
# Without the second, NVRTC takes generic lambdas for host code.
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space")


def version() -> tuple[int, int]:
    from cupy.cuda import nvrtc

    return nvrtc.getVersion()


def supported_archs() -> list[int]:
    from cupy.cuda import nvrtc

    return [arch for arch in nvrtc.getSupportedArchs() if arch >= OLDEST_ARCH]


def compile_kernel(kernel: KernelId, arch: int) -> tuple[bytes, str]:
    """The kernel's code for a card, and its name in there.

    A card that NVRTC does not know gets PTX for the nearest older one, which its driver finishes.
    """
    target = max(known for known in supported_archs() if known <= arch)
    options = (*_OPTIONS, f"--gpu-architecture={'sm' if target == arch else 'compute'}_{target}")
    key = repr((version(), options, kernel, family_source(kernel.family)))
    name, _, code = cached_bytes(key, lambda: _compile(kernel, options, target == arch)).partition(b"\n")
    return code, name.decode()


def _compile(kernel: KernelId, options: tuple[str, ...], native: bool) -> bytes:
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(family_source(kernel.family), f"{kernel.family}.cu", (), ())
    try:
        nvrtc.addNameExpression(program, kernel.expression)
        with locale_kept():
            nvrtc.compileProgram(program, options)
        code = nvrtc.getCUBIN(program) if native else nvrtc.getPTX(program)
        # CuPy drops the last byte of both, which is a zero.
        return nvrtc.getLoweredName(program, kernel.expression).encode() + b"\n" + code + b"\0"
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"NVRTC could not compile {kernel.expression}:\n{log}") from error
    finally:
        nvrtc.destroyProgram(program)
