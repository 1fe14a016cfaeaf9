"""Each doc's `TransformerData`, as views of its batch's arrays, and the way back from those."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from spacy_transformers.data_classes import TransformerData
from thinc.api import Ops
from thinc.types import Ragged
from transformers.utils import ModelOutput

from ....arrays import lengths_of, offsets_of
from ....device.array_types import Array
from ....device.base import Device
from ....ops.support.checks import I32, I64
from ...host_ops import HOST_OPS
from ..encoder.tensors import as_array
from ..pooling import PieceRows, joined
from ..retokenizing import Realigner
from .wordpieces import BatchText, Wordpieces

LAST = "last_hidden_state"


class DocData(list[TransformerData]):
    """A batch's data, on which the first listener in training leaves what it has read, for the others."""

    pieces: PieceRows | None = None


class DataRealigner(Realigner[TransformerData]):
    data_type = TransformerData

    def count_tokens(self, data: TransformerData) -> int:
        return len(data.align)

    def pieces_per_token(self, data: TransformerData) -> numpy.ndarray:
        return HOST_OPS.asarray(data.align.lengths)

    def regrouped(
        self, data: TransformerData, pieces: numpy.ndarray, pieces_per_token: numpy.ndarray
    ) -> TransformerData:
        align = Ragged(
            HOST_OPS.asarray(data.align.dataXd)[pieces], HOST_OPS.asarray(pieces_per_token, dtype=I32)
        )
        return TransformerData(data.wordpieces, data.model_output, align)


def splitter(
    ops: Ops, text: BatchText, pieces: Wordpieces, output: ModelOutput
) -> Callable[[int], TransformerData]:
    """Gives the data of the doc at a place. The hidden states have a row for each span, or for each slot."""
    last, entries = output[LAST], dict[str, Any]()
    for name, value in output.items():
        if isinstance(value, torch.Tensor):
            entries[name] = as_array(ops, value)
        elif isinstance(value, tuple) and all(torch.is_tensor(t) and len(t) == len(last) for t in value):
            entries[name] = [as_array(ops, tensor) for tensor in value]
    by_slot = entries.keys() - {"pooler_output"} if last.ndim == 2 else ()
    span_offsets, token_offsets = offsets_of(text.spans_per_doc), text.token_offsets
    aligned_offsets = offsets_of(pieces.slots_per_token)[token_offsets]
    offsets = [span_offsets, pieces.slot_offsets[span_offsets], token_offsets, aligned_offsets]
    bounds = numpy.array(offsets).T.tolist()

    def data_of(place: int) -> TransformerData:
        spans, slots, tokens, aligned = map(slice, bounds[place], bounds[place + 1])
        if not (n_spans := spans.stop - spans.start):
            return TransformerData.empty()

        def cut(name: str, array: Array) -> Array:
            return array[slots].reshape(n_spans, -1, array.shape[1]) if name in by_slot else array[spans]

        own = ModelOutput()
        for name, value in entries.items():
            own[name] = [cut(name, each) for each in value] if isinstance(value, list) else cut(name, value)
        return TransformerData(pieces.batch(spans), own, pieces.alignment(spans.start, aligned, tokens))

    return data_of


def with_states(data: Sequence[TransformerData]) -> list[TransformerData]:
    """Leaves out the data of empty docs."""
    return [each for each in data if LAST in each.model_output]


def as_rows(state: Any) -> Any:
    return state.reshape(-1, state.shape[-1])


def read_pieces(device: Device, data: Sequence[Any]) -> PieceRows | None:
    """None unless each doc has its states on the device, and a sound alignment on the host."""
    if set(map(type, data)) != {TransformerData} or not (filled := with_states(data)):
        return None
    states, aligns = [each.model_output[LAST] for each in filled], [each.align for each in filled]
    on_host = all(type(each.data) is type(each.lengths) is numpy.ndarray for each in aligns)
    if not on_host or not all(isinstance(state, device.array_type) and state.size for state in states):
        return None
    matrices, parts = list(map(as_rows, states)), [numpy.asarray(each.data).ravel() for each in aligns]
    n_rows, n_members = lengths_of(matrices), lengths_of(parts)
    members = numpy.concatenate(parts)
    lengths = numpy.concatenate([each.lengths for each in aligns]).astype(I64)
    are_sound = (members >= 0).all() and (members < n_rows.repeat(n_members)).all() and (lengths >= 0).all()
    if not are_sound or lengths.sum() != len(members) or (rows := joined(device, matrices)) is None:
        return None
    tokens_per_doc = numpy.array([len(each.align) if LAST in each.model_output else 0 for each in data], I64)
    members = members.astype(I64) + offsets_of(n_rows)[:-1].repeat(n_members)
    return PieceRows(device, rows, tokens_per_doc, lengths, members)


def gradients_like(device: Device, d_rows: Array, data: Sequence[TransformerData]) -> list[TransformerData]:
    filled = with_states(data)
    shapes = [each.model_output[LAST].shape for each in filled]
    parts = device.split(d_rows, numpy.cumsum([n_spans * width for n_spans, width, _ in shapes]).tolist())
    return [
        TransformerData(each.wordpieces, ModelOutput({LAST: part.reshape(shape)}), each.align)
        for each, part, shape in zip(filled, parts, shapes, strict=True)
    ]
