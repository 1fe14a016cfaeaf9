"""Time every op and fused layer on awkward shapes, beside stock CupyOps. Exits with 1 on any error or miss.

Many processes first run every case once, to fill the kernel caches. One of them then does all the timing.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from queue import SimpleQueue

from .. import results
from ..results import Row
from ..worker import Worker
from . import verdicts
from .measure import DEVICE_LOST, measure, profile
from .suite import CASES, COMPILES

MOST_WORKERS = 16
# A CUDA context, a pool that is about to be emptied, and the two sides of a large case.
BYTES_PER_WORKER = 4 * 2**30
SECONDS_PER_CASE, DRY_SECONDS_PER_CASE = 45, 300


def count_workers(dry_run: bool) -> int:
    most = min(os.cpu_count() or 1, MOST_WORKERS)
    if dry_run:
        return min(most, 2)
    import cupy

    return max(1, min(most, cupy.cuda.runtime.getDeviceProperties(0)["totalGlobalMem"] // BYTES_PER_WORKER))


def by_op(names: list[str]) -> Iterator[list[str]]:
    return (list(group) for _, group in groupby(names, lambda name: name.partition("/")[0]))


def attempt(worker: Worker, name: str, dry_run: bool, is_timed: bool) -> tuple[Row, bool]:
    """The case's row, and whether it cost the worker its process."""
    try:
        row = worker.call(measure, name, dry_run, is_timed)
    except Exception as error:
        row = {"name": name, "error": results.describe_error(error), DEVICE_LOST: True}
    is_fatal = row.pop(DEVICE_LOST, False)
    if is_fatal:
        worker.stop()
        print(f"{name} ended its process: {row.get('error') or 'stock ' + row['stock']}", flush=True)
    return row, is_fatal


def fill_caches(workers: list[Worker], names: list[str], dry_run: bool) -> dict[str, Row]:
    """Returns the rows of the cases that end a process, which are not run again."""
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    fatal = {}

    # An op's cases share kernels, so they go to one worker.
    def warm(group: list[str]) -> None:
        worker = idle.get()
        for name in group:
            row, is_fatal = attempt(worker, name, dry_run, is_timed=False)
            if is_fatal:
                fatal[name] = row
        idle.put(worker)

    with ThreadPoolExecutor(len(workers)) as threads:
        list(threads.map(warm, by_op(names)))
        list(threads.map(Worker.stop, workers[1:]))
    return fatal


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="of names such as 'softmax/one huge row'")
    parser.add_argument("--kernels", action="store_true", help="also print our time per kernel in each miss")
    results.add_arguments(parser)
    args = parser.parse_args()
    names = results.matching(parser, args.only, [COMPILES, *CASES])
    start, run = time.perf_counter(), results.describe_run(on_gpu=not args.dry_run)
    timeout = DRY_SECONDS_PER_CASE if args.dry_run else SECONDS_PER_CASE
    workers = [Worker(timeout) for _ in range(min(count_workers(args.dry_run), len(list(by_op(names)))))]
    rows: list[Row] = []
    is_failed = False
    try:
        fatal = fill_caches(workers, names, args.dry_run)
        print(f"Warm after {time.perf_counter() - start:.0f} s", flush=True)
        for group in by_op(names):
            rows += [fatal.get(name) or attempt(workers[0], name, args.dry_run, True)[0] for name in group]
            if not args.dry_run:
                results.save("sweep", args.out, run, rows[-len(group) :])
        if args.kernels and (slow := [row["name"] for row in verdicts.slow_rows(rows)]):
            try:
                print(*verdicts.kernel_list(workers[0].call(profile, slow, args.dry_run)), sep="\n")
            except Exception as error:
                print(f"The profiler failed: {results.describe_error(error)}")
                is_failed = True
    finally:
        for worker in workers:
            worker.stop()

    # The times of a dry run mean nothing.
    judged = [row for row in rows if not (args.dry_run and "us" in row)]
    place = "Dry run, whose times mean nothing" if args.dry_run else run["card"]
    summary = f"{place}, {time.perf_counter() - start:.0f} s. {verdicts.summary(rows)}"
    print(*verdicts.miss_table(judged), *verdicts.error_list(rows), summary, sep="\n")
    is_missed = not args.dry_run and any(map(verdicts.is_missed, rows))
    return int(is_failed or is_missed or any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
