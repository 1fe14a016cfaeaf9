"""Time spaCy's annotating and training beside stock CupyOps. Exits with 1 on any error or missed bar.

Each job has its own process. They all warm up at once, and then measure one at a time.
"""

import argparse
import fcntl
import json
import multiprocessing
import re
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from .. import results
from ..corpus import add_corpus_argument
from ..results import Row
from . import annotating_jobs, encoder_jobs, training_jobs
from .contest import Contest

JOBS = annotating_jobs.JOBS | training_jobs.JOBS | encoder_jobs.JOBS


def run_job(name: str, contest: Contest, all_warm: Any, lock: Path) -> tuple[list[Row], str]:
    job, start = JOBS[name](contest), time.perf_counter()
    try:
        next(job)
        warm = time.perf_counter() - start
    finally:
        all_warm.wait()
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        start = time.perf_counter()
        return list(job), f"{name}: warm in {warm:.0f} s, measured in {time.perf_counter() - start:.0f} s"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pipelines", description=__doc__)
    add_corpus_argument(parser)
    parser.add_argument("pipeline", help="en_core_web_sm, or a folder that holds it")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of the jobs: {', '.join(JOBS)}")
    parser.add_argument("--lock", type=Path, help="measure only while no one else holds a flock on this file")
    results.add_arguments(parser)
    args = parser.parse_args()
    names = [name for name in JOBS if re.search(args.only, name)]
    if not names:
        parser.error(f"--only {args.only!r} matches no job")
    run, failed = results.describe_run(on_gpu=not args.dry_run), False
    contest, context = Contest(args.corpus, args.pipeline, args.dry_run), multiprocessing.get_context("spawn")
    with (
        context.Manager() as manager,
        tempfile.NamedTemporaryFile() as lock,
        ProcessPoolExecutor(len(names), context) as pool,
    ):
        shared = contest, manager.Barrier(len(names)), args.lock or Path(lock.name)
        for future in as_completed([pool.submit(run_job, name, *shared) for name in names]):
            if error := future.exception():
                traceback.print_exception(error)
                failed = True
                continue
            rows, summary = future.result()
            print(summary, *(json.dumps(row, ensure_ascii=False) for row in rows), sep="\n  ", flush=True)
            if not args.dry_run:
                results.save("pipelines", args.out, run, rows)
                failed |= not all(row["met"] for row in rows)
    return int(failed)
