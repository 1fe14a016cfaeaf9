"""Undoes what old versions of NVRTC do to the locale.

NVRTC before 12.6.2 leaves the thread that compiled in the "C" locale, where `open` reads text as ASCII.
It changes that thread's own locale, which `locale.setlocale` neither sees nor resets.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# NVRTC does not tell its patch level, so all of 12.6 counts as old.
_FIRST_SOUND_NVRTC = (12, 7)


@contextmanager
def locale_kept() -> Iterator[None]:
    """Gives the calling thread its locale back at the end. No other thread is touched."""
    if sys.platform != "linux":
        yield
        return
    use_locale = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("uselocale", ctypes.CDLL(None)))
    before = use_locale(None)
    try:
        yield
    finally:
        use_locale(before)


@cache
def keep_locale_in_cupy() -> None:
    """Covers the kernels that CuPy compiles for itself, which ordinary array work sets off.

    This lasts for the life of the process, since models keep their arrays after `deactivate`.
    """
    from cupy.cuda import nvrtc

    if nvrtc.getVersion() < _FIRST_SOUND_NVRTC:
        nvrtc.compileProgram = locale_kept()(nvrtc.compileProgram)
