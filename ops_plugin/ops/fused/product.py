"""A layer's matrix product, and its backward pass."""

from typing import NamedTuple

from ...device.array_types import Array
from ...device.base import Device
from ...device.products import DEPTH, MOST_PANELS, THREADS, TILE, small_product
from ..gemm import factor
from ..support.checks import F32
from ..support.grid import ceil_div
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

    def add_gradient(self, device: Device, dW: Array, dZ: Array, X: Array) -> None:
        (_, nO, nI, tf32), address = self, device.address
        factors = (address(dZ), nO, True), (address(X), nI, False)
        device.gemm(F32, nO, nI, len(X), (address(dW), nI, False), *factors, True, tf32)

    def input_gradient(self, device: Device, dZ: Array) -> Array:
        (at, nO, nI, tf32), address = self, device.address
        dX = device.empty((len(dZ), nI), F32)
        factors = (address(dZ), nO, False), (at, nI, False)
        device.gemm(F32, len(dZ), nI, nO, (address(dX), nI, False), *factors, False, tf32)
        return dX

    def backprop(self, device: Device, dW: Array, dZ: Array, X: Array, sums: ColumnSums) -> Array:
        """Both of those and the `sums`, in one launch if they are small. The arrays are dense."""
        (at, nO, nI, _), rows = self, len(dZ)
        if not (n_tiles := _backward_tiles(device, rows, nO, nI)):
            add_column_sums(device, sums)
            self.add_gradient(device, dW, dZ, X)
            return self.input_gradient(device, dZ)
        dX, grid = device.empty((rows, nI), F32), (n_tiles + ceil_div(sums.width, SUMS_ACROSS),)
        kernel = "products", "backprop_product", SUMS_ACROSS
        device.launch(kernel, grid, (THREADS,), dX, dW, dZ, X, at, rows, nO, nI, *sums)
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
