"""Broken installs are played by stand-ins for the driver and CuPy."""

import json
import subprocess
import sys
from types import ModuleType, SimpleNamespace

import pytest
from typer.testing import CliRunner

import ops_plugin
from ops_plugin.cli import main
from ops_plugin.cli.app import app
from ops_plugin.device.cuda import diagnosis, nvrtc


class CUDARuntimeError(RuntimeError):
    pass


def raising(error):
    def call(*arguments):
        raise error

    return call


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A sound machine with one card, for each test to break."""
    runtime = SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError, getDeviceCount=lambda: 1, getDevice=lambda: 0
    )
    state = SimpleNamespace(driver=12040, packages=["cupy-cuda12x"], arch="80", runtime=runtime, oldest=70)
    cupy = ModuleType("cupy")
    cupy.__version__, cupy.__path__ = "14.0.0", []
    cupy.cuda = SimpleNamespace(
        runtime=runtime, Device=lambda _: SimpleNamespace(compute_capability=state.arch)
    )
    state.modules = lambda name, module: monkeypatch.setitem(sys.modules, name, module)
    state.modules("cupy", cupy)
    state.modules("cupy.cublas", ModuleType("cupy.cublas"))
    monkeypatch.setattr(diagnosis, "driver_version", lambda: state.driver)
    monkeypatch.setattr(diagnosis, "cupy_packages", lambda: state.packages)
    monkeypatch.setattr(nvrtc, "version", lambda: (12, 4))
    monkeypatch.setattr(nvrtc, "supported_archs", lambda: [state.oldest, 90])

    def damage_cupy():
        (tmp_path / "cupy.py").write_text("raise ImportError('undefined symbol')")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "cupy")

    state.damage_cupy = damage_cupy
    return state


def change(**values):
    return lambda machine: vars(machine).update(values)


def failing_runtime(message, **values):
    def apply(machine):
        machine.runtime.getDeviceCount = raising(CUDARuntimeError(message))
        vars(machine).update(values)

    return apply


def without(module, **values):
    return lambda machine: (machine.modules(module, None), vars(machine).update(values))


BOTH = ["cupy-cuda12x", "cupy-cuda13x"]
FAULTS = {
    "no driver": (change(driver=None), "no NVIDIA driver", "--gpus all"),
    "old driver": (change(driver=11080), "only CUDA 11.8", "525"),
    "no CuPy": (
        without("cupy", packages=[], driver=13000),
        "not installed",
        "`pip install 'thinc-cuda-ops[cuda13x]'`",
    ),
    "no cuBLAS": (
        without("cupy.cublas", driver=13000),
        "cannot load cuBLAS",
        "`pip install 'thinc-cuda-ops[cuda12x]'`",
    ),
    "two CuPy packages": (
        without("cupy.cublas", packages=BOTH),
        "both installed",
        f"uninstall -y {' '.join(BOTH)} &&",
    ),
    "damaged CuPy": (
        lambda machine: machine.damage_cupy(),
        "fails to import",
        "pip uninstall -y cupy-cuda12x && pip install",
    ),
    "CuPy too new": (
        failing_runtime("cudaErrorInsufficientDriver", packages=["cupy-cuda13x"]),
        "newer CUDA",
        "pip uninstall -y cupy-cuda13x && pip install 'thinc-cuda-ops[cuda12x]'",
    ),
    "hidden card": (failing_runtime("cudaErrorNoDevice"), "no usable card", "CUDA_VISIBLE_DEVICES"),
    "forked": (failing_runtime("cudaErrorInitializationError"), "forked", "spawn"),
    "old card": (change(arch="61"), "sm_61", "sm_70"),
    "NVRTC too new": (
        change(arch="70", oldest=75, packages=["cupy-cuda13x"], driver=13000),
        "needs sm_75",
        "[cuda12x]",
    ),
}


def doctor(*arguments):
    return CliRunner().invoke(app, ["doctor", *arguments], catch_exceptions=False)


def failure(*arguments):
    result = doctor("--json", *arguments)
    report = json.loads(result.stdout)
    (failed,) = (check for check in report["checks"] if not check["ok"])
    assert (result.exit_code, report["ok"]) == (1, False)
    return failed


@pytest.mark.parametrize(("fault", "cause", "fix"), FAULTS.values(), ids=FAULTS)
def test_doctor_and_activate_give_the_cause_and_the_fix(machine, fault, cause, fix):
    fault(machine)
    failed = failure()
    assert cause in failed["found"]
    assert fix in failed["fix"]
    assert failed["fix"] in doctor().stdout
    with pytest.raises(RuntimeError) as raised:
        ops_plugin.activate("gpu")
    assert f"{failed['found']}: {failed['fix']}" in str(raised.value)


def test_a_card_that_does_not_exist(machine):
    assert failure("--gpu-id", "3")["fix"] == "choose a gpu_id from 0 to 0"
    with pytest.raises(RuntimeError, match="there is no GPU 3"):
        ops_plugin.activate("gpu", gpu_id=3)


def test_two_packages_are_reported_even_if_one_works(machine):
    machine.packages = BOTH
    assert "both installed" in failure()["found"]


def test_a_kernel_that_cannot_run_is_reported(machine):
    assert failure()["name"] == "kernel"


def test_doctor_needs_no_spacy(machine, monkeypatch, capsys):
    machine.driver = None
    machine.modules("spacy", None)
    monkeypatch.setattr(sys, "argv", ["cuda-ops", "doctor", "--json"])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert json.loads(capsys.readouterr().out)["checks"][-1]["name"] == "driver"


@pytest.mark.gpu
def test_on_a_card_it_runs_a_kernel_and_fills_the_cache(trained_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_OPS_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-m", "ops_plugin.cli", "doctor", "--json", "--warm", trained_folder]
    checks = {c["name"]: c for c in json.loads(subprocess.check_output(command))["checks"]}
    assert {"driver", "card", "CuPy", "NVRTC", "cuBLAS", "thinc", "spaCy", "kernel", "warm"} <= set(checks)
    filled = set(tmp_path.iterdir())
    program = "import spacy, sys, ops_plugin as p; p.activate(); p.accelerate(spacy.load(sys.argv[1]))('Hi')"
    subprocess.check_call([sys.executable, "-c", program, trained_folder])
    assert len(filled) > 5
    assert set(tmp_path.iterdir()) == filled
