"""Check each op of a thinc backend against a float64 reference and NumpyOps.

The exit status is 0 if every check ran and agreed, 1 if not, and 2 if the run could not start.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import track

from . import tables, workers
from .outcomes import AGREES

# Each process imports thinc and opens a CUDA context, which takes up to a gigabyte on either side.
USUAL_PROCESSES = 4


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(prog="make parity", description=__doc__)
    parser.add_argument("backend", help="its name in thinc's registry, or for get_ops: NumpyOps, cuda, ...")
    parser.add_argument("--ops", default=".*", help="a regular expression for whole names; default: all")
    parser.add_argument("--processes", type=positive, default=min(os.cpu_count(), USUAL_PROCESSES))
    parser.add_argument(
        "--seconds", type=positive, help="stop after this long, with the checks that have run"
    )
    parser.add_argument(
        "--save", type=Path, metavar="FOLDER", help="write the results to FOLDER/BACKEND.json"
    )
    args = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    console = Console(stderr=True)
    show = partial(track, description=args.backend, console=console, disable=not console.is_terminal)
    try:
        results = workers.run(args.backend, args.ops, args.processes, args.seconds, show)
    except workers.WorkerEnded as ending:
        parser.exit(2, f"Cannot check {args.backend}: {ending}\n")
    if not results.ops:
        parser.exit(2, f"{results.backend} has no op of the table that matches {args.ops}\n")
    skipped = results.lacking and f"Skipped, since the backend lacks them: {', '.join(results.lacking)}."
    parts = skipped, tables.differences(results), tables.verdicts(results), tables.totals(results)
    print(*filter(None, parts), sep="\n\n")
    if args.save:
        results.save(args.save)
    return int(any(each.verdict != AGREES for outcomes in results.ops.values() for each in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
