"""Broken installs are played by stand-ins for the driver and CuPy. tests/installs breaks real ones."""

import configparser
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
from typer.testing import CliRunner

import ops_plugin
from ops_plugin.cli import main
from ops_plugin.cli.app import app
from ops_plugin.device.cuda import advice, diagnosis, gpu, libraries, nvrtc, packages
from ops_plugin.device.cuda.libraries import Library
from ops_plugin.device.cuda.packages import PyTorch, name_of


def extra(name):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    return setup["options.extras_require"][name].split()


EXTRA = {12: extra("cuda12x"), 13: extra("cuda13x")}
CUPY_12, *WHEELS_12 = map(name_of, EXTRA[12])
CUPY_13, *WHEELS_13 = map(name_of, EXTRA[13])
TORCH_12, TORCH_13 = PyTorch("2.10.0+cu128", 12), PyTorch("2.14.1+cu130", 13)


class CUDARuntimeError(RuntimeError):
    pass


class Machine:
    """A sound machine with one card. Its libraries load from its packages, in the order that CuPy's do."""

    def __init__(self):
        self.driver, self.arch, self.pytorch = 12040, 80, None
        self.packages = [CUPY_12, *WHEELS_12]
        self.runtime_error = self.damaged = self.preloaded = None

    @property
    def build(self):
        return 13 if CUPY_13 in self.packages else 12

    def count_cards(self):
        if self.runtime_error:
            raise CUDARuntimeError(self.runtime_error)
        if self.driver < self.build * 1000:
            raise CUDARuntimeError("cudaErrorInsufficientDriver")
        return 1

    def load(self, library):
        if self.preloaded:
            return Library((self.preloaded, 1), "/opt/other")
        for cuda in (13, 12):
            wheel = name_of(packages.WHEELS[cuda][library])
            if wheel in self.packages and wheel != self.damaged:
                return Library((cuda, 1), f"/site/{wheel}")
        raise RuntimeError(f"no {library}\n  and a list of files")

    def follow(self, fix):
        """Does what pip would for each command."""
        for command in commands_in(fix):
            names = [name_of(word) for word in command[1:] if not word.startswith("-")]
            self.packages = [name for name in self.packages if name not in names]
            if command[0] == "install":
                self.packages += names
            if self.damaged in names and (command[0] == "uninstall" or "--force-reinstall" in command):
                self.damaged = None


def commands_in(fix):
    commands = [shlex.split(command) for command in re.fullmatch("run `(.*)`", fix)[1].split(" && ")]
    assert {tuple(command[:3]) for command in commands} == {(sys.executable, "-m", "pip")}
    return [command[3:] for command in commands]


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()

    def cupy_build():
        if not {CUPY_12, CUPY_13} & set(machine.packages):
            raise ModuleNotFoundError(name="cupy")
        if machine.damaged == CUPY_12:
            raise ImportError("=====\nA page of advice") from ImportError("undefined symbol")
        return Library((machine.build, 0), "/site/cupy")

    cupy = ModuleType("cupy")
    cupy.__version__, cupy.__path__ = "14.0.0", []
    cupy.cuda = SimpleNamespace(
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError, getDeviceCount=machine.count_cards, getDevice=lambda: 0
        ),
        Device=lambda _: SimpleNamespace(compute_capability=str(machine.arch)),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cublas", ModuleType("cupy.cublas"))
    for module, name, stand_in in [
        (diagnosis, "driver_version", lambda: machine.driver),
        (advice, "_oldest_arch", lambda: machine.arch),
        (packages, "installed_versions", lambda: dict.fromkeys(machine.packages, "1.0")),
        (packages, "pytorch", lambda: machine.pytorch),
        (libraries, "cupy_build", cupy_build),
        (libraries, "load_cublas", lambda: machine.load("cuBLAS")),
        (libraries, "load_nvrtc", lambda: machine.load("NVRTC")),
        (libraries, "find_runtime_headers", lambda: machine.load("runtime headers")),
        (nvrtc, "version", lambda: machine.load("NVRTC").version),
        (nvrtc, "supported_archs", lambda: [75 if nvrtc.version()[0] == 13 else 70, 90]),
        (gpu, "keep_locale_in_cupy", lambda: None),
    ]:
        monkeypatch.setattr(module, name, stand_in)
    yield machine
    ops_plugin.deactivate()


def doctor(*arguments):
    return CliRunner().invoke(app, ["doctor", *arguments], catch_exceptions=False)


def checks(*arguments):
    return {check["name"]: check for check in json.loads(doctor("--json", *arguments).stdout)["checks"]}


def failure(*arguments):
    result = doctor("--json", *arguments)
    report = json.loads(result.stdout)
    (failed,) = (check for check in report["checks"] if not check["ok"])
    assert (result.exit_code, report["ok"]) == (1, False)
    return failed


