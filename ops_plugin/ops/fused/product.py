"""A layer's matrix product, and its backward pass."""

from typing import NamedTuple

from ...device.array_types import Array
from ...device.base import Device
from ...device.products import DEPTH, MOST_PANELS, THREADS, TILE, small_product
from ..gemm import factor
from ..support.checks import F32
from .dense import SUMS_ACROSS, ColumnSums, add_bias, add_column_sums

# One launch for the backward pass stands in for two products and a sum, so it may take as long as all three.
_MOST_BACKWARD_PANELS = 3 * MOST_PANELS


class Product(NamedTuple):
    """A matrix of weights, (n_outputs, n_inputs), by its address."""

    address: int
    n_outputs: int
    n_inputs: int
    tf32: bool

    def forward(self, device: Device, X: Array, bias: Array | None = None) -> Array:
        """X may be a view."""
        (at, nO, nI, tf32), rows = self, len(X)
        Z, (X, left) = device.empty((rows, nO), F32), factor(device, X, F32, False)
        product = rows, nO, nI, (device.address(Z), nO, False), left, (at, nI, True), False
        if bias is not None and small_product(device, *product, device.address(bias)):
            return Z
        device.gemm(F32, *product, tf32)
        return Z if bias is None else add_bias(device, Z, bias)

    def backprop(self, device: Device, dW: Array, dZ: Array, X: Array, sums: ColumnSums) -> Array:
        """Adds to dW and to the targets of `sums`, and gives the gradient of X. The arrays are dense."""
        (at, nO, nI, tf32), rows = self, len(dZ)
        dX = device.empty((rows, nI), F32)
        if n_tiles := _backward_tiles(device, rows, nO, nI):
            grid = (n_tiles + -(-sums.width // SUMS_ACROSS),)
            kernel = "products", "backprop_product", SUMS_ACROSS
            device.launch(kernel, grid, (THREADS,), dX, dW, dZ, X, at, rows, nO, nI, *sums)
            return dX
        add_column_sums(device, sums)
        at_dX, at_dW, at_dZ, at_X = map(device.address, (dX, dW, dZ, X))
        device.gemm(F32, nO, nI, rows, (at_dW, nI, False), (at_dZ, nO, True), (at_X, nI, False), True, tf32)
        device.gemm(F32, rows, nI, nO, (at_dX, nI, False), (at_dZ, nO, False), (at, nI, False), False, tf32)
        return dX


def _backward_tiles(device: Device, rows: int, nO: int, nI: int) -> int:
    """The tiles of dW and dX together, or 0 if they are too much work for our own kernel."""
    across = -(-nI // TILE)
    weight_tiles, input_tiles = -(-nO // TILE) * across, -(-rows // TILE) * across
    # As in `small_product`, each tile costs one panel more than it has.
    weight_panels, input_panels = -(-rows // DEPTH) + 1, -(-nO // DEPTH) + 1
    share = (weight_tiles * weight_panels + input_tiles * input_panels) // device.multiprocessors
    is_small = max(share, weight_panels, input_panels) <= _MOST_BACKWARD_PANELS
    return weight_tiles + input_tiles if is_small else 0
