"""The base of the mixins that hold the checked methods."""

from ...device.base import Device


class KernelMethods:
    @property
    def _device(self) -> Device:
        raise NotImplementedError