def failure_everywhere():
    """The failure, which `doctor` and both forms of `activate` must agree on."""
    failed = failure()
    assert failed["fix"] in doctor().stdout
    message = re.escape(f"{failed['found']}: {failed['fix']}")
    with pytest.raises(RuntimeError, match=message):
        ops_plugin.activate("gpu")
    with pytest.warns(RuntimeWarning, match=message):
        assert ops_plugin.activate("auto").device_type == "cpu"
    return failed


MIXED = [CUPY_12, *WHEELS_12, *WHEELS_13]
BEYOND_PIP = {
    "no driver": ({"driver": None}, "no NVIDIA driver", "--gpus all"),
    "old driver": ({"driver": 11080}, "only CUDA 11.8", "525"),
    "hidden card": ({"runtime_error": "cudaErrorNoDevice"}, "no usable card", "CUDA_VISIBLE_DEVICES"),
    "forked": ({"runtime_error": "cudaErrorInitializationError"}, "forked", "spawn"),
    "old card": ({"arch": 61}, "sm_61", "sm_70"),
    "preloaded library": ({"preloaded": 13}, "cuBLAS 13.1 from /opt/other", "LD_PRELOAD"),
    "PyTorch too new for the driver": (
        {"packages": MIXED, "pytorch": TORCH_13},
        "CUDA versions are mixed",
        "PyTorch 2.14.1+cu130 needs CUDA 13's libraries, which need driver 580",
    ),
    "PyTorch too new for the card": (
        {"packages": MIXED, "pytorch": TORCH_13, "driver": 13000, "arch": 70},
        "CUDA versions are mixed",
        "do not run on sm_70",
    ),
}


@pytest.mark.parametrize(("state", "cause", "fix"), BEYOND_PIP.values(), ids=BEYOND_PIP)
def test_failures_that_pip_cannot_mend(machine, state, cause, fix):
    vars(machine).update(state)
    failed = failure_everywhere()
    assert cause in failed["found"]
    assert fix in failed["fix"]
    assert "pip" not in failed["fix"]


# The machine's state, the cause, and the CUDA that it must end up with.
BAD_INSTALLS = {
    "no CuPy": ({"packages": [], "driver": 13000}, "not installed", 13),
    "no CuPy, old driver": ({"packages": []}, "not installed", 12),
    "no CuPy, V100": ({"packages": [], "driver": 13000, "arch": 70}, "not installed", 12),
    "no CuPy, PyTorch": ({"packages": WHEELS_12, "driver": 13000, "pytorch": TORCH_12}, "not installed", 12),
    "no libraries": ({"packages": [CUPY_12], "driver": 13000}, "cannot load cuBLAS (no cuBLAS)", 12),
    "no headers": ({"packages": [CUPY_12, *WHEELS_12[:2]]}, "cannot load runtime headers", 12),
    "damaged CuPy": ({"damaged": CUPY_12}, "fails to import (undefined symbol)", 12),
    "damaged NVRTC": ({"damaged": "nvidia-cuda-nvrtc-cu12"}, "cannot load NVRTC", 12),
    "two CuPys": ({"packages": [CUPY_13, *MIXED]}, "both installed", 12),
    "CUDA 13, old driver": ({"packages": [CUPY_13, *WHEELS_13]}, "newer CUDA", 12),
    "CUDA 13, V100": ({"packages": [CUPY_13, *WHEELS_13], "driver": 13000, "arch": 70}, "needs sm_75", 12),
    "mixed, old driver": ({"packages": MIXED}, "built for CUDA 12, but gets cuBLAS 13.1", 12),
    "mixed, V100": ({"packages": MIXED, "driver": 13000, "arch": 70}, "mixed", 12),
    "mixed, new machine": ({"packages": MIXED, "driver": 13000}, "mixed", 13),
    "mixed NVRTC": ({"packages": [CUPY_12, *WHEELS_12, "nvidia-cuda-nvrtc"]}, "gets NVRTC 13.1", 12),
    "mixed headers": ({"packages": [CUPY_12, *WHEELS_12, "nvidia-cuda-runtime"]}, "headers 13.1", 12),
    "mixed, PyTorch for 13": ({"packages": MIXED, "driver": 13000, "pytorch": TORCH_13}, "mixed", 13),
    "mixed, PyTorch for 12": ({"packages": MIXED, "driver": 13000, "pytorch": TORCH_12}, "mixed", 12),
    "CuPy for 13, PyTorch for 12": (
        {"packages": [CUPY_13, *WHEELS_12], "driver": 13000, "pytorch": TORCH_12},
        "built for CUDA 13, but gets cuBLAS 12.1",
        12,
    ),
}


