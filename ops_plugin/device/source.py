"""Names one instantiation of a kernel, and assembles its source text."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy

# Inside the package once it is installed, and beside it in a checkout.
_PACKAGE = Path(__file__).parent.parent
KERNELS = (_PACKAGE if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent) / "kernels"

# What callers write: the file's stem, the kernel's name, then its template arguments.
Kernel = tuple[str | int | numpy.dtype, ...]

_FLOAT_TYPES = {"float16": "half", "float32": "float", "float64": "double"}
_INCLUDE = re.compile(r'^#include "(.+)"$|^#pragma once$', re.MULTILINE)


class KernelId(NamedTuple):
    family: str
    expression: str


def c_type(dtype: numpy.dtype) -> str:
    if dtype.kind in "iu":
        return f"{dtype.kind}{8 * dtype.itemsize}"
    return _FLOAT_TYPES.get(dtype.name, dtype.name)


def identify(kernel: Kernel) -> KernelId:
    family, name, *arguments = map(_spell, kernel)
    if arguments:
        name += f"<{', '.join(arguments)}>"
    return KernelId(family, name)


def _spell(argument: object) -> str:
    if isinstance(argument, numpy.dtype):
        return c_type(argument)
    return str(argument).lower() if isinstance(argument, bool) else str(argument)


@cache
def family_source(family: str) -> str:
    """The family's file with its headers pasted in, so that a cache keyed on it sees their changes."""
    pasted = set()

    def expand(match: re.Match[str]) -> str:
        return paste(match[1]) if match[1] and match[1] not in pasted else ""

    def paste(name: str) -> str:
        pasted.add(name)
        return _INCLUDE.sub(expand, (KERNELS / name).read_text(encoding="utf-8"))

    return paste(f"{family}.cu")
