"""What the ops need from a device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import TypeAlias

import numpy
from numpy.typing import DTypeLike

from .array_types import Array, Shape
from .graph import Command, Graph
from .recording import release_recordings
from .report import Report
from .source import Kernel

# Row-major values in device memory: the address, the values from one stored row to the next, and whether
# the product takes the transpose.
Matrix = tuple[int, int, bool]

# What a kernel takes: a dense array, an address or None for a pointer, `int` for i64 and `float` for double.
Argument: TypeAlias = Array | int | float | None

# The widest load. Kernels assume that arrays start on such a boundary.
ALIGNMENT = 16
MAX_PARAMETERS = 64
# The room in a `Table` of kernels/batching.cu. A kernel's parameters may take 4 KB in all.
TABLE_WORDS = 500


class Device(ABC):
    xp: ModuleType
    array_type: type[Array]
    multiprocessors: int
    # The number that CUDA gives the card. The emulator has none.
    gpu_id: int | None = None
    has_tf32 = True
    has_bfloat16 = True

    @abstractmethod
    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *arguments: Argument) -> None:
        """Runs a kernel on the current stream, compiling it at first use. An empty grid does nothing."""

    def launch_numbers(self, kernel: Kernel, grid: Shape, block: Shape, numbers: Sequence[float]) -> None:
        """As `launch`, given addresses in place of arrays. That spares the shortest calls a look at each."""
        self.launch(kernel, grid, block, *numbers)

    def launch_with_table(
        self, kernel: Kernel, grid: Shape, block: Shape, numbers: Sequence[int], table: list[int]
    ) -> None:
        """For a kernel whose last parameter is a `Table`. Its words travel with the launch, in no upload."""
        self.launch_numbers(kernel, grid, block, [*numbers, *table])

    @abstractmethod
    def empty(self, shape: Shape | int, dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def zeros(self, shape: Shape | int, dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def is_contiguous(self, array: Array) -> bool: ...

    @abstractmethod
    def dense(self, array: Array) -> Array:
        """The array itself if it is C-contiguous and aligned, and otherwise such a copy."""

    @abstractmethod
    def assign(self, target: Array, values: Array) -> None:
        """Writes dense values through a view of any layout."""

    def is_dense(self, array: Array) -> bool:
        return self.is_contiguous(array) and self.address(array) % ALIGNMENT == 0

    def compute(self, function: str, *arguments: object, **options: object) -> Array:
        """Calls a function of the array library, such as "multiply", for work too rare to have a kernel."""
        return getattr(self.xp, function)(*arguments, **options)

    def copy(self, array: Array) -> Array:
        return self.compute("array", array, order="C")

    def cast(self, array: Array, dtype: DTypeLike) -> Array:
        """The array itself if it has this dtype."""
        return array if array.dtype == dtype else self.compute("asarray", array, dtype=dtype)

    @abstractmethod
    def split(self, rows: Array, ends: list[int]) -> list[Array]:
        """A view of each run of rows. The last run ends where the rows do."""

    @abstractmethod
    def spanning_view(self, first: Array, last: Array, shape: Shape) -> Array | None:
        """A contiguous view that starts where `first` does, or None unless `last` shares its allocation."""

    def staging(self, n_bytes: int) -> numpy.ndarray:
        """Host bytes that are quick to upload. Fill them, upload them, and do not write to them again."""
        return numpy.empty(n_bytes, numpy.uint8)

    @abstractmethod
    def pinned(self, n_bytes: int) -> numpy.ndarray:
        """Host bytes that a graph can copy to and from."""

    @abstractmethod
    def graph(self, commands: Sequence[Command]) -> Graph: ...

    def is_capturing(self) -> bool:
        """Whether the caller is recording a graph of its own, within which no other can be launched."""
        return False

    def pool_limit(self) -> int | None:
        """The most bytes that the memory pool may take, if the user has said."""
        return None

    def release_spare_memory(self) -> None:
        """For when memory has run out."""
        release_recordings()

    @abstractmethod
    def upload(self, array: numpy.ndarray) -> Array:
        """Copies host data to the device without waiting for it."""

    @abstractmethod
    def download(self, array: Array, pinned: bool = False) -> numpy.ndarray:
        """Waits for the device. `pinned` is quicker for large results that the caller soon drops."""

    @abstractmethod
    def download_together(self, *arrays: Array) -> list[numpy.ndarray]:
        """Waits once for all of these small, contiguous arrays."""

    @abstractmethod
    def report(self) -> Report:
        """A cleared report. Read or dismiss it before asking for another in the same thread."""

    @abstractmethod
    def argsort(self, keys: Array) -> Array:
        """A stable order, as int64."""

    @abstractmethod
    def gemm(
        self,
        dtype: numpy.dtype,
        m: int,
        n: int,
        k: int,
        out: Matrix,
        a: Matrix,
        b: Matrix,
        accumulate: bool = False,
        tf32: bool = False,
    ) -> None:
        """out (m, n) = a (m, k) @ b (k, n), in float16, float32 or float64. No size may be zero.

        float16 is summed in float32. `tf32` lets tensor cores round float32 inputs to 10 bits of fraction.
        A small float32 product takes our own kernel all the same, which is quicker and can be replayed.
        """


def require_whole_items(device: Device, array: Array) -> None:
    """A strided view of bytes can split items across words, and reading one would end the CUDA context."""
    if math.gcd(device.address(array), *array.strides) % array.dtype.alignment:
        raise ValueError(f"a strided {array.dtype} array must have its items aligned in memory")
