"""What the strict emulator's backend has in the place of `CupyOps`."""

from thinc.backends import CupyOps
from thinc.types import DeviceTypes

from . import xp


class StrictOps(CupyOps):
    """thinc's own `CupyOps` on the emulator's arrays, so that what a card inherits is what is tested."""

    xp = xp

    def __new__(cls, *arguments: object, **options: object) -> "StrictOps":
        # This is not in __init__, which a backend that arrives by pickle never runs.
        from .introductions import introduce_to_thinc

        backend: type = cls
        introduce_to_thinc(backend)
        return super().__new__(cls)

    def __init__(self, device_type: DeviceTypes = "cpu", device_id: int = -1, **options: object) -> None:
        # thinc reads these only to move PyTorch's layers, and we to decide whether to call CUDA.
        super().__init__(device_type, device_id)
