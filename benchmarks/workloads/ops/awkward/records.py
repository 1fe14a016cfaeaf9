"""What an awkward case is made of, and the seeded inputs that it draws on."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy
from thinc.api import Ops
from thinc.types import ArrayXd

LAYOUTS = ("transposed", "broadcast", "sliced", "unaligned")
# Inputs are runs of this many values, which repeat in a larger array. It is prime, so that rows do not.
_NOISE_SIZE = 4_194_301
_LARGEST_DRY_SIZE = 20


class Work(NamedTuple):
    call: Callable[[], Any]
    # Gives the result to compare, where that of `call` is random.
    check: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Case:
    family: str
    op: str
    kind: str
    build: Callable[["Data"], Work]
    is_layer: bool = False
    # Why stock must not be run.
    stock_fault: str = ""


class Lengths(NamedTuple):
    """Sequences of 1 to `most` rows, of which the middle one may be much longer."""

    count: int
    most: int
    width: int
    one_long: int = 0
    form: str = "dense"


def cross(
    family: str,
    builders: Mapping[str, Callable[[Any, "Data"], Work]],
    kinds: Mapping[str, Any],
    every: int = 1,
    **options: object,
) -> Iterator[Case]:
    """Each op on each kind of shape. Ops that share their kernel take every nth kind, in turns."""
    for turn, (op, build) in enumerate(builders.items()):
        for kind in list(kinds)[turn % every :: every]:
            yield Case(family, op, kind, partial(build, kinds[kind]), **options)


@cache
def _noise(xp: ModuleType) -> ArrayXd:
    values = numpy.random.default_rng(0).standard_normal(_NOISE_SIZE, dtype="float32")
    # Every kink of an activation is at a multiple of 0.5, and there rounding decides the gradient.
    values[abs(2 * values - (2 * values).round()) < 0.001] += 0.25
    return xp.asarray(values)


class Data:
    """One side's inputs for one case. The same seed and the same calls give every side the same values.

    `plain` names a dtype, and then every float array comes as a contiguous copy in it.
    """

    def __init__(self, ops: Ops, seed: int, is_ours: bool, dry_run: bool, plain: str | None = None) -> None:
        self.ops, self.xp, self.is_ours = ops, ops.xp, is_ours
        self.random = numpy.random.default_rng(seed)
        self._dry_run, self._plain = dry_run, plain

    def size(self, n: int) -> int:
        """A dry run shrinks large sizes, and keeps odd ones odd."""
        return min(n, _LARGEST_DRY_SIZE - 4 + n % 4) if self._dry_run else n

    def shape(self, *sizes: int) -> tuple[int, ...]:
        return tuple(map(self.size, sizes))

    def floats(self, shape: tuple[int, ...], form: str = "dense") -> ArrayXd:
        """Normal values. The form is "dense", "float16" or one of LAYOUTS."""
        X = self._in_form(shape, form)
        return X.astype(self._plain, order="C") if self._plain else X

    def _in_form(self, shape: tuple[int, ...], form: str) -> ArrayXd:
        # Stock's kernels ignore strides, so each view starts in an allocation that has room for all of it.
        match form:
            case "dense":
                return self._dense(shape)
            case "float16":
                return self._dense(shape).astype("float16")
            case "transposed":
                return self._dense(shape[::-1]).T
            case "broadcast":
                return self.xp.broadcast_to(self._dense(shape)[:1], shape)
            case "sliced":
                return self._dense((*shape[:-1], shape[-1] + 4))[..., : shape[-1]]
            case "unaligned":
                return self._dense((math.prod(shape) + 1,))[1:].reshape(shape)
        raise ValueError(f"no such form: {form}")

    def _dense(self, shape: tuple[int, ...]) -> ArrayXd:
        size, start = math.prod(shape), int(self.random.integers(_NOISE_SIZE // 2))
        noise = _noise(self.xp)
        if start + size > _NOISE_SIZE:
            noise = self.xp.tile(noise, (start + size) // _NOISE_SIZE + 1)
        return noise[start : start + size].copy().reshape(shape)

    def integers(self, shape: tuple[int, ...], below: int, dtype: str = "int32") -> ArrayXd:
        return self.xp.asarray(self.random.integers(below, size=shape, dtype=dtype))

    def lengths(self, kind: Lengths) -> numpy.ndarray:
        """On the host."""
        lengths = self.random.integers(1, self.size(kind.most) + 1, self.size(kind.count), dtype="int32")
        if kind.one_long:
            lengths[len(lengths) // 2] = self.size(kind.one_long)
        return lengths

    def split(self, rows: ArrayXd, lengths: numpy.ndarray) -> list[ArrayXd]:
        """Views that are out of order in memory, so that they cannot be joined without a copy."""
        return self.xp.split(rows, lengths[::-1].cumsum()[:-1].tolist())[::-1]
