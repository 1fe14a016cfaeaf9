"""The emulator runs sound CUDA as a card would, and exposes the bugs planted here."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from thinc.api import get_ops

from ops_plugin.device import source
from ops_plugin.device.emulator import xp
from ops_plugin.device.emulator.device import Emulator
from ops_plugin.emulator_ops import EmulatorOps
from ops_plugin.ops.gemm import matmul

# Kept out of kernels/, since most of these are wrong on purpose.
PROBES = """
__global__ void number_threads(i64* out, i64 base, double scale) {
  i64 block = blockIdx.y * gridDim.x + blockIdx.x;
  i64 i = (block * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[i] = base + i64(i * scale);
}
__global__ void last_writer(i64* out) { *out = thread_index(); }
__global__ void mirror(float* out, i64 with_barrier) {
  __shared__ float staged[64];
  staged[threadIdx.x] = threadIdx.x;
  if (with_barrier) __syncthreads();
  out[threadIdx.x] = staged[63 - threadIdx.x];
}
__global__ void read_shared(float* out, i64 index) {
  __shared__ float staged[4];
  out[blockIdx.x] = staged[index];
  staged[index] = 1;
}
__global__ void across_lanes(i64* sums, i64* odd_lanes, i64 split) {
  i64 sum = threadIdx.x;
  if (threadIdx.x < split) __syncthreads();
  for (int flip = 1; flip < WARP; flip *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, flip);
  sums[threadIdx.x] = sum;
  odd_lanes[threadIdx.x] = __ballot_sync(ALL_LANES, threadIdx.x % 2);
}
__global__ void copy_pack(float* out, const float* in, i64 offset) { store<4>(out, load<4>(in + offset)); }
__global__ void convert(half* narrowed, float* widened, const float* floats, const half* halves, i64 size) {
  for (i64 i = 0; i < size; i++) narrowed[i] = narrow<half>(floats[i]), widened[i] = widen(halves[i]);
}
"""
ONE = (1,)


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "probes.cu").write_text(source.KERNELS.joinpath("common.cuh").read_text() + PROBES)
    return folder


@pytest.fixture
def device(probes, monkeypatch):
    monkeypatch.setattr(source, "KERNELS", probes)
    Emulator.counts.clear()
    return Emulator()


def test_is_registered_with_thinc():
    assert type(get_ops("cuda-emulator")) is EmulatorOps


def test_grid_and_scalar_arguments(device):
    out = device.empty(3 * 2 * 5 * 7, "int64")
    device.launch(("probes", "number_threads"), (3, 2), (5, 7), out, 2**40, 2.0)
    np.testing.assert_array_equal(out.get(), 2**40 + 2 * np.arange(out.size))
    assert device.launched == {source.KernelId("probes", "number_threads")}


def test_counts_launches_uploads_and_waits(device):
    out = device.upload(np.zeros(1, "int64"))
    device.launch(("probes", "last_writer"), ONE, ONE, out)
    device.launch(("probes", "last_writer"), (0,), ONE, out)
    device.download(out)
    assert device.counts == {"uploads": 1, "launches": 1, "waits": 1}


@pytest.mark.parametrize("reverse, last", [(False, 191), (True, 0)])
def test_threads_and_blocks_run_in_either_order(device, reverse, last):
    device.reverse = reverse
    out = device.empty(1, "int64")
    device.launch(("probes", "last_writer"), (3,), (64,), out)
    assert out.item() == last


@pytest.mark.parametrize("reverse", [False, True])
def test_a_missing_barrier_shows(device, reverse):
    device.reverse = reverse
    out = device.empty(64, "float32")
    device.launch(("probes", "mirror"), ONE, (64,), out, 1)
    np.testing.assert_array_equal(out.get(), np.arange(64)[::-1])
    device.launch(("probes", "mirror"), ONE, (64,), out, 0)
    assert np.isnan(out.get()).sum() == 32


def test_shuffles_and_ballots_stay_within_a_warp(device):
    sums, odd_lanes = device.empty(64, "int64"), device.empty(64, "int64")
    device.launch(("probes", "across_lanes"), ONE, (64,), sums, odd_lanes, 0)
    np.testing.assert_array_equal(sums.get(), np.repeat([sum(range(32)), sum(range(32, 64))], 32))
    np.testing.assert_array_equal(odd_lanes.get(), 0xAAAAAAAA)


def test_a_deadlock_is_an_error(device):
    out = device.empty(32, "int64")
    with pytest.raises(RuntimeError, match="never reach"):
        device.launch(("probes", "across_lanes"), ONE, (32,), out, out, 16)


def test_new_buffers_are_poisoned(device):
    for dtype in ("float16", "float32", "float64"):
        assert np.isnan(device.empty((3, 5), dtype).get()).all()


def test_shared_memory_is_poisoned_for_each_block(device):
    out = device.zeros(3, "float32")
    device.launch(("probes", "read_shared"), (3,), ONE, out, 2)
    assert np.isnan(out.get()).all()


@pytest.mark.parametrize("index", [4, -1])
def test_an_index_outside_shared_memory_is_an_error(device, index):
    with pytest.raises(RuntimeError, match="outside"):
        device.launch(("probes", "read_shared"), ONE, ONE, device.zeros(1, "float32"), index)


def test_a_misaligned_load_is_an_error_and_the_next_launch_works(device):
    out, values = device.empty(4, "float32"), device.upload(np.arange(8, dtype="float32"))
    with pytest.raises(RuntimeError, match="misaligned"):
        device.launch(("probes", "copy_pack"), ONE, ONE, out, values, 1)
    device.launch(("probes", "copy_pack"), ONE, ONE, out, values, 4)
    np.testing.assert_array_equal(out.get(), [4, 5, 6, 7])


def test_reading_past_a_buffer_ends_the_process(probes):
    script = """
import pathlib, resource, sys
from ops_plugin.device.emulator import device as emulator
from ops_plugin.device import source
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
source.KERNELS = pathlib.Path(sys.argv[1])
device = emulator.Emulator()
out, values = device.empty(4, "float32"), device.empty(8, "float32")
for offset in (4, 8):
    device.launch(("probes", "copy_pack"), (1,), (1,), out, values, offset)
    print(offset, flush=True)
"""
    # Run elsewhere, so that the installed package is imported rather than the working directory's.
    result = subprocess.run(
        [sys.executable, "-c", script, probes], cwd=probes, capture_output=True, text=True
    )
    assert (result.stdout, result.returncode) == ("4\n", -signal.SIGSEGV), result.stderr


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((xp.zeros(1, "int64"), 0), "takes 3 arguments, got 2"),
        ((xp.zeros(1, "int32"), 0, 1.0), "argument 0 .* int32"),
        ((xp.zeros(4, "int64")[::2], 0, 1.0), "argument 0 .* strided"),
        ((xp.zeros(1, "int64"), 0.0, 1.0), "argument 1 .* float"),
        ((xp.zeros(1, "int64"), np.int32(0), 1.0), "argument 1 .* int32"),
        ((xp.zeros(1, "int64"), 0, 1), "argument 2 .* int"),
    ],
)
def test_arguments_must_match_the_signature(device, arguments, message):
    with pytest.raises(TypeError, match=message):
        device.launch(("probes", "number_threads"), ONE, ONE, *arguments)


@pytest.mark.parametrize("grid, block", [(ONE, (1025,)), (ONE, (33, 32)), (ONE, (0,)), ((1, 65536), ONE)])
def test_a_launch_that_no_card_takes_is_an_error(device, grid, block):
    with pytest.raises(ValueError, match="no card can launch"):
        device.launch(("probes", "last_writer"), grid, block, device.empty(1, "int64"))


def test_a_compile_error_carries_the_compilers_message(device):
    with pytest.raises(RuntimeError, match="no_such_kernel"):
        device.launch(("probes", "no_such_kernel"), ONE, ONE)


def test_float16_conversions_round_as_numpy_does(device):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        exact = halves.astype("float32")
        ties = exact / 2 + np.roll(exact, -1) / 2
        ties[0x7BFF] = 65520  # Halfway from the largest float16 to overflow.
        floats = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        expected = floats.astype("float16")
    narrowed, widened = device.empty(floats.size, "float16"), device.empty(floats.size, "float32")
    inputs = device.upload(floats), device.upload(np.tile(halves, 4))
    device.launch(("probes", "convert"), ONE, ONE, narrowed, widened, *inputs, floats.size)
    np.testing.assert_array_equal(narrowed.get(), expected)
    np.testing.assert_array_equal(widened.get(), np.tile(exact, 4))


@pytest.mark.parametrize(
    "dtype, k, tf32, is_small",
    [
        ("float32", 7, False, True),
        ("float32", 2100, False, False),
        ("float32", 7, True, True),
        ("float32", 2100, True, False),
        ("float64", 7, False, False),
    ],
)
def test_small_float32_products_take_the_kernel_as_on_a_card(dtype, k, tf32, is_small):
    device = Emulator()
    a, b = device.upload(np.ones((2, k), dtype)), device.upload(np.ones((k, 3), dtype))
    assert matmul(device, a, b, tf32=tf32).tolist() == [[k] * 3] * 2
    assert {kernel.family for kernel in device.launched} == ({"products"} if is_small else set())


def test_without_the_strict_form_arrays_are_numpys(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_OPS_STRICT_EMULATOR"}
    job = Path(__file__).with_name("numpy_form_job.py")
    result = subprocess.run(
        [sys.executable, job], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "ops\noptimizer\npipeline\n"), result.stderr
