"""Products of 16-bit floats on a CPU, most of which take many times as long over them as over float32."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch.overrides import TorchFunctionMode

NARROW = torch.float16, torch.bfloat16


def _widened(value: object) -> object:
    return value.float() if isinstance(value, torch.Tensor) else value


class SumInFloat32(TorchFunctionMode):
    """Has `linear` sum its narrow inputs' products in float32 and round the result, as tensor cores do."""

    def __torch_function__(
        self,
        function: Callable[..., torch.Tensor],
        types: Sequence[type],
        args: Sequence[torch.Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> torch.Tensor:
        kwargs = kwargs or {}
        if function is not torch.nn.functional.linear or not args or args[0].dtype not in NARROW:
            return function(*args, **kwargs)
        wide = function(*map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})
        return wide.to(args[0].dtype)
