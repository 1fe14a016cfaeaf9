"""The base of the mixins that hold the checked methods."""

from contextlib import AbstractContextManager, nullcontext

from ...device.array_types import Array
from ...device.base import Device


class KernelMethods:
    _has_several_cards = False

    @property
    def _device(self) -> Device:
        """The calling thread's card."""
        raise NotImplementedError

    def _on_card_of(self, array: Array | None) -> AbstractContextManager[object]:
        """Moves the calling thread to the card that holds the array, or to this backend's own for None."""
        return nullcontext()
