"""thinc and spaCy load our entry points in programs that never use the plugin."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import pytest

from ops_plugin.device.cuda import diagnosis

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


@pytest.fixture(scope="module")
def on_a_strange_system(tmp_path_factory):
    script = Path(__file__).with_name("strange_system.py")
    return json.loads(
        subprocess.check_output([sys.executable, script], cwd=tmp_path_factory.mktemp("strange"))
    )


@pytest.mark.parametrize("harm", ["failures", "environment", "actions", "threads", "rebound"])
def test_entry_points_do_no_harm_on_a_system_that_we_do_not_know(on_a_strange_system, harm):
    assert on_a_strange_system[harm] == []


def test_spacy_runs_on_a_system_that_we_do_not_know(on_a_strange_system):
    assert on_a_strange_system["ran"] == {"backend": "numpy", "words": 2, "command": 0}


@pytest.mark.parametrize("platform, library", [("win32", "nvcuda.dll"), ("linux", "libcuda.so.1")])
def test_the_driver_is_found_by_its_name_on_each_system(platform, library, monkeypatch):
    class Driver:
        def __init__(self, name):
            if name != library:
                raise OSError(f"{name} not found")

        def cuDriverGetVersion(self, version):
            version._obj.value = 12040

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(ctypes, "CDLL", Driver)
        version = diagnosis.driver_version()
    assert version == 12040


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
