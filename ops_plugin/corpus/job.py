"""Annotates a corpus into a folder. This process reads and hands out parts, and imports no spaCy."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import wait
from time import perf_counter

from .errors import InputError
from .output import Output, opened
from .parts import Corpus, Part
from .reading import Source
from .worker import Broken, Ready, Task, Written, serve

# Each worker gets about this many parts, so that they all end together. A part of fewer characters would
# leave a card idle, and one of more would take too much memory, and too long to make again.
_PARTS_FOR_A_WORKER, _FEWEST_CHARACTERS, _MOST_CHARACTERS = 8, 100_000, 4_000_000
# A part whose worker died is cut into this many, until one row is left.
_PIECES = 8
# For each worker, with no part annotated in between. Finding a row that kills takes at most eight.
_MOST_DEATHS = 10
# If this many texts fail before any is annotated, the fault is not theirs.
_MOST_FAILURES = 1000

HOW_TO_RESUME = "The same command goes on from here."


@dataclass
class Progress:
    n_rows: int
    # What earlier runs have finished.
    n_resumed: int
    n_errors: int
    seconds_to_start: float
    # The rest is of this run.
    n_annotated: int = 0
    n_words: int = 0
    seconds: float = 0
    first_error: str | None = None


class _Worker:
    def __init__(self, task: Task, number: int) -> None:
        # CUDA does not survive a fork.
        spawning = multiprocessing.get_context("spawn")
        self.connection, theirs = spawning.Pipe()
        self._process = spawning.Process(target=serve, args=(theirs, task, number))
        self._process.start()
        theirs.close()
        self.is_ready = False
        self.part: Part | None = None

    def give(self, part: Part, settings: str) -> None:
        self.part = part
        # If it has died, `receive` says so.
        with suppress(ConnectionError):
            self.connection.send((part, settings))

    def receive(self) -> Ready | Written | Broken:
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            self._process.join(timeout=10)
            code = self._process.exitcode or 0
            return Broken(signal.strsignal(-code) or "" if code < 0 else f"exit status {code}")
        if isinstance(message, Exception):
            raise message
        return message

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _stop_all(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.stop()


def run_job(
    source: Source,
    task: Task,
    n_workers: int,
    options: dict[str, object],
    report: Callable[[Progress], None],
    warn: Callable[[str], None],
) -> Progress:
    """`options` are those that change the result, beside the source's and the task's."""
    start = perf_counter()
    if task.folder.resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"{task.folder} lies within the input. Name a folder outside it.")
    with opened(task.folder) as output, ExitStack() as stack:
        workers = list[_Worker]()
        stack.callback(_stop_all, workers)
        # They start while the corpus is read.
        workers.extend(_Worker(task, number) for number in range(n_workers))
        corpus = Corpus(source)
        job = _Job(task, workers, output, warn)
        ready = job.wait_for_workers()
        if taken := [name for name in ready.names if name in corpus.schema.names]:
            raise InputError(
                f"the input already has a column {taken[0]!r}. Pass a --prefix for the new columns."
            )
        settings: dict[str, object] = {"input": corpus.digest, "pipeline": ready.pipeline, **options}
        settings |= {"--field": source.field, "--format": source.format, "--encoding": source.encoding}
        settings |= {"--prefix": task.prefix, "--columns": ready.names}
        n_resumed, n_errors = sum(map(len, output.done)), output.claim(settings, ready.names[-1])
        progress = Progress(corpus.n_rows, n_resumed, n_errors, perf_counter() - start)
        if n_resumed < corpus.n_rows:
            size = corpus.n_characters // (n_workers * _PARTS_FOR_A_WORKER)
            size = min(max(size, _FEWEST_CHARACTERS), _MOST_CHARACTERS)
            job.run(corpus.parts(size, output.done), progress, report)
        output.mark_finished()
        return progress


class _Job:
    def __init__(
        self, task: Task, workers: list[_Worker], output: Output, warn: Callable[[str], None]
    ) -> None:
        self._task, self._workers, self._output, self._warn = task, workers, output, warn
        self._ready: Ready | None = None
        self._waiting = deque[Part]()
        self._n_deaths = 0
        # The single rows on which a worker has died.
        self._suspects = set[int]()
        # Until a text has been annotated no part is published, so a job that fails leaves nothing behind.
        self._held: list[tuple[Written, range]] | None = None if output.done else []

    def wait_for_workers(self) -> Ready:
        while not (self._ready and all(worker.is_ready for worker in self._workers)):
            list(self._listen(None))
        return self._ready

    def run(self, parts: Iterator[Part], progress: Progress, report: Callable[[Progress], None]) -> None:
        start = perf_counter()
        report(progress)
        while progress.n_resumed + progress.n_annotated < progress.n_rows:
            n_waiting = len(self._waiting)
            if n_waiting < len(self._workers):
                self._waiting.extend(islice(parts, 1))
            has_read = len(self._waiting) > n_waiting
            for worker in self._workers:
                if worker.is_ready and worker.part is None and self._waiting:
                    worker.give(self._waiting.popleft(), self._output.settings)
            # Parts are read ahead whenever no worker needs an answer.
            for written, rows in self._listen(0 if has_read else None):
                self._keep(written, rows)
                progress.n_annotated += len(rows)
                progress.n_words += written.n_words
                progress.n_errors += written.n_errors
                progress.first_error = progress.first_error or written.first_error
                progress.seconds = perf_counter() - start
                report(progress)
        if self._held and any(written.n_errors for written, _ in self._held):
            raise self._only_errors(self._held)
        self._publish_held()

    def _listen(self, timeout: float | None) -> Iterator[tuple[Written, range]]:
        speaking = wait([worker.connection for worker in self._workers], timeout)
        for number, worker in enumerate(self._workers):
            if worker.connection not in speaking:
                continue
            message = worker.receive()
            if isinstance(message, Ready):
                self._ready, worker.is_ready = self._ready or message, True
                if message.backend != self._ready.backend:
                    raise InputError("a worker cannot use the GPU, though another did. Run: cuda-ops doctor")
                if message != self._ready:
                    raise InputError("the pipeline has changed since the job began.")
            elif isinstance(message, Broken):
                self._replace(number, message.cause)
            elif worker.part:
                rows, worker.part = worker.part.rows, None
                yield message, rows

    def _replace(self, number: int, cause: str) -> None:
        part = self._workers[number].part
        self._workers[number].stop()
        self._n_deaths += 1
        if self._n_deaths > (_MOST_DEATHS if self._ready else 1) * len(self._workers):
            raise InputError(
                f"the workers keep dying ({cause}). If memory is short, lower --workers. {HOW_TO_RESUME}"
            )
        self._warn(f"A worker died ({cause}), and another takes its place.")
        self._workers[number] = _Worker(self._task, number)
        if part is None:
            return
        if len(part.rows) == 1:
            # The first death may be the machine's fault.
            if part.rows.start in self._suspects:
                error = RuntimeError(f"the text kills its worker ({cause})")
                part = Part(part.rows, [part.blocks[0]._replace(texts=[error])])
            self._suspects.add(part.rows.start)
        self._waiting.extendleft(reversed(part.split(_PIECES)))

    def _keep(self, written: Written, rows: range) -> None:
        if written.n_words:
            self._n_deaths = 0
        if written.n_words or self._held is None:
            self._output.publish(written.draft, rows)
            self._publish_held()
            return
        self._held.append((written, rows))
        if sum(each.n_failures for each, _ in self._held) >= _MOST_FAILURES:
            raise self._only_errors(self._held)

    def _publish_held(self) -> None:
        for written, rows in self._held or ():
            self._output.publish(written.draft, rows)
        self._held = None

    @staticmethod
    def _only_errors(held: list[tuple[Written, range]]) -> InputError:
        worst = max((written for written, _ in held), key=lambda each: (each.n_failures, each.n_errors))
        message = f"nothing but errors came, so the job has stopped. One is in {worst.first_error}"
        return InputError(f"{message}\n{worst.first_traceback or ''}".rstrip())
