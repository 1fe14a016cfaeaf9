"""What a benchmark case is made of, and the seeded data that cases draw on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch


@dataclass(frozen=True)
class Size:
    name: str
    rows: int
    width: int
    sequences: int
    dtype: torch.dtype = torch.float32
    has_stock: bool = True
    # Small calls are bound by the host, so only their wall clock is measured.
    is_profiled: bool = True


@dataclass(frozen=True)
class Work:
    """One call: the arguments of the Ops method, as tensors, and PyTorch's way to do the same."""

    args: tuple
    torch_call: Callable[[], Any] | None = None
    # The expected result, where torch_call is missing or does not give exactly that.
    reference: Callable[[], Any] | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    # The inputs that count as bytes moved, where that is not all of them.
    reads: tuple | None = None
    # Takes the Ops and the arguments, where the work is not simply the method named by the case.
    call: Callable[..., Any] | None = None
    # Takes CuPy and the arguments, and stands in for a method that stock lacks.
    array_call: Callable[..., Any] | None = None
    # Raises for a wrong result, where results are random.
    verify: Callable[[Any], None] | None = None


@dataclass(frozen=True)
class Case:
    op: str
    size: Size
    build: Callable[["Data"], Work]


class Data:
    """Random inputs of one size, made on the device once and shared between cases."""

    def __init__(self, size: Size, device: str) -> None:
        self.rows, self.width, self.dtype, self.device = size.rows, size.width, size.dtype, device
        self.sequences = size.sequences
        weights = numpy.random.default_rng(0).uniform(0.1, 1.9, size.sequences)
        extra = numpy.random.default_rng(1).multinomial(size.rows - size.sequences, weights / weights.sum())
        self.lengths = torch.tensor(extra + 1, dtype=torch.int32, device=device)
        sequence_ids = torch.arange(size.sequences, device=device)
        self.sequence_of_row = sequence_ids.repeat_interleave(self.lengths)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self._floats: dict[tuple, torch.Tensor] = {}

    def floats(self, name: str, *shape: int) -> torch.Tensor:
        """Normal values; rows by width unless a shape is given."""
        shape = shape or (self.rows, self.width)
        if (name, shape) not in self._floats:
            generator = self._generator(sum(name.encode()))
            values = 2 * torch.randn(shape, device=self.device, generator=generator)
            # Every kink of an activation is at a multiple of 0.5, and there libraries may differ.
            near_kink = (2 * values - (2 * values).round()).abs() < 0.02
            self._floats[name, shape] = torch.where(near_kink, values + 0.25, values).to(self.dtype)
        return self._floats[name, shape]

    def split(self, name: str) -> list[torch.Tensor]:
        return list(self.floats(name).split(self.lengths.tolist()))

    def sequence_sums(self, X: torch.Tensor) -> torch.Tensor:
        return X.new_zeros((self.sequences, X.shape[1])).index_add(0, self.sequence_of_row, X)

    def zipf_ids(self, table_rows: int, *shape: int) -> torch.Tensor:
        """int32 ids whose frequency falls as 1 / rank, as that of words does."""
        cumulative = (1 / torch.arange(1, table_rows + 1, device=self.device)).cumsum(0)
        draws = torch.rand(shape, device=self.device, generator=self._generator(0)) * cumulative[-1]
        return torch.searchsorted(cumulative, draws).clamp(max=table_rows - 1).int()

    def _generator(self, seed: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(seed)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
