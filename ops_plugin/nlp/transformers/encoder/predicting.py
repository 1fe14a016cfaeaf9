"""Runs a network on spans a slab at a time, and replays the work on small slabs."""

import warnings
from collections import deque
from functools import partial
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from ....device.base import Device
from ....device.recording import Recording, room_for_recordings
from ....fusion.size_classes import RecordingCache
from .attention import Attention, PackedAttention, PaddedAttention, has_packed_attention
from .formats import watch_for_overflow
from .graphs import EncoderGraph, may_record, record
from .layers import CopyingProducts, encode, look_up
from .network import Network
from .slabs import Slab, SlabInputs, Spans, slabs_of
from .tensors import as_tensor, place_of, working_on


class Job(NamedTuple):
    """All that decides the work on a slab, beside its spans."""

    dtype: torch.dtype
    all_layers: bool


def new_outputs(network: Network, spans: Spans, job: Job) -> list[Tensor]:
    """Zeros, with one more row for the pieces that go to none. Spans overlap, so pieces are added in.

    At most two pieces go to any other row, and so the order of their atomic additions changes nothing.
    """
    new_zeros, n_outputs = network.embeddings.words.weight.new_zeros, len(network.layers) + 1
    return [new_zeros((spans.n_rows + 1, network.width)) for _ in range(n_outputs if job.all_layers else 1)]


def _shares_of_outputs(network: Network, inputs: SlabInputs, attend: Attention, job: Job) -> list[Tensor]:
    products = CopyingProducts(job.dtype, network.layers[0])
    states = encode(network, look_up(network.embeddings, inputs), products, attend, is_train=False)
    return [state * inputs.shares for state in (states if job.all_layers else deque(states, maxlen=1))]


class Predictor:
    """It must not outlive a change to the network's structure, since recordings know weights by address."""

    def __init__(self, device: Device, network: Network) -> None:
        self._device, self._network = device, network
        self._recordings: RecordingCache[tuple[Recording | None]] = RecordingCache()

    def predict(self, spans: Spans, job: Job) -> list[Tensor]:
        """The rows of the last layer, or of the embeddings and every layer."""
        with working_on(self._device):
            outputs = new_outputs(self._network, spans, job)
            with torch.inference_mode():
                for slab in slabs_of(spans, self._network.embeddings):
                    self._add_slab(outputs, slab, job)
            outputs = [output[:-1] for output in outputs]
            if job.dtype == torch.float16:
                watch_for_overflow(outputs[-1])
            return outputs

    def _add_slab(self, outputs: list[Tensor], slab: Slab, job: Job) -> None:
        device, network = self._device, self._network
        is_packed = has_packed_attention(place_of(device), job.dtype, network.head_size)
        # A small slab is padded even when it is not replayed, since the products' rounding depends on size.
        size_class = slab.size_class if is_packed else None
        packed = slab.pack(size_class)
        uploaded = device.upload(packed)
        inputs = SlabInputs.within(as_tensor(device, uploaded), size_class or slab.n_pieces)
        if size_class and (recording := self._recording_for(packed, size_class, job)):
            with recording as graph:
                if isinstance(graph, EncoderGraph):
                    device.assign(graph.inputs, uploaded)
                    graph.launch()
                    return _add_rows(outputs, inputs, graph.outputs)
            # It gave up its memory when that ran out.
            self._recordings.clear()
        attend: Attention
        if is_packed:
            attend = PackedAttention(inputs.offsets, size_class or int(slab.lengths.max()))
        else:
            attend = PaddedAttention(device, slab.lengths)
        _add_rows(outputs, inputs, _shares_of_outputs(network, inputs, attend, job))

    def _recording_for(self, packed: numpy.ndarray, n_rows: int, job: Job) -> Recording | None:
        if self._device.is_capturing():
            return None
        found = self._recordings.find(
            (n_rows, job), lambda: (self._record(packed, n_rows, job),), lambda: may_record(self._device)
        )
        return found[0] if found else None

    def _record(self, packed: numpy.ndarray, n_rows: int, job: Job) -> Recording | None:
        device, n_bytes = self._device, _bytes_of_recording(self._network, n_rows, job)
        if n_bytes > room_for_recordings(device.pool_limit()):
            raise MemoryError("the recordings have taken all their room")
        room = device.upload(packed)
        inputs = SlabInputs.within(as_tensor(device, room), n_rows)
        work = partial(
            _shares_of_outputs, self._network, inputs, PackedAttention(inputs.offsets, n_rows), job
        )
        try:
            return Recording(record(device, room, work), (), n_bytes)
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError as error:
            message = f"small batches are slower than they could be, since a CUDA graph failed: {error}"
            warnings.warn(f"{message}. Warm it up before any thread starts", RuntimeWarning, stacklevel=1)
            return None


def _add_rows(outputs: list[Tensor], inputs: SlabInputs, shares: list[Tensor]) -> None:
    for output, rows in zip(outputs, shares, strict=True):
        output.index_add_(0, inputs.targets, rows)


def _bytes_of_recording(network: Network, n_rows: int, job: Job) -> int:
    """An estimate: one layer's parameters and its products' results twice over, and the outputs."""
    parameters = [part for parts in network.layers[0].parameters for part in parts]
    n_results = sum(len(part) for part in parameters if part.ndim == 1)
    n_outputs = network.width * (len(network.layers) + 1 if job.all_layers else 1)
    return (sum(map(Tensor.numel, parameters)) + 2 * n_rows * n_results) * job.dtype.itemsize + (
        4 * n_rows * n_outputs
    )
