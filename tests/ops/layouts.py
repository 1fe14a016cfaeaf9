"""Ways to lay an array out in a larger buffer.

A layout is the buffer's shape and a function that slices it. Slicing is the same in NumPy and CuPy, and
compiles no kernel.
"""

import math

import numpy as np

FILLER = 77  # What the buffer holds outside the view. As a length or an id it is also wrong.

LAYOUTS = {
    "contiguous": lambda shape: (shape, lambda base: base),
    "unaligned": lambda shape: ((math.prod(shape) + 2,), lambda base: base[1:-1].reshape(shape)),
    "later_rows": lambda shape: ((shape[0] + 1, *shape[1:]), lambda base: base[1:]),
    "inner_columns": lambda shape: ((*shape[:-1], shape[-1] + 3), lambda base: base[..., 1:-2]),
    "every_other_row": lambda shape: ((shape[0] * 2, *shape[1:]), lambda base: base[::2]),
    "every_other_column": lambda shape: ((*shape[:-1], shape[-1] * 2), lambda base: base[..., ::2]),
    "fortran": lambda shape: (shape[::-1], lambda base: base.T),
    "reversed": lambda shape: (shape, lambda base: base[(slice(None, None, -1),) * len(shape)]),
}


def embed(array, layout):
    """A host buffer that holds `array`, and the function that views it there."""
    shape, view = LAYOUTS[layout](array.shape)
    base = np.full(shape, FILLER, array.dtype)
    view(base)[...] = array
    return base, view
