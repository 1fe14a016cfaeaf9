"""What the plugin adds to a spaCy program that never uses it, each time in a new process."""

import argparse
import os
import subprocess
import sys
from statistics import median

from . import results

BAR_MS = 50
# Each stage is timed after `import spacy`. The second is what thinc's first `get_ops` loads of ours.
SCRIPT = """
import time
from importlib.metadata import distribution

entry_points = distribution("thinc-cuda-ops").entry_points.select(group="thinc_ops")
times = [time.perf_counter()]
import spacy
times.append(time.perf_counter())
import ops_plugin
times.append(time.perf_counter())
for entry_point in entry_points:
    entry_point.load()
times.append(time.perf_counter())
print(*(1000 * (end - start) for start, end in zip(times, times[1:])))
"""


def measure() -> list[float]:
    # An install has its bytecode, so the first run here must be allowed to write it.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    spacy, package, entry_points = map(float, printed.split())
    return [spacy, package, entry_points, package + entry_points]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.imports", description=__doc__)
    results.add_arguments(parser)
    args = parser.parse_args()

    measure()
    samples = [measure() for _ in range(1 if args.dry_run else 9)]
    names = ("import spacy", "import ops_plugin", "entry points", "added in all")
    rows: list[results.Row] = [
        {
            "name": name,
            "ms": round(median(times), 1),
            "min": round(min(times), 1),
            "max": round(max(times), 1),
        }
        for name, times in zip(names, zip(*samples, strict=True), strict=True)
    ]
    rows[-1] |= {"bar": BAR_MS, "met": rows[-1]["ms"] < BAR_MS}
    for row in rows:
        print(f"{row['name']:<18} {row['ms']:8.1f} ms  ({row['min']} to {row['max']})")
    print(f"The bar of {BAR_MS} ms is {'met' if rows[-1]['met'] else 'missed'}.")
    if not args.dry_run:
        results.save("imports", args.out, results.describe_run(on_gpu=False), rows)


if __name__ == "__main__":
    main()
