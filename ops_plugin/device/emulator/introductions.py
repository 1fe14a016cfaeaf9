"""Makes thinc, srsly and spaCy treat the strict emulator as they treat a card.

They know a card by CuPy's own types and call CuPy by name. Each function that does so is replaced, for the
rest of the process, by one that answers for the emulator and leaves all else to the original. So a real card
works as before in the same process.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy
import thinc.backends
import thinc.shims.pytorch
import thinc.types
import thinc.util
from thinc.api import NumpyOps, Ops, get_current_ops
from thinc.compat import torch

from . import xp
from .array import DeviceArray, to_device, unwrap, wrap
from .counting import count_wait


class _Stream:
    synchronize = staticmethod(count_wait)


@cache
def introduce_to_thinc(backend: Callable[[], Ops]) -> None:
    _divert(thinc.util, "is_cupy_array", _is_emulated, lambda array: True)
    _divert(thinc.util, "get_array_module", _is_emulated, lambda array: xp)
    _divert(thinc.util, "to_numpy", _is_emulated, DeviceArray.get)
    _divert(thinc.util, "copy_array", _is_emulated, lambda dst, src: numpy.copyto(dst, xp.asarray(src)))
    _divert(thinc.backends, "get_array_ops", _is_emulated, lambda array: backend())
    # This one is CuPy's own function, which must stay as it is in CuPy.
    _divert(thinc.types, "get_array_module", _is_emulated, lambda array: xp, in_importers=False)
    _introduce_to_pytorch_wrappers()
    _introduce_to_srsly()


def _introduce_to_srsly() -> None:
    """The module that saves arrays has one name in srsly 2 and another in 3. thinc has imported it."""
    saver: Any = sys.modules.get("srsly.msgpack._msgpack_numpy") or sys.modules["srsly._msgpack_numpy"]
    card_arrays = (saver.cupy.ndarray,) if saver.has_cupy else ()
    saver.cupy, saver.has_cupy = SimpleNamespace(ndarray=(DeviceArray, *card_arrays)), True


def _introduce_to_pytorch_wrappers() -> None:
    """While the emulator is the current backend, PyTorch's CPU stands for the card that they would share."""

    def to_torch(array: DeviceArray, requires_grad: bool = False, device: object = None) -> Any:
        return torch.from_numpy(unwrap(array)).requires_grad_(requires_grad)

    def goes_to_emulator(tensor: Any, *, ops: Ops | None = None) -> bool:
        return not tensor.is_cuda and (ops or get_current_ops()).xp is xp

    _divert(thinc.util, "xp2torch", _is_emulated, to_torch)
    _divert(thinc.util, "torch2xp", goes_to_emulator, lambda tensor, ops=None: wrap(tensor.detach().numpy()))
    _divert(thinc.util, "get_torch_default_device", _is_current, lambda: torch.device("cpu"))
    # The shim asks only in order to give CuPy's memory pool to PyTorch.
    _divert(thinc.shims.pytorch, "get_current_ops", _is_current, NumpyOps, in_importers=False)


def introduce_to_spacy() -> None:
    """Does nothing until something else has imported spaCy."""
    if "spacy.language" in sys.modules:
        _introduce_to_parser(sys.modules["spacy.util"])


@cache
def _introduce_to_parser(util: ModuleType) -> None:
    """The parser's own loop uploads its gradients on a stream."""
    _divert(util, "get_cuda_stream", _is_current, lambda *arguments, **options: _Stream())
    _divert(util, "get_async", lambda stream, _: isinstance(stream, _Stream), lambda _, data: to_device(data))


def _is_emulated(*arguments: object, **options: object) -> bool:
    """Whether the first argument is the emulator's array."""
    return isinstance(arguments[0] if arguments else next(iter(options.values())), DeviceArray)


def _is_current(*arguments: object, **options: object) -> bool:
    return get_current_ops().xp is xp


def _divert(
    module: ModuleType,
    name: str,
    applies: Callable[..., bool],
    emulated: Callable[..., object],
    in_importers: bool = True,
) -> None:
    """Sends the calls for which `applies` is true to `emulated`, also where the name was imported already."""
    original = getattr(module, name)

    @wraps(original)
    def diverted(*arguments: object, **options: object) -> object:
        return (emulated if applies(*arguments, **options) else original)(*arguments, **options)

    for holder in list(sys.modules.values()) if in_importers else [module]:
        if isinstance(holder, ModuleType) and vars(holder).get(name) is original:
            setattr(holder, name, diverted)
