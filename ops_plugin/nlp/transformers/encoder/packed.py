"""Stands in for the PyTorch module of one of thinc's wrappers, whichever module that is just now."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from thinc.api import Model
from torch import Tensor, nn

from ....fusion.record import device_of
from ..internals import module_of, uses_mixed_precision
from .formats import NARROW, format_for
from .network import ModuleStructure, Network, Unsupported, require_runnable
from .predicting import Job, Predictor
from .slabs import Spans
from .tensors import place_of
from .training import Backward, begin_update


def warn_of_own_code(reason: str) -> None:
    warnings.warn(f"the transformer runs its own, slower code, since {reason}", RuntimeWarning, stacklevel=1)


class _Reading(NamedTuple):
    structure: ModuleStructure
    network: Network | None
    predictor: Predictor | None
    obstacle: str | None


class PackedEncoder:
    def __init__(self, wrapper: Model, read: Callable[[nn.Module], Network], precision: str) -> None:
        self._wrapper, self._read, self._asked_for = wrapper, read, precision
        self._device = device_of(wrapper)
        self._reading: _Reading | None = None

    @property
    def _precision(self) -> str:
        """A pipeline that asks for `mixed_precision` has chosen float16 already."""
        is_implied = self._asked_for not in NARROW and uses_mixed_precision(self._wrapper)
        return "float16" if is_implied else self._asked_for

    def obstacle(self) -> str | None:
        """Why the module has to run its own code. Ask before each use, since this also notices changes."""
        module, reading = module_of(self._wrapper), self._reading
        if module is None:
            return "it has no weights yet"
        if reading is None or not reading.structure.is_that_of(module):
            reading = self._reading = self._read_afresh(module)
        return reading.obstacle

    def _read_afresh(self, module: nn.Module) -> _Reading:
        structure = ModuleStructure(module)
        try:
            network = self._read(module)
            require_runnable(network, module, place_of(self._device))
        except Unsupported as reason:
            return _Reading(structure, None, None, str(reason))
        except AttributeError as error:
            return _Reading(structure, None, None, f"its module has been rebuilt ({error})")
        return _Reading(structure, network, Predictor(self._device, network), None)

    def note_obstacle(self, obstacle: str) -> None:
        lost_precision = f", and so it does not run in {self._asked_for}" if self._asked_for in NARROW else ""
        warn_of_own_code(obstacle + lost_precision)

    def describe(self) -> str:
        predicting, training = (
            str(format_for(self._precision, self._device, is_train)).removeprefix("torch.")
            for is_train in (False, True)
        )
        return f"packed in {predicting}" + (f", training in {training}" if training != predicting else "")

    def predict(self, spans: Spans, all_layers: bool) -> list[Tensor]:
        """Call it within `redone_on_overflow`."""
        assert self._reading and self._reading.predictor
        dtype = format_for(self._precision, self._device, is_train=False)
        return self._reading.predictor.predict(spans, Job(dtype, all_layers))

    def begin_update(
        self, spans: Spans, all_layers: bool, share_power: int = 1
    ) -> tuple[list[Tensor], Backward]:
        assert self._reading and self._reading.network
        job = Job(format_for(self._precision, self._device, is_train=True), all_layers)
        if job.dtype == torch.float32 and self._precision in NARROW:
            message = "this card has no bfloat16, so the transformer trains in float32"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return begin_update(self._wrapper.ops, self._device, self._reading.network, spans, job, share_power)
