"""Each op on the sizes that models give it, beside stock and PyTorch. The inputs are made as tensors."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from thinc.api import get_current_ops

from ....workload import Call, Context
from . import activation_cases, cases, norm_cases, training_cases, transform_cases
from .records import Case, Data, Size, Work, tensors_in

FAMILIES = {
    "activations": [*cases.ACTIVATION_CASES, *activation_cases.ACTIVATION_CASES],
    "rows": cases.ROW_CASES,
    "tables": cases.TABLE_CASES,
    "softmax": activation_cases.SOFTMAX_CASES,
    "norms": norm_cases.NORM_CASES,
    "transforms": transform_cases.TRANSFORM_CASES,
    "training": training_cases.TRAINING_CASES,
}
# Each is a share of the largest expected value: room for rounding and another order of summation.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3}


@lru_cache(maxsize=2)
def _data(size: Size, on_card: bool) -> Data:
    return (
        Data(size, "cuda")
        if on_card
        else Data(replace(size, rows=24, sequences=min(size.sequences, 4)), "cpu")
    )


def _as_arrays(value: Any) -> Any:
    """CuPy and PyTorch share the inputs' memory and the default stream."""
    if isinstance(value, list):
        return list(map(_as_arrays, value))
    if not isinstance(value, torch.Tensor):
        return value
    return get_current_ops().xp.from_dlpack(value) if value.is_cuda else value.numpy()


def _check(expected: list[torch.Tensor], result: Any) -> None:
    arrays = result if isinstance(result, tuple) else (result,)
    for index, (array, wanted) in enumerate(zip(arrays, expected, strict=True)):
        # PyTorch has next to no kernels for unsigned integers.
        got = torch.from_dlpack(array.view("int32") if array.dtype == "uint32" else array)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"output {index} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}")
        if wanted.is_floating_point():
            right = (got - wanted).abs() <= TOLERANCES[wanted.dtype] * wanted.abs().max()
        else:
            right = got == wanted
        if not right.all():
            raise ValueError(f"output {index} is wrong in {int((~right).sum())} of {right.numel()} places")


def _thinc_call(case: Case, work: Work, is_plugin: bool) -> Call | None:
    ops, args = get_current_ops(), map(_as_arrays, work.args)
    if not is_plugin and work.array_call:
        return partial(work.array_call, ops.xp, *args)
    if not is_plugin and not (case.size.has_stock and hasattr(ops, case.op)):
        return None
    method = partial(work.call, ops) if work.call else getattr(ops, case.op)
    return partial(method, *args, **{name: _as_arrays(value) for name, value in work.kwargs.items()})


def prepare(case: Case, context: Context) -> tuple[Call | None, int]:
    """This side's call, and the bytes that it must move. It raises if the plugin's result is wrong."""
    torch.backends.cudnn.allow_tf32 = False
    work = case.build(_data(case.size, context.on_card))
    if context.side.name == "torch":
        return work.torch_call, 0
    call = _thinc_call(case, work, context.side.is_plugin)
    if not context.side.is_plugin:
        return call, 0
    expected = list(tensors_in((work.reference or work.torch_call)()))
    (work.verify or partial(_check, expected))(call())
    inputs = work.reads or (*work.args, *work.kwargs.values())
    return call, sum(tensor.nbytes for tensor in tensors_in([inputs, expected]))
