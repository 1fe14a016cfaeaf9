"""Results on disk. A run has a file of JSON Lines: its machine, and then each row as it is measured."""

import json
import os
import platform
import re
import subprocess
from collections import defaultdict
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

# A row has its workload's "name", and under "figures" each figure's value on each side.
Row = dict[str, Any]

RESULTS = Path(__file__).parent / "results"
PACKAGES = "thinc-cuda-ops", "thinc", "spacy", "numpy", "torch"


def describe_run(on_gpu: bool) -> dict[str, Any]:
    versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in PACKAGES}
    time = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    run = {"time": time, "card": "CPU", "cores": os.cpu_count(), "versions": versions}
    if not on_gpu:
        return run
    import cupy

    versions |= {"cupy": cupy.__version__, "nvrtc": ".".join(map(str, cupy.cuda.nvrtc.getVersion()))}
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return run | {"card": card, "driver": subprocess.check_output(query, text=True).split()[0]}


def start_file(folder: Path, run: dict[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{run['time'].replace(':', '')}.jsonl"
    append(path, run)
    return path


def append(path: Path, record: Row) -> None:
    with path.open("a", encoding="utf8") as file:
        file.write(json.dumps(record, ensure_ascii=False) + "\n")


def latest_rows(folder: Path) -> dict[str, Row]:
    """Each workload's last whole row, with the record of its run under "run".

    The card's busy time does not depend on the host, so a run that left it out keeps the one before.
    """
    rows: dict[str, Row] = {}
    busy = defaultdict[str, dict[str, object]](dict)
    for path in sorted(folder.glob("*.jsonl")):
        # A run that was killed as it wrote can have left half a line after the last newline.
        run, *saved = map(json.loads, path.read_text(encoding="utf8").split("\n")[:-1])
        for row in saved:
            name, figures = row["name"], row.get("figures", {})
            busy[name] |= {key: sides for key, sides in figures.items() if key.startswith("busy")}
            if not row.get("partial"):
                rows[name] = row | {"figures": figures | busy[name], "run": run}
    return rows


def measure_of(figure: str) -> str:
    """Whether a figure is one of "speed", "memory" or "score". Others, such as counts, are not compared."""
    if re.search(r"\b(µs|ms|s|a second)\b", figure):
        return "speed"
    return "memory" if "MiB" in figure else "score" if "score" in figure else ""


def gain(figure: str, values: dict[str, float], side: str) -> float | None:
    """How many times better the plugin does than a side, in time or memory."""
    if measure_of(figure) not in ("speed", "memory") or not (values.get("ours") and values.get(side)):
        return None
    return values["ours"] / values[side] if "a second" in figure else values[side] / values["ours"]


def describe(row: Row, shown: str = "") -> str:
    """For a terminal: a line for each figure whose name has `shown`, with each side's value and ratio."""
    verdict = f"  [{'agrees' if row['agrees'] else 'DIFFERS'}: {row['check']}]" if "check" in row else ""
    failed = f"  [FAILED: {', '.join(row['errors'])}]" if "errors" in row else ""
    lines = [f"{row['name']}{'' if shown else verdict}{failed}"]
    for figure, values in row["figures"].items():
        ratios = {side: ratio for side in values if side != "ours" and (ratio := gain(figure, values, side))}
        cells = [
            f"{s} {value:g}" + (f" ({ratios[s]:.2f}x)" if s in ratios else "") for s, value in values.items()
        ]
        if shown in figure:
            lines.append(f"    {figure}: {', '.join(cells)}")
    return ("" if shown else "\n").join(lines)
