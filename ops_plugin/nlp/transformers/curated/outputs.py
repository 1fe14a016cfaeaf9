"""The package's lists of a `Ragged` for each doc and layer, as views of one matrix for each layer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy
from spacy_curated_transformers.models.output import DocTransformerOutput, TransformerModelOutput
from thinc.api import Ops
from thinc.types import Ragged

from ....arrays import lengths_of, offsets_of
from ....device.array_types import Array
from ....device.base import Device
from ....fusion.parameters import resident
from ....ops.support.checks import I32, I64, host_array
from ..pooling import PieceRows, joined
from ..retokenizing import Realigner


class PackedOutput(TransformerModelOutput):
    """Listeners take the last layer as a whole, so the layers are split by doc only when someone asks."""

    def __init__(
        self,
        device: Device,
        layers: list[Array],
        tokens_per_doc: numpy.ndarray,
        rows_per_token: numpy.ndarray,
    ) -> None:
        self.last_layer_only = len(layers) == 1
        self.pieces = PieceRows(device, layers[-1], tokens_per_doc, rows_per_token)
        self._device, self._layers, self._token_ends = device, layers, tokens_per_doc.cumsum()
        self._lengths = device.upload(rows_per_token.astype(I32))
        self._row_ends = offsets_of(rows_per_token)[self._token_ends].tolist()

    @cached_property
    def all_outputs(self) -> list[list[Ragged]]:  # type: ignore[override]
        lengths = self._device.split(self._lengths, self._token_ends.tolist())
        layers = [split_by_doc(self._device, rows, self._row_ends, lengths) for rows in self._layers]
        return list(map(list, zip(*layers, strict=True)))

    def data_of(self, place: int) -> DocTransformerOutput:
        return DocTransformerOutput(all_outputs=self.all_outputs[place], last_layer_only=self.last_layer_only)


class OutputRealigner(Realigner[DocTransformerOutput]):
    data_type = DocTransformerOutput

    def __init__(self, ops: Ops) -> None:
        self._ops = ops

    def count_tokens(self, data: DocTransformerOutput) -> int:
        return len(data.all_outputs[-1].lengths)

    def pieces_per_token(self, data: DocTransformerOutput) -> numpy.ndarray:
        return self._ops.to_numpy(data.all_outputs[-1].lengths)

    def regrouped(
        self, data: DocTransformerOutput, pieces: numpy.ndarray, pieces_per_token: numpy.ndarray
    ) -> DocTransformerOutput:
        ops = self._ops
        rows, lengths = ops.asarray1i(pieces.tolist()), ops.asarray1i(pieces_per_token.tolist())
        layers = [Ragged(ops.asarray(layer.dataXd)[rows], lengths) for layer in data.all_outputs]
        return DocTransformerOutput(all_outputs=layers, last_layer_only=data.last_layer_only)


def split_by_doc(device: Device, rows: Array, ends: list[int], lengths: Sequence[Any]) -> list[Ragged]:
    parts: list[Any] = device.split(rows, ends)
    return list(map(Ragged, parts, lengths))


def split_like(device: Device, rows: Array, layer: Sequence[Ragged]) -> list[Ragged]:
    ends = lengths_of([ragged.data for ragged in layer]).cumsum().tolist()
    return split_by_doc(device, rows, ends, [ragged.lengths for ragged in layer])


def join_gradients(device: Device, layer: Sequence[Ragged]) -> Array:
    matrices = [ragged.dataXd for ragged in layer]
    rows = joined(device, matrices)
    return resident(device, device.compute("concatenate", matrices)) if rows is None else rows


def read_pieces(device: Device, layer: Sequence[Any]) -> PieceRows | None:
    """None unless each doc has a sound `Ragged` on the device. Fetching the lengths is a wait."""
    if not all(type(each) is Ragged and isinstance(each.lengths, device.array_type) for each in layer):
        return None
    rows, parts = joined(device, [each.dataXd for each in layer]), [each.lengths for each in layer]
    if rows is None:
        return None
    lengths = host_array(device, parts[0] if len(parts) == 1 else device.compute("concatenate", parts))
    if not len(lengths) or lengths.min() < 0 or lengths.sum() != len(rows):
        return None
    return PieceRows(device, rows, lengths_of(parts), numpy.asarray(lengths, I64))
