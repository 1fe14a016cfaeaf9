"""Serving one new sentence at a time. Exits with 1 on an error or a missed bar."""

import argparse
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean, median

import numpy

from .. import results
from ..corpus import add_texts_argument
from ..pipelines.contest import row
from ..pipelines.new_text import read_texts, sentences_in
from ..results import Row
from ..worker import ONE_THREAD, Worker
from . import sides, soak
from .clients import apply_load
from .server import Server
from .sides import Side

MILLI = 1e3
SIDES = "ours", "stock", "cpu"
SECONDS_PER_CALL, DRY_SECONDS_PER_CALL = 240, 900
# How many sentences each use gets, in a real run and in a dry one. No two uses share a sentence.
SHARES = {
    "warming": (200, 2),
    "calls": (1000, 3),
    "lone caller": (1000, 4),
    "warming threads": (1500, 2),
    "threads": (6400, 8),
}
# The other sides are slow and steady, so they get only the first of the sentences for "calls".
N_CALLS = {"ours": None, "stock": 150, "cpu": 300}
# The servers warm up on the last texts, from which no sentences are taken.
N_WARMING_TEXTS = 500
N_CLIENTS = 1, 32, 256
SECONDS_OF_LOAD = {"ours": 3.0, "stock": 1.5, "cpu": 1.5}
MOST_EXTRA_SECONDS = 0.0003


class Bench:
    """Starts the processes that its jobs need. They end with `stack`."""

    def __init__(self, args: argparse.Namespace, jobs: list[str], stack: ExitStack) -> None:
        self.dry_run: bool = args.dry_run
        self.timeout = DRY_SECONDS_PER_CALL if self.dry_run else SECONDS_PER_CALL
        self.sides = {name: Side(name, args.pipeline, self.dry_run) for name in SIDES}
        texts, n_warming = read_texts(args.texts), self.sized(N_WARMING_TEXTS, 1)
        self.sentences = list(dict.fromkeys(sentences_in(texts[:-n_warming])))
        self.shares = self._share_out()
        self.workers: dict[str, Worker] = {}
        self.servers: dict[str, Server] = {}
        sample = Path(stack.enter_context(tempfile.TemporaryDirectory()), "texts.txt")
        sample.write_text("\n".join(texts[-n_warming:]), encoding="utf-8")
        for name, side in self.sides.items():
            threads = ONE_THREAD if name == "cpu" else {}
            if "server" in jobs:
                self.servers[name] = Server(side, {**threads, "WARM_UP_TEXTS": str(sample)})
                stack.callback(self.servers[name].stop)
            if "calls" in jobs or ("soak" in jobs and name == "ours"):
                self.workers[name] = Worker(self.timeout, threads)
                stack.callback(self.workers[name].stop)

    def sized(self, real: int, dry: int) -> int:
        return dry if self.dry_run else real

    def _share_out(self) -> dict[str, list[str]]:
        shares, end = {}, 0
        for use, sizes in SHARES.items():
            start, end = end, end + self.sized(*sizes)
            shares[use] = self.sentences[start:end]
        if end > len(self.sentences):
            sys.exit(f"The texts have {len(self.sentences):,} sentences that suit, and {end:,} are needed.")
        return shares

    def ask(self, side: str, function: Callable[..., object], *arguments: object) -> object:
        return self.workers[side].call(function, self.sides[side], *arguments)

    def warm_up(self) -> None:
        """Nothing is timed until every process is idle."""
        with ThreadPoolExecutor(len(SIDES)) as threads:
            list(
                threads.map(lambda side: self.ask(side, sides.warm_up, self.shares["warming"]), self.workers)
            )
        for server in self.servers.values():
            # The job that needs this server reports its failure.
            with suppress(RuntimeError):
                server.port(self.timeout)


def p99(samples: list[float]) -> float:
    return float(numpy.percentile(samples, 99))


def calls(bench: Bench) -> Iterator[Row]:
    shares = bench.shares
    times = {side: bench.ask(side, sides.time_calls, shares["calls"][:n]) for side, n in N_CALLS.items()}
    medians = {side: median(each) for side, each in times.items()}
    yield row("calls/nlp(text), median", "ms", medians, MILLI, cpu=5)
    tail = {"ours": p99(times["ours"]), "cpu": medians["cpu"]}
    yield row("calls/nlp(text), 99th percentile, beside the CPU's median", "ms", tail, MILLI, cpu=2)

    direct, batched = map(median, bench.ask("ours", sides.time_lone_caller, shares["lone caller"]))
    lone = {"ours": batched, "direct": direct, "limit": direct + MOST_EXTRA_SECONDS}
    yield row("calls/a lone caller through the Batcher, median", "ms", lone, MILLI, limit=1)

    merged = bench.ask("ours", sides.time_threads, shares["warming threads"], shares["threads"])
    each = {"ours": merged, "stock": fmean(times["stock"]), "cpu": fmean(times["cpu"])}
    name = f"calls/{sides.N_THREADS} threads through the Batcher, beside serial calls"
    yield row(name, "ms a request", each, MILLI, stock=40)


def server(bench: Bench) -> Iterator[Row]:
    for side, process in bench.servers.items():
        port, texts = process.port(0), cycle(bench.sentences)
        for n_clients in (1, 4) if bench.dry_run else N_CLIENTS:
            seconds = 0.1 if bench.dry_run else SECONDS_OF_LOAD[side]
            apply_load(port, n_clients, texts, seconds / 6)
            load = apply_load(port, n_clients, texts, seconds)
            yield {
                "name": f"server/{side}/{n_clients}",
                "side": side,
                "clients": n_clients,
                "requests": len(load.latencies),
                "refused": load.n_refused,
                "per_second": round(len(load.latencies) / load.seconds, 1),
                "median_ms": round(median(load.latencies) * MILLI, 2),
                "p99_ms": round(p99(load.latencies) * MILLI, 2),
                "clients_busy": round(load.busy_seconds / load.seconds, 2),
                "met": not load.n_refused,
            }
        process.stop()


def long_soak(bench: Bench) -> Iterator[Row]:
    sentences = bench.sentences[: bench.sized(2000, 4)]
    yield bench.ask("ours", soak.soak, sentences, bench.sized(200_000, 24))


JOBS = {"calls": calls, "server": server, "soak": long_soak}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    add_texts_argument(parser)
    parser.add_argument("pipeline", help="en_core_web_sm, or a folder that holds it")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of the jobs: {', '.join(JOBS)}")
    results.add_arguments(parser)
    args = parser.parse_args()
    jobs, say = results.matching(parser, args.only, JOBS), partial(print, flush=True)
    start, run, has_failed = time.perf_counter(), results.describe_run(on_gpu=not args.dry_run), False
    with ExitStack() as stack:
        bench = Bench(args, jobs, stack)
        bench.warm_up()
        say(f"Warm after {time.perf_counter() - start:.0f} s")
        for name in jobs:
            try:
                for found in JOBS[name](bench):
                    say(json.dumps(found))
                    if not args.dry_run:
                        results.save("serving", args.out, run, [found])
                        has_failed |= not found["met"]
            except Exception:
                # The other jobs may still work.
                traceback.print_exc()
                has_failed = True
            say(f"Finished {name} after {time.perf_counter() - start:.0f} s")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
