"""Train four plain thinc models beside stock CupyOps and one CPU core. Exits with 1 on any error or miss.

Each side of each model has its own process. They all learn at once, and are then timed one at a time.
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

from .. import results
from ..results import Row
from ..worker import ONE_THREAD, Worker
from . import verdicts
from .sides import Side, ask
from .tasks import TASKS

ROUNDS = 5
TRACEBACK_LINES = 12
# A turn has as many steps as fit in this time, within these bounds.
TURN_MS, LEAST_STEPS, MOST_STEPS = 150, 3, 20
SECONDS_PER_CALL, DRY_SECONDS_PER_CALL = 90, 600


class Entrant:
    """One side of one model. After an error it is asked nothing more."""

    def __init__(self, task: str, side: str, dry_run: bool) -> None:
        self._identity = task, side, dry_run
        timeout = DRY_SECONDS_PER_CALL if dry_run else SECONDS_PER_CALL
        self.worker = Worker(timeout, ONE_THREAD if side == "cpu" else None)
        self.found: Row = {}

    def ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if "error" in self.found:
            return None
        try:
            return self.worker.call(ask, *self._identity, method, *arguments)
        except Exception as error:
            print(*str(error.__cause__ or error).splitlines()[-TRACEBACK_LINES:], sep="\n")
            self.found["error"] = results.describe_error(error)
            return None

    def prepare(self) -> None:
        self.found.update(self.ask(Side.prepare) or {})


def time_in_turns(entrants: list[Entrant], dry_run: bool) -> None:
    samples = defaultdict(list)
    # This turn does not count. It says how many steps fit in the others.
    estimates = {entrant: entrant.ask(Side.ms_a_step, 1) for entrant in entrants}
    for _ in range(1 if dry_run else ROUNDS):
        for entrant, ms in estimates.items():
            if ms:
                n_steps = 1 if dry_run else max(LEAST_STEPS, min(MOST_STEPS, int(TURN_MS / ms)))
                samples[entrant].append(entrant.ask(Side.ms_a_step, n_steps))
    for entrant, times in samples.items():
        if "error" not in entrant.found:
            entrant.found["ms"] = round(median(times), 3)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.thinc_models", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of {', '.join(TASKS)}")
    parser.add_argument("--profile", action="store_true", help="also print where our steps spend their time")
    results.add_arguments(parser)
    args = parser.parse_args()
    names = results.matching(parser, args.only, TASKS)
    start, run = time.perf_counter(), results.describe_run(on_gpu=not args.dry_run)
    contests = {
        name: {side: Entrant(name, side, args.dry_run) for side in TASKS[name].sides} for name in names
    }
    everyone = [entrant for sides in contests.values() for entrant in sides.values()]
    rows = []
    try:
        with ThreadPoolExecutor(len(everyone)) as threads:
            list(threads.map(Entrant.prepare, everyone))
        print(f"Warm after {time.perf_counter() - start:.0f} s", flush=True)
        for name, sides in contests.items():
            time_in_turns(list(sides.values()), args.dry_run)
            if args.profile and (lines := sides["ours"].ask(Side.profile)):
                print(f"{name}: own microseconds and calls a step, under cProfile", *lines, sep="\n")
            rows.append({"name": name, "sides": {side: entrant.found for side, entrant in sides.items()}})
            if not args.dry_run:
                results.save("thinc_models", args.out, run, rows[-1:])
    finally:
        with ThreadPoolExecutor(len(everyone)) as threads:
            list(threads.map(Worker.stop, [entrant.worker for entrant in everyone]))

    print(*(line for row in rows for line in verdicts.describe(row)), sep="\n")
    failed = sum(bool(verdicts.errors(row)) for row in rows)
    missed = 0 if args.dry_run else sum(bool(verdicts.misses(row)) for row in rows)
    place = "Dry run, whose figures mean nothing" if args.dry_run else run["card"]
    seconds = time.perf_counter() - start
    print(f"{place}: {len(rows)} models, {missed} miss a bar, {failed} with errors, {seconds:.0f} s")
    return int(bool(failed or missed))


if __name__ == "__main__":
    sys.exit(main())
