"""Running the jobs. Their processes load together, and are timed one at a time while the others are idle."""

import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from ..results import Row
from ..worker import Worker
from . import trials
from .jobs import Work
from .trials import Measurement, Trial

SECONDS_PER_CALL, DRY_SECONDS_PER_CALL = 150, 900


class Session:
    """Each trial and check has a process, so that none is charged for another's memory. A dry run has one."""

    def __init__(self, names: Iterable[str], dry_run: bool, stack: ExitStack) -> None:
        self._start, self._dry_run = time.perf_counter(), dry_run
        shared = Worker(DRY_SECONDS_PER_CALL) if dry_run else None
        self._workers = {name: shared or Worker(SECONDS_PER_CALL) for name in names}
        for worker in self._workers.values():
            stack.callback(worker.stop)
        self.failed: set[str] = set()
        self.passes: dict[Trial, list[Measurement]] = defaultdict(list)

    def say(self, message: str) -> None:
        print(f"{time.perf_counter() - self._start:4.0f} s  {message}", flush=True)

    @contextmanager
    def _worker(self, name: str) -> Iterator[Worker]:
        """An error costs only this trial or check."""
        try:
            yield self._workers[name]
        except Exception:
            self.failed.add(name)
            self.say(f"Error in {name}\n{traceback.format_exc()}")

    def together(self, tasks: Iterable[Callable[[], None]]) -> None:
        with ThreadPoolExecutor(1 if self._dry_run else len(self._workers) or 1) as threads:
            for future in [threads.submit(task) for task in tasks]:
                future.result()

    def check(self, name: str, check: Callable[[], Row], keep: Callable[[Row], None]) -> None:
        with self._worker(name) as worker:
            keep(worker.call(check))
            self.say(f"Finished {name}")

    def loaders(self, chosen: Iterable[Trial], works: Mapping[str, Work]) -> list[Callable[[], None]]:
        return [partial(self._load, trial, works[trial.workload]) for trial in self._sound(chosen)]

    def _sound(self, chosen: Iterable[Trial]) -> list[Trial]:
        return [trial for trial in chosen if str(trial) not in self.failed]

    def _load(self, trial: Trial, work: Work) -> None:
        with self._worker(str(trial)) as worker:
            if not self.passes[trial]:
                worker.call(trials.warm_up, trial, work.workload)
            worker.call(trials.load, trial, work.workload)

    def measure(self, chosen: Iterable[Trial], work: Work) -> None:
        for trial in self._sound(chosen):
            with self._worker(str(trial)) as worker:
                found = worker.call(trials.measure, trial)
                self.passes[trial].append(found)
                middle, mean = found.seconds * work.scale, found.mean_seconds * work.scale
                memory = f"{found.peak.allocated:,} MiB ({found.peak.reserved:,} reserved)"
                self.say(f"{trial}: {middle:.4g} {work.unit} (mean {mean:.4g}), {memory}")

    def profile(self, chosen: Iterable[Trial]) -> None:
        for trial in self._sound(chosen):
            with self._worker(str(trial)) as worker:
                worker.call(trials.profile, trial)
