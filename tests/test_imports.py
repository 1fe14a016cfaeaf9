"""thinc and spaCy load our entry points in programs that never use the plugin."""

import json
import subprocess
import sys

import pytest

LOAD_EVERYTHING = """
from importlib.metadata import distribution

import ops_plugin
from ops_plugin import *

for entry_point in distribution("thinc-cuda-ops").entry_points:
    entry_point.load()
spacy.blank("en")
"""


def printed_by(script):
    return json.loads(subprocess.check_output([sys.executable, "-c", f"import json, sys, spacy\n{script}"]))


def test_entry_points_load_no_kernel_machinery():
    script = f"before = set(sys.modules)\n{LOAD_EVERYTHING}\nprint(json.dumps([*set(sys.modules) - before]))"
    added = set(printed_by(script))
    assert {"ops_plugin.cuda_ops", "ops_plugin.emulator_ops", "ops_plugin.callbacks"} <= added
    assert not added & {"ops_plugin.device.cuda.card", "ops_plugin.device.emulator.device"}
    assert not {name for name in added if name.startswith(("cupy", "cuda", "ray"))}


@pytest.mark.gpu
def test_entry_points_create_no_cuda_context():
    script = f"""
import ctypes

def has_context():
    driver = ctypes.CDLL("libcuda.so.1")
    count, card, flags, active = (ctypes.c_int() for _ in range(4))
    assert driver.cuInit(0) == driver.cuDeviceGetCount(ctypes.byref(count)) == 0
    for number in range(count.value):
        assert driver.cuDeviceGet(ctypes.byref(card), number) == 0
        assert driver.cuDevicePrimaryCtxGetState(card, ctypes.byref(flags), ctypes.byref(active)) == 0
        if active.value:
            return True
    return False

{LOAD_EVERYTHING}
after_import = has_context()
ops_plugin.activate("gpu").alloc1f(1)
print(json.dumps([after_import, has_context()]))
"""
    assert printed_by(script) == [False, True]
