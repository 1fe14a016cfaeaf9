"""Results on disk: a JSON file per benchmark and card, with one row per line."""

import json
import platform
import re
import subprocess
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

Row = dict[str, Any]

RESULTS = Path(__file__).parent / "results"
PACKAGES = ("thinc-cuda-ops", "thinc", "spacy", "numpy", "torch")


def describe_run() -> dict[str, Any]:
    """The time, card, driver and versions."""
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    versions = {"python": platform.python_version(), "cupy": cupy.__version__}
    versions["nvrtc"] = ".".join(map(str, cupy.cuda.nvrtc.getVersion()))
    versions |= {name: found for name in PACKAGES if (found := _version(name))}
    time = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"time": time, "card": card, "driver": _driver(), "versions": versions}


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
