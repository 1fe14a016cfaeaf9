"""Attention within each span. Both forms take each row's query, key and value side by side."""

import math
import warnings
from collections.abc import Callable
from functools import cache

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from ....arrays import offsets_of, ranges
from ....device.base import Device
from .tensors import as_tensor

# Takes the rows, the number of heads, and the dropout rate of the probabilities.
Attention = Callable[[Tensor, int, float], Tensor]
# PyTorch's fused kernel loads this many values of a head at a time.
_HEAD_ALIGNMENT = 8
# On values between -1 and 1, this is several times what the rounding of bfloat16 can add up to.
_PROBE_TOLERANCE = 0.03


class PackedAttention:
    """One kernel for all spans, for prediction. It leaves the rows past the last span unwritten."""

    def __init__(self, offsets: Tensor, longest: int) -> None:
        self._offsets, self._longest = offsets, longest

    def __call__(self, rows: Tensor, n_heads: int, dropout: float) -> Tensor:
        if not rows.is_cuda:
            return self._span_by_span(rows, n_heads)
        queries, keys, values = rows.view(1, len(rows), 3, n_heads, -1).unbind(2)
        spans = self._offsets, self._offsets, self._longest, self._longest
        # This is the one kernel of PyTorch's that takes packed spans in every format and on every card.
        fused = torch.ops.aten._efficient_attention_forward.default
        return fused(queries, keys, values, None, *spans, 0.0, 0)[0].view(len(rows), -1)

    def _span_by_span(self, rows: Tensor, n_heads: int) -> Tensor:
        """For the emulator. As on a card, the sums are in float32."""
        heads = rows.float().view(len(rows), 3, n_heads, -1).permute(1, 2, 0, 3)
        attended, offsets = torch.full_like(heads[0], math.nan), self._offsets.tolist()
        for start, end in zip(offsets, offsets[1:], strict=False):
            if start < end:
                attended[:, start:end] = functional.scaled_dot_product_attention(*heads[:, :, start:end])
        return attended.transpose(0, 1).reshape(len(rows), -1).to(rows.dtype)


@cache
def has_packed_attention(place: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """The kernel has no public name, so a PyTorch may lack it, or have one that was built for other cards."""
    if head_size % _HEAD_ALIGNMENT:
        return False
    try:
        _probe_packed_attention(place, dtype, head_size)
    except torch.cuda.OutOfMemoryError:
        raise
    except (AttributeError, RuntimeError, TypeError) as error:
        message = f"transformers are slower than they could be, since packed attention failed: {error}"
        warnings.warn(
            f"{message}. Install a PyTorch that is built for this card", RuntimeWarning, stacklevel=1
        )
        return False
    return True


def _probe_packed_attention(place: torch.device, dtype: torch.dtype, head_size: int) -> None:
    """On a card that it was not built for, the kernel returns without writing, and raises nothing.

    The right values stay on the host, so that the memory which the kernel is given cannot hold them already.
    """
    n_heads, longest, offsets = 2, 3, torch.tensor([0, 3, 5], dtype=torch.int32, device="cpu")
    values = numpy.random.default_rng(0).uniform(-1, 1, (int(offsets[-1]), 3 * n_heads * head_size))
    rows = torch.from_numpy(values).to(dtype)
    expected = PackedAttention(offsets, longest)._span_by_span(rows.float(), n_heads)
    attended = PackedAttention(offsets.to(place), longest)(rows.to(place), n_heads, 0.0)
    if not torch.allclose(attended.cpu().float(), expected, rtol=0, atol=_PROBE_TOLERANCE):
        raise RuntimeError("its kernel gave wrong values on this card")


class PaddedAttention:
    """Pads the spans for the attention alone. Unlike a fused kernel's, its backward pass repeats its bits."""

    def __init__(self, device: Device, lengths: numpy.ndarray) -> None:
        self._n_spans, self._longest = len(lengths), int(lengths.max())
        places = numpy.arange(self._longest)
        is_piece = places < lengths[:, None]
        # Padding repeats the first row. It is masked as a key and dropped as a query, so it gets no gradient.
        sources = (offsets_of(lengths)[:-1, None] + places) * is_piece
        slots = ranges(numpy.arange(self._n_spans) * self._longest, lengths)
        mask = numpy.where(is_piece, 0, -math.inf).astype("float32")[:, None, None]
        self._sources, self._slots, self._mask = (
            as_tensor(device, device.upload(array)) for array in (sources.ravel(), slots, mask)
        )

    def __call__(self, rows: Tensor, n_heads: int, dropout: float) -> Tensor:
        padded = rows.index_select(0, self._sources).view(self._n_spans, self._longest, 3, n_heads, -1)
        queries, keys, values = padded.permute(2, 0, 3, 1, 4).contiguous()
        scores = torch.add(self._mask, queries @ keys.mT, alpha=queries.shape[-1] ** -0.5)
        probabilities = dropped(scores.softmax(-1).to(rows.dtype), dropout)
        return (probabilities @ values).transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self._slots)


def dropped(values: Tensor, rate: float) -> Tensor:
    return torch.dropout(values, rate, True) if rate else values
