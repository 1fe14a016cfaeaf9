"""Results on disk: a JSON file per benchmark and card, with one row per line."""

import argparse
import json
import platform
import re
import subprocess
from collections.abc import Iterable
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

Row = dict[str, Any]

RESULTS = Path(__file__).parent / "results"
PACKAGES = ("thinc-cuda-ops", "thinc", "spacy", "numpy", "torch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=RESULTS, metavar="DIR")
    parser.add_argument("--dry-run", action="store_true", help="tiny sizes on the emulator; saves nothing")


def matching(parser: argparse.ArgumentParser, only: str, names: Iterable[str]) -> list[str]:
    """The names that `--only` selects. It is an error if there are none."""
    try:
        chosen = [name for name in names if re.search(only, name)]
    except re.error as error:
        parser.error(f"--only {only!r} is not a regular expression: {error}")
    if not chosen:
        parser.error(f"--only {only!r} matches no case")
    return chosen


def describe_run(on_gpu: bool = True) -> dict[str, Any]:
    """The time, card, driver and versions."""
    versions = {"python": platform.python_version()}
    versions |= {name: found for name in PACKAGES if (found := _version(name))}
    run = {
        "time": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "card": "CPU",
        "versions": versions,
    }
    if not on_gpu:
        return run
    import cupy

    versions |= {"cupy": cupy.__version__, "nvrtc": ".".join(map(str, cupy.cuda.nvrtc.getVersion()))}
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    return run | {"card": card, "driver": _driver()}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _driver() -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(command, text=True, timeout=10).split()[0]
    except (OSError, subprocess.SubprocessError, IndexError) as error:
        return f"unknown ({type(error).__name__} from nvidia-smi)"


def load(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


def save(benchmark: str, folder: Path, run: dict[str, Any], rows: list[Row]) -> None:
    """Replace these rows and keep the others. A new folder starts from the project's results."""
    card = re.sub(r"\W+", "-", run["card"].lower())
    path = folder / f"{benchmark}-{card}.json"
    source = path if path.exists() else RESULTS / path.name
    old = json.loads(source.read_text()) if source.exists() else {"runs": [], "rows": []}
    merged = {row["name"]: row for row in old["rows"]}
    merged |= {row["name"]: {**row, "run": run["time"]} for row in rows}
    used = {row["run"] for row in merged.values()}
    runs = {each["time"]: each for each in [*old["runs"], run] if each["time"] in used}
    run_lines, row_lines = (",\n".join(map(json.dumps, part.values())) for part in (runs, merged))
    folder.mkdir(parents=True, exist_ok=True)
    # A run that is killed part of the way through must not leave half a file.
    draft = path.with_suffix(".tmp")
    draft.write_text(f'{{"runs": [\n{run_lines}\n], "rows": [\n{row_lines}\n]}}\n')
    draft.replace(path)


def describe_error(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:600]
