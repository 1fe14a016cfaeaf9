"""The sides that a workload can run on: the plugin, stock, the CPU, PyTorch, or an earlier commit."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

ROOT = Path(__file__).parents[1]
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS")}

Accelerated = TypeVar("Accelerated")


@dataclass(frozen=True)
class Side:
    name: str
    title: str
    backend: Literal["plugin", "cupy", "cpu"]
    environment: Mapping[str, str] = field(default_factory=dict)
    # The folder that holds an earlier version of the plugin.
    site: Path | None = None

    @property
    def is_plugin(self) -> bool:
        return self.backend == "plugin"

    def switch_on(self, has_card: bool) -> None:
        # A process must have put an earlier version on its path before these are imported.
        from thinc.api import require_cpu, require_gpu

        import ops_plugin

        if self.site and not Path(ops_plugin.__file__).is_relative_to(self.site):
            raise RuntimeError(f"{self.name} has imported {ops_plugin.__file__}, which is not in {self.site}")
        if self.is_plugin:
            ops_plugin.activate("gpu" if has_card else "emulator")
            return
        ops_plugin.deactivate()
        if self.backend == "cupy" and has_card:
            require_gpu()
        else:
            require_cpu()

    def accelerate(self, model: Accelerated, precision: str = "float32") -> Accelerated:
        import ops_plugin

        return ops_plugin.accelerate(model, precision=precision) if self.is_plugin else model


SIDES = {
    side.name: side
    for side in (
        Side("ours", "This plugin", "plugin"),
        Side("stock", "thinc's CupyOps", "cupy"),
        Side("cached", "CupyOps with a larger cache", "cupy"),
        Side("mixed", "CupyOps with `mixed_precision`", "cupy"),
        Side("cpu", "One CPU core", "cpu", ONE_THREAD),
        Side("cores", "All CPU cores", "cpu", ONE_THREAD),
        Side("tokenizer", "spaCy's tokenizer alone", "cpu"),
        Side("torch", "PyTorch", "cupy"),
        Side("torch_tf32", "PyTorch with TF32", "cupy"),
    )
}


def export(commit: str, site: Path) -> None:
    """Installs a commit into a folder, with its own entry points. The folder works on any machine."""
    with tempfile.TemporaryDirectory() as source:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-xC", source], input=archive.stdout, check=True)
        options = ["--quiet", "--no-deps", "--no-compile", "--upgrade", "--target", str(site)]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)


def earlier_version(name: str, source: str, scratch: Path) -> Side:
    """`source` is a folder made by `export`, or a commit, which is exported under `scratch`."""
    if name in SIDES or not source:
        raise ValueError(
            f"an earlier version is NAME=COMMIT or NAME=FOLDER, and no NAME of {', '.join(SIDES)}"
        )
    site = Path(source).resolve()
    if not site.is_dir():
        export(source, site := scratch / name)
    if not (site / "ops_plugin").is_dir():
        raise ValueError(f"{site} holds no ops_plugin")
    return Side(name, name, "plugin", site=site)
