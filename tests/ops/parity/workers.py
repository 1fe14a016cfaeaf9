"""Shares the checks out among processes, and replaces each process that an op ends, hangs or spoils."""

import multiprocessing
import signal
import threading
import time
import warnings
from contextlib import suppress
from queue import Empty, SimpleQueue

from .outcomes import CRASHES, Outcome

# The slowest check compiles a few dozen kernels.
PATIENCE_SECONDS = 300
# CUDA does not work in a fork.
_SPAWN = multiprocessing.get_context("spawn")


class WorkerEnded(Exception):
    """Its text says how."""


def _serve(name, pipe):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    try:
        from .backend import Backend

        backend = Backend(name)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(backend, method)(*arguments))
    except Exception as error:
        # The run itself may be what has ended.
        with suppress(ConnectionError):
            pipe.send(WorkerEnded(f"{type(error).__name__}: {error}"))


class Worker:
    """A `Backend` in a process of its own."""

    def __init__(self, name):
        self._pipe, theirs = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_serve, args=(name, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self.has_run_ops = False

    def stop(self):
        self._process.kill()
        self._process.join()

    def call(self, method, *arguments):
        with suppress(ConnectionError):
            self._pipe.send((method, arguments))
        if not self._pipe.poll(PATIENCE_SECONDS):
            raise WorkerEnded(f"gives no answer in {PATIENCE_SECONDS} seconds")
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerEnded(f"ends the process: {cause}") from None
        if isinstance(answer, WorkerEnded):
            raise answer
        return answer


def _work(name, worker, tasks, finished, is_over):
    with suppress(Empty):
        while not is_over.is_set():
            task = tasks.get_nowait()
            for _ in range(2):
                worker = worker or Worker(name)
                is_fresh, worker.has_run_ops = not worker.has_run_ops, True
                try:
                    outcome = worker.call("run", *task)
                except WorkerEnded as ending:
                    outcome = Outcome(CRASHES, str(ending))
                if outcome.verdict == CRASHES:
                    worker.stop()
                    worker = None
                # An earlier op may have damaged the heap, so only a crash in a fresh process counts.
                if worker or is_fresh or is_over.is_set():
                    break
            finished.put((*task, outcome))


def run(name, pattern, n_processes, seconds, show_progress):
    """The backend's `Results`. After Ctrl-C, or that many seconds, the remaining checks stay not run."""
    deadline = seconds and time.monotonic() + seconds
    workers = [Worker(name) for _ in range(n_processes)]
    results = workers[0].call("plan", pattern)
    tasks, finished, is_over = SimpleQueue(), SimpleQueue(), threading.Event()
    planned = [(op, check) for check in results.checks for op in results.ops if check in results.ops[op]]
    for task in planned:
        tasks.put(task)
    for worker in workers:
        threading.Thread(target=_work, args=(name, worker, tasks, finished, is_over), daemon=True).start()
    with suppress(Empty, KeyboardInterrupt):
        for _ in show_progress(planned):
            op, check, outcome = finished.get(timeout=deadline and max(deadline - time.monotonic(), 0))
            results.ops[op][check] = outcome
    is_over.set()
    return results
