"""Whether two sides' results agree. This looks for gross faults: the tests hold the ops to their accuracy."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from thinc.api import Model
from thinc.types import ArrayXd, Padded, Ragged

# Of the largest value in an op's result.
TOLERANCES = {"float16": 1e-2, "float32": 1e-3}
# Of the mean size of a layer's result. Rounding before a kink can change a few gradients altogether.
LAYER_TOLERANCE = 1e-2
MOST_ITEMS_OF_A_LIST = 8


def parts(result: Any) -> Iterator[Any]:
    """The arrays of a result, and the lengths of its lists. A model stands for its gradients."""
    if isinstance(result, Model):
        for node in result.walk():
            yield from (node.get_grad(name) for name in node.param_names if node.has_grad(name))
    elif isinstance(result, Ragged):
        yield from (result.data, result.lengths)
    elif isinstance(result, Padded):
        yield from (result.data, result.size_at_t, result.lengths, result.indices)
    elif isinstance(result, list | tuple):
        yield len(result)
        for item in result[:: -(len(result) // MOST_ITEMS_OF_A_LIST + 1)]:
            yield from parts(item)
    else:
        yield result


def difference(xp: ModuleType, ours: Any, theirs: Any, is_layer: bool) -> str:
    """Empty if they agree."""
    left, right = list(parts(ours)), list(parts(theirs))
    if len(left) != len(right):
        return f"{len(left)} parts against {len(right)}"
    for index, (a, b) in enumerate(zip(left, right, strict=True)):
        if not (hasattr(a, "shape") and hasattr(b, "shape")):
            found = "" if type(a) is type(b) and a == b else f"{a!r:.30} against {b!r:.30}"
        elif a.shape != b.shape:
            found = f"shape {a.shape} against {b.shape}"
        else:
            found = _difference_of_values(xp.asarray(a).ravel(), xp.asarray(b).ravel(), is_layer)
        if found:
            return f"part {index}: {found}"
    return ""


def _difference_of_values(a: ArrayXd, b: ArrayXd, is_layer: bool) -> str:
    if a.dtype.kind != "f":
        return "" if (a == b).all() else "other integers"
    tolerance = LAYER_TOLERANCE if is_layer else TOLERANCES[a.dtype.name]
    # With one dtype and one dimension, CuPy compiles only a few kernels for this.
    a, b = a.astype("float32", copy=False), b.astype("float32", copy=False)
    error, size = (float(abs(X).sum() if is_layer else abs(X).max()) for X in (a - b, b))
    return "" if error <= tolerance * size < float("inf") else f"off by {error:.3g} in {size:.3g}"