@pytest.mark.parametrize(("state", "cause", "cuda"), BAD_INSTALLS.values(), ids=BAD_INSTALLS)
def test_one_command_mends_a_bad_install(machine, state, cause, cuda):
    vars(machine).update(state)
    if machine.pytorch:
        machine.packages = [*machine.packages, "torch"]
    failed = failure_everywhere()
    assert cause in failed["found"]
    commands = commands_in(failed["fix"])
    assert not any("thinc-cuda-ops" in word for command in commands for word in command)
    if machine.pytorch:
        needed = {"torch", *map(name_of, EXTRA[machine.pytorch.cuda][1:])}
        for verb, *words in commands:
            assert "torch==1.0" in words if verb == "install" else needed.isdisjoint(words)

    machine.follow(failed["fix"])
    assert gpu.problem() is None
    assert machine.build == cuda
    if machine.pytorch:
        assert set(machine.packages) == {"torch", *map(name_of, EXTRA[cuda])}


def test_the_advice_installs_what_the_extras_do(machine):
    for cuda, requirements in EXTRA.items():
        machine.packages, machine.driver = [], cuda * 1000
        assert commands_in(failure()["fix"]) == [["install", *requirements]]


def test_spare_wheels_that_are_not_loaded_are_no_failure(machine):
    machine.packages, machine.driver = [CUPY_13, "cupy-xarray", *WHEELS_12, *WHEELS_13], 13000
    assert gpu.problem() is None
    found = checks()
    assert [name for name, check in found.items() if not check["ok"]] == ["kernel"]
    assert "nvidia-cublas-cu12" in found["CUDA 12 wheels"]["found"]
    assert (found["NVRTC"]["found"], found["NVRTC"]["origin"]) == ("13.1", "/site/nvidia-cuda-nvrtc")


def test_a_sound_machine_is_judged_without_listing_its_packages(machine, monkeypatch):
    monkeypatch.delattr(packages, "installed_versions")
    assert gpu.problem() is None


def test_a_cupy_without_pathfinder_is_judged_by_its_own_imports(machine, monkeypatch):
    sys.modules["cupy"].__version__ = "13.6.0"
    monkeypatch.delattr(libraries, "load_cublas")
    assert gpu.problem() is None
    monkeypatch.setitem(sys.modules, "cupy.cublas", None)
    assert "cannot load cuBLAS" in gpu.problem()


def test_a_card_that_does_not_exist(machine):
    assert failure("--gpu-id", "3")["fix"] == "choose a gpu_id from 0 to 0"
    with pytest.raises(RuntimeError, match="there is no GPU 3"):
        ops_plugin.activate("gpu", gpu_id=3)


def test_two_packages_are_reported_even_if_one_works(machine):
    machine.packages, machine.driver = [CUPY_12, CUPY_13, *WHEELS_13], 13000
    assert "both installed" in failure()["found"]
    assert gpu.problem() is None


def test_a_kernel_that_cannot_run_is_reported(machine):
    assert failure()["name"] == "kernel"


def test_doctor_needs_no_spacy(machine, monkeypatch, capsys):
    machine.driver = None
    monkeypatch.setitem(sys.modules, "spacy", None)
    monkeypatch.setattr(sys, "argv", ["cuda-ops", "doctor", "--json"])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert json.loads(capsys.readouterr().out)["checks"][-1]["name"] == "driver"


def test_other_commands_name_the_packages_of_the_spacy_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    monkeypatch.setattr(sys, "argv", ["cuda-ops", "compare"])
    with pytest.raises(SystemExit, match="cuda-ops needs spacy") as stopped:
        main()
    command = shlex.split(str(stopped.value).partition("Run: ")[2])
    assert command == [sys.executable, "-m", "pip", "install", *extra("spacy")]


def test_pytorch_is_read_as_it_describes_itself():
    import torch

    cuda = torch.version.cuda and int(float(torch.version.cuda))
    assert packages.pytorch() == (torch.__version__, cuda)


@pytest.mark.parametrize(("printed", "arch"), [("9.0\n7.0\n12.0", 70), ("[N/A]", None), ("", None)])
def test_the_oldest_card_is_found_without_cupy(printed, arch, tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!/bin/sh\necho '{printed}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert advice._oldest_arch() == arch


@pytest.mark.gpu
def test_on_a_card_the_libraries_are_those_that_cupy_uses():
    import cupy

    found = {finding.name: finding for finding in diagnosis.examine()}
    assert not any(finding.fix for finding in found.values())
    number = cupy.cuda.cublas.getVersion(cupy.cuda.get_cublas_handle())
    assert found["cuBLAS"].found.startswith(f"{number // 10000}.{number // 100 % 100}.")
    mapped = Path("/proc/self/maps").read_text()
    for name in ("cuBLAS", "NVRTC"):
        assert str(Path(found[name].origin).resolve()) in mapped
    assert Path(found["runtime headers"].origin, "cuda_fp16.h").exists()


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
