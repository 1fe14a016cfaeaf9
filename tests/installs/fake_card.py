"""Runs `doctor` or `activate` on the real CuPy and libraries, with a driver and a card that are made up.

Its arguments are the driver's CUDA (as 12040), the card's architecture, and "doctor" or "activate".
"""

import sys
from types import SimpleNamespace

import cupy

import ops_plugin
from ops_plugin.cli.doctor import run_doctor
from ops_plugin.device.cuda import diagnosis

INSUFFICIENT_DRIVER = 35
driver, arch, job = int(sys.argv[1]), sys.argv[2], sys.argv[3]
runtime = cupy.cuda.runtime


def count_cards():
    if runtime.runtimeGetVersion() // 1000 > driver // 1000:
        raise runtime.CUDARuntimeError(INSUFFICIENT_DRIVER)
    return 1


diagnosis.driver_version = lambda: driver
runtime.getDeviceCount, runtime.getDevice = count_cards, lambda: 0
cupy.cuda.Device = lambda gpu_id: SimpleNamespace(compute_capability=arch)

if job == "doctor":
    run_doctor(as_json=True)
else:
    print("Running on", ops_plugin.activate("auto").device_type)
