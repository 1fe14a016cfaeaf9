"""Matrix products so small that the card is done with them before a call to cuBLAS would return."""

from .base import Device, Matrix

# TILE, DEPTH and THREADS in kernels/products.cu.
TILE, DEPTH, THREADS = 32, 64, 256
# The panels that a multiprocessor gets through in about the time of such a call.
MOST_PANELS = 32


def small_product(
    device: Device,
    m: int,
    n: int,
    k: int,
    out: Matrix,
    a: Matrix,
    b: Matrix,
    accumulate: bool,
    bias: int | None = None,
) -> bool:
    """As `Device.gemm` in float32, plus the row at `bias`. Does nothing, and gives False, unless small."""
    grid = -(-m // TILE), -(-n // TILE)
    # Starting a tile and storing it take about as long as a panel does.
    panels_per_tile = -(-k // DEPTH) + 1
    if -(-grid[0] * grid[1] // device.multiprocessors) * panels_per_tile > MOST_PANELS:
        return False
    matrices = out[0], out[1], a[0], a[1], b[0], b[1]
    kernel = "products", "small_product", a[2], b[2]
    device.launch(kernel, grid, (THREADS,), *matrices, m, n, k, int(accumulate), bias)
    return True
