"""Builds kernels for the emulator with g++, and calls them with their signature checked."""

import ctypes
import os
import platform
import shutil
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy

from ..base import MAX_PARAMETERS, TABLE_WORDS
from ..cache import load_cached
from ..source import KernelId, c_type, family_source

_HERE = Path(__file__).parent
_COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fno-strict-aliasing")
# Without the standard libraries the sanitizer's calls reach the scheduler's own handlers.
_KERNEL_FLAGS = (
    "-O1",
    "-fsanitize=alignment,bounds",
    "-fvisibility=hidden",
    "-nostdlib",
    "-lm",
    "-lc",
    "-lgcc",
)
# How a `Table` is described, since it is the only struct that a kernel takes by value.
_TABLE = "void", False


class _Parameter(ctypes.Structure):
    _fields_ = [("type", ctypes.c_char_p), ("is_pointer", ctypes.c_bool)]


def _compiler() -> str:
    return os.environ.get("CXX", "g++")


def compiler_problem() -> str | None:
    if platform.system() == "Linux" and shutil.which(_compiler()):
        return None
    return "The CUDA emulator needs Linux and g++ (on Debian or Ubuntu: apt install g++)"


def _build(source: str, flags: tuple[str, ...], mode: int = ctypes.DEFAULT_MODE) -> ctypes.PyDLL:
    def run_compiler() -> bytes:
        if problem := compiler_problem():
            raise RuntimeError(problem)
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(scratch, "library.so")
            command = [
                _compiler(),
                "-x",
                "c++",
                "-",
                f"-I{_HERE}",
                "-o",
                str(library),
                *_COMMON_FLAGS,
                *flags,
            ]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode:
                raise RuntimeError(f"g++ could not build a kernel for the emulator:\n{result.stderr}")
            return library.read_bytes()

    key = repr((platform.machine(), _COMMON_FLAGS, flags, _headers(), source))
    return load_cached(key, run_compiler, lambda path: ctypes.PyDLL(path, mode))


@cache
def _headers() -> list[str]:
    return [path.read_text(encoding="utf-8") for path in sorted(_HERE.glob("*.h"))]


@cache
def _scheduler() -> Any:
    # PyDLL keeps the GIL during a launch, which is what protects the scheduler's global state.
    source = (_HERE / "fibers.cpp").read_text(encoding="utf-8")
    run_grid = _build(source, ("-O2",), ctypes.RTLD_GLOBAL).run_grid
    run_grid.restype = ctypes.c_char_p
    run_grid.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p]
    return run_grid


class HostKernel:
    def __init__(self, kernel: KernelId) -> None:
        self._name = kernel.expression
        self._run_grid = _scheduler()
        source = (
            f'#include "emulated_cuda.h"\n#define KERNEL {kernel.expression}\n'
            f'namespace emulated {{\n{family_source(kernel.family)}\n#include "emulated_entry.h"\n}}\n'
        )
        self._library = _build(source, _KERNEL_FLAGS)
        parameters = (_Parameter * MAX_PARAMETERS)()
        count = self._library.signature(parameters)
        self._parameters = [(p.type.decode(), p.is_pointer) for p in parameters[:count]]
        self._shared = (ctypes.c_void_p * 2)()
        self._library.shared_memory(self._shared)

    def run(self, shape: tuple[int, ...], arguments: tuple[Any, ...], backwards: bool) -> None:
        if self._parameters[-1:] == [_TABLE]:
            first = len(self._parameters) - 1
            # The words that the launch leaves unset hold anything on a card.
            table = numpy.full(TABLE_WORDS, -1, numpy.int64)
            table[: len(arguments) - first] = arguments[first:]
            arguments = *arguments[:first], table
        if len(arguments) != len(self._parameters):
            raise TypeError(f"{self._name} takes {len(self._parameters)} arguments, got {len(arguments)}")
        words = b"".join(map(self._encode, range(len(arguments)), arguments))
        failure = self._run_grid(
            self._library.entry, words, struct.pack("4I", *shape), backwards, *self._shared
        )
        if failure:
            raise RuntimeError(f"{self._name}: {failure.decode()}")

    def _encode(self, position: int, value: object) -> bytes:
        """CuPy checks none of this, and a mismatch on a card is silent garbage."""
        wanted, is_pointer = self._parameters[position]
        got = type(value).__name__
        if (is_pointer or wanted == _TABLE[0]) and isinstance(value, numpy.ndarray):
            got = f"{'an' if value.flags.c_contiguous else 'a strided'} array of {value.dtype}"
            if value.flags.c_contiguous and wanted in ("void", c_type(value.dtype)):
                return struct.pack("Q", value.ctypes.data)
        elif is_pointer and (value is None or type(value) is int):
            return struct.pack("Q", value or 0)
        elif not is_pointer and (wanted, type(value)) in (("i64", int), ("double", float)):
            return struct.pack("q" if wanted == "i64" else "d", value)
        raise TypeError(f"argument {position} of {self._name} is {wanted}{'*' * is_pointer}, got {got}")
