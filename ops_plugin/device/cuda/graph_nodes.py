"""Builds a CUDA graph node by node. CuPy has no calls for that, so these go to the driver itself.

Capturing a stream would take less code, but until a capture ends, CUDA refuses every other thread's wait for
the card. The structures have the names and layouts of cuda.h, which are the same in CUDA 12 and 13.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache

from cupy.cuda import driver, runtime

from ..graph import Clear, Command, Copy, Launch

# Gives a kernel's handle, and the address of the pointers to its arguments.
PrepareLaunch = Callable[[Launch], tuple[int, int]]

CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE = 1, 2


class CUDA_KERNEL_NODE_PARAMS(ctypes.Structure):
    _fields_ = [
        ("func", c_void_p),
        *[(f"{shape}Dim{axis}", c_uint) for shape in ("grid", "block") for axis in "XYZ"],
        ("sharedMemBytes", c_uint),
        ("kernelParams", c_void_p),
        ("extra", c_void_p),
        ("kern", c_void_p),
        ("ctx", c_void_p),
    ]


class CUDA_MEMSET_NODE_PARAMS(ctypes.Structure):
    _fields_ = [
        ("dst", c_uint64),
        ("pitch", c_size_t),
        ("value", c_uint),
        ("elementSize", c_uint),
        ("width", c_size_t),
        ("height", c_size_t),
    ]


def _end_of_copy(end: str, reserved: str) -> list[tuple[str, type]]:
    return [
        *[(end + name, c_size_t) for name in ("XInBytes", "Y", "Z", "LOD")],
        (f"{end}MemoryType", c_uint),
        (f"{end}Host", c_void_p),
        (f"{end}Device", c_uint64),
        (f"{end}Array", c_void_p),
        (reserved, c_void_p),
        (f"{end}Pitch", c_size_t),
        (f"{end}Height", c_size_t),
    ]


class CUDA_MEMCPY3D(ctypes.Structure):
    _fields_ = [
        *_end_of_copy("src", "reserved0"),
        *_end_of_copy("dst", "reserved1"),
        *[(name, c_size_t) for name in ("WidthInBytes", "Height", "Depth")],
    ]


@cache
def _driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver_library(), function)(*arguments):
        raise driver.CUDADriverError(status)


def build_graph(commands: Sequence[Command], prepare: PrepareLaunch) -> int:
    """The handle of an executable graph that runs the commands in order, in the thread's current context."""
    graph, context = c_void_p(), c_void_p(driver.ctxGetCurrent())
    _call("cuGraphCreate", byref(graph), c_uint(0))
    try:
        previous: c_void_p | None = None
        for command in commands:
            # The driver refuses a node that has nothing to do.
            if not isinstance(command, Launch) and command.n_bytes == 0:
                continue
            node = c_void_p()
            dependencies = (None, c_size_t(0)) if previous is None else (byref(previous), c_size_t(1))
            place = byref(node), graph, *dependencies
            if isinstance(command, Clear):
                _call("cuGraphAddMemsetNode", *place, byref(_clearing(command)), context)
            elif isinstance(command, Copy):
                _call("cuGraphAddMemcpyNode", *place, byref(_copying(command)), context)
            else:
                _call("cuGraphAddKernelNode_v2", *place, byref(_launching(command, prepare)))
            previous = node
        return runtime.graphInstantiate(graph.value)
    finally:
        # The executable graph has its own copy of the nodes.
        runtime.graphDestroy(graph.value)


def _clearing(clear: Clear) -> CUDA_MEMSET_NODE_PARAMS:
    return CUDA_MEMSET_NODE_PARAMS(dst=clear.address, value=0, elementSize=1, width=clear.n_bytes, height=1)


def _copying(copy: Copy) -> CUDA_MEMCPY3D:
    node = CUDA_MEMCPY3D(WidthInBytes=copy.n_bytes, Height=1, Depth=1)
    if copy.is_upload:
        node.srcMemoryType, node.srcHost = CU_MEMORYTYPE_HOST, copy.source
        node.dstMemoryType, node.dstDevice = CU_MEMORYTYPE_DEVICE, copy.target
    else:
        node.srcMemoryType, node.srcDevice = CU_MEMORYTYPE_DEVICE, copy.source
        node.dstMemoryType, node.dstHost = CU_MEMORYTYPE_HOST, copy.target
    return node


def _launching(launch: Launch, prepare: PrepareLaunch) -> CUDA_KERNEL_NODE_PARAMS:
    function, arguments = prepare(launch)
    grid, block = ((*shape, 1, 1)[:3] for shape in (launch.grid, launch.block))
    return CUDA_KERNEL_NODE_PARAMS(function, *grid, *block, kernelParams=arguments)
