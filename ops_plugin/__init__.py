"""A fast, repeatable CUDA backend for thinc and spaCy."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .acceleration import accelerate, explain, restore
    from .activation import activate, deactivate
    from .cuda_ops import CudaOps
    from .installation import install
    from .serving.batcher.batcher import Batcher
    from .serving.batcher.errors import BatcherClosedError, BatcherFullError, TextTooLongError
    from .tables import to_arrow

__version__ = "0.1.0"

__all__ = [
    "Batcher",
    "BatcherClosedError",
    "BatcherFullError",
    "CudaOps",
    "TextTooLongError",
    "accelerate",
    "activate",
    "deactivate",
    "explain",
    "install",
    "restore",
    "to_arrow",
]

# thinc imports this package in every program that calls get_ops, so each name loads on first use.
_HOMES = {
    "CudaOps": ".cuda_ops",
    "activate": ".activation",
    "deactivate": ".activation",
    "accelerate": ".acceleration",
    "restore": ".acceleration",
    "explain": ".acceleration",
    "install": ".installation",
    "to_arrow": ".tables",
    "Batcher": ".serving.batcher.batcher",
    "BatcherClosedError": ".serving.batcher.errors",
    "BatcherFullError": ".serving.batcher.errors",
    "TextTooLongError": ".serving.batcher.errors",
}


# This is for a program that imports us first. One that only loads our entry points has imported thinc by
# now, and its environment stays as it is.
if "thinc" not in sys.modules and "cupy" not in sys.modules:
    import_module(".device.cache", __name__).find_room_for_cupy()


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for `%load_ext ops_plugin`."""
    from .installation import install

    install()


def unload_ipython_extension(shell: object) -> None:
    from .activation import deactivate

    deactivate()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
