"""Run the pipeline benchmarks on this checkout and on an earlier version. Exits with 1 on any loss.

Each job has a process for each version. They all warm up at once, and then a job's two processes take turns.
"""

import argparse
import json
import multiprocessing
import os
import re
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from ..corpus import add_corpus_argument
from ..results import Row
from ..training import config_for, train
from .contest import Contest, Job, Turn, row
from .run import JOBS

TOLERANCE = 1.1
# The jobs' own numbers of rounds are kept small for the sake of stock, which does not run here.
ROUNDS = 15
WAITS = "cudaStreamSynchronize", "cudaEventSynchronize", "cudaMemcpy"


@dataclass(frozen=True)
class Duel(Contest):
    """Times only our side, in turn with the same job in the other version's process."""

    in_step: Any = None
    one_at_a_time: Any = None
    state: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def on(self, side: str) -> Iterator[None]:
        with ExitStack() as stack:
            if self.state.get("is_measuring"):
                stack.enter_context(self.one_at_a_time)
            stack.enter_context(super().on(side))
            yield

    def seconds(self, turns: dict[str, Turn], rounds: int) -> dict[str, float]:
        ours = {side: turn for side, turn in turns.items() if side.startswith("ours")}
        is_measuring, samples = self.state.get("is_measuring"), []
        # A single round is a first call, or takes seconds.
        for _ in range(max(rounds, ROUNDS) if is_measuring and rounds > 1 and not self.dry_run else 1):
            self.in_step.wait()
            samples.append(super().seconds(ours, 1))
        if is_measuring and "ours" in ours and not self.dry_run:
            self.state["calls"] = self.device_calls(ours["ours"])
        return {side: median(sample.get(side, 1) for sample in samples) for side in turns}

    def mebibytes(self, turns: dict[str, Turn]) -> dict[str, float]:
        ours = super().mebibytes({side: turn for side, turn in turns.items() if side.startswith("ours")})
        return dict.fromkeys(turns, 1.0) | ours

    def device_calls(self, turn: Turn) -> dict[str, int]:
        from torch.profiler import ProfilerActivity, profile

        with self.on("ours"):
            work = turn()
            with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
                work()
                self.wait()
        calls = Counter(event.name for event in profiler.events())
        launches = sum(count for name, count in calls.items() if re.match("cu(da)?(Launch|Memset)", name))
        return {"launches": launches, "waits": sum(calls[name] for name in WAITS)}


def command(duel: Duel) -> Job:
    arguments = argparse.Namespace(corpus=duel.corpus, dry_run=duel.dry_run, precision="float32")
    train(arguments, config_for(arguments, ["tagger"], is_brief=True), "ours")
    yield None
    outcome = train(arguments, config_for(arguments, ["tagger"]), "ours")
    yield row("command/tagger", "s", {"ours": outcome.seconds})


ALL_JOBS = JOBS | {"command": command}


def run_job(name: str, duel: Duel, site: str, all_warm: Any, go: Any) -> list[Row]:
    # The commands that a job starts must find the same version, and not the one in the working folder.
    os.environ.update(
        PYTHONPATH=os.pathsep.join([site, os.environ.get("PYTHONPATH", "")]), PYTHONSAFEPATH="1"
    )
    try:
        try:
            next(job := ALL_JOBS[name](duel))
            # The profiler's first use takes seconds, which all the processes can spend at once.
            if not duel.dry_run:
                duel.device_calls(lambda: lambda: None)
        finally:
            all_warm.wait()
        go.wait()
        duel.state["is_measuring"] = True
        return [found | duel.state.pop("calls", {}) for found in job]
    except BaseException:
        duel.in_step.abort()
        raise


def start(stack: ExitStack, site: Path, name: str, duel: Duel, all_warm: Any, go: Any) -> Future:
    """A spawned process starts with its parent's path, and so imports the version that comes first there."""
    sys.path.insert(0, str(site))
    try:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        future = pool.submit(run_job, name, duel, str(site), all_warm, go)
        # Each process takes seconds to exit, which they can spend at once.
        stack.callback(pool.shutdown, wait=False)
        return future
    finally:
        sys.path.remove(str(site))


def compare(now: Row, before: Row) -> bool:
    """Prints a line, and says whether this version holds its own."""
    ratio = now["values"]["ours"] / before["values"]["ours"]
    calls = {kind: (now[kind], before[kind]) for kind in ("launches", "waits") if kind in now}
    holds = ratio <= TOLERANCE and all(new <= old for new, old in calls.values())
    figures = {"now": now["values"]["ours"], "before": before["values"]["ours"], "ratio": round(ratio, 3)}
    print(
        "ok   " if holds else "WORSE",
        f"{now['name']} ({now['unit']})",
        json.dumps(figures | calls),
        flush=True,
    )
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pipelines.regression", description=__doc__)
    parser.add_argument("earlier", type=Path, help="a folder made by `pip install --no-deps --target`")
    add_corpus_argument(parser)
    parser.add_argument("pipeline", help="en_core_web_sm, or a folder that holds it")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of the jobs: {', '.join(ALL_JOBS)}")
    parser.add_argument("--dry-run", action="store_true", help="tiny sizes on the emulator")
    args = parser.parse_args()
    names, verdicts = [name for name in ALL_JOBS if re.search(args.only, name)], []
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    sites = Path(__file__).parents[2], args.earlier.resolve()
    with multiprocessing.get_context("spawn").Manager() as manager, ExitStack() as stack:
        all_warm, pairs = manager.Barrier(2 * len(names)), []
        for name in names:
            duel = Duel(args.corpus, args.pipeline, args.dry_run, manager.Barrier(2), manager.Lock())
            go = manager.Event()
            pairs.append((go, [start(stack, site, name, duel, all_warm, go) for site in sites]))
        for go, pair in pairs:
            go.set()
            if errors := [error for future in pair if (error := future.exception())]:
                for error in errors:
                    traceback.print_exception(error)
                verdicts.append(False)
            else:
                verdicts += map(compare, *(future.result() for future in pair))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
