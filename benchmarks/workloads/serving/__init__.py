"""One short text at a time: single calls, the `Batcher`, the example server, a long soak, and starting."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from unittest import mock

import numpy
from spacy.language import Language

import ops_plugin

from ... import checks
from ...clients import apply_load
from ...data import ENGLISH
from ...processes import Process
from ...workload import MILLI, Context, Figures, Timed, Workload
from ..annotating import drain, loading
from .soak import Soak

N_THREADS = 32
N_WARMING_CALLS, N_CHECKED_CALLS = 200, 50
# The other sides are slow and steady, so they get fewer calls.
N_CALLS = {"plugin": 1000, "cupy": 150, "cpu": 300}
N_WARMING_REQUESTS, N_REQUESTS = 800, 3200
SECONDS_OF_LOAD = {"plugin": 3.0, "cupy": 1.5, "cpu": 1.5}
SECONDS_FOR_CLIENTS = 300


def _fresh_pipeline(context: Context) -> Language:
    """A copy compiles the kernels, so that this one learns nothing from it."""
    if context.on_card and context.side.is_plugin and not context.is_warm:
        copy, sentences = context.side.accelerate(loading(ENGLISH)(context)), context.data.sentences()
        for size in (1, 2, 4, 8, 16, 32, 64):
            drain(copy.pipe(sentences[: 3 * size], batch_size=size))
    return context.side.accelerate(loading(ENGLISH)(context))


def _warm_and_new(context: Context, nlp: Language, n_sentences: int) -> list[str]:
    """Warms the pipeline up on the last sentences, and returns the first."""
    sentences = context.data.sentences()
    drain(map(nlp, sentences[-context.sized(N_WARMING_CALLS, 1) :]))
    return sentences[: context.sized(n_sentences)]


def single_calls(context: Context) -> Timed:
    nlp = _fresh_pipeline(context)
    sentences = _warm_and_new(context, nlp, N_CALLS[context.side.backend])
    return Timed(
        [partial(nlp, sentence) for sentence in sentences],
        MILLI,
        answer=lambda: checks.annotations(map(nlp, sentences[:N_CHECKED_CALLS])),
        figures=lambda seconds: {"ms, 99th percentile": MILLI * float(numpy.percentile(seconds, 99))},
    )


def threads_through_the_batcher(context: Context) -> Timed:
    """Each thread sends its next sentence when it has a doc. Stock makes one call after another."""
    nlp = _fresh_pipeline(context)
    sentences = _warm_and_new(context, nlp, N_REQUESTS if context.side.is_plugin else N_CALLS["cupy"])
    checked = sentences[:N_CHECKED_CALLS]
    if not context.side.is_plugin:
        serial = [lambda: drain(map(nlp, sentences))]
        return Timed(serial, MILLI / len(sentences), lambda: checks.annotations(map(nlp, checked)))
    batcher = context.cleanup.enter_context(ops_plugin.Batcher(nlp))
    threads = context.cleanup.enter_context(ThreadPoolExecutor(N_THREADS))

    def send(texts: list[str]) -> None:
        remaining = iter(texts)
        list(threads.map(lambda _: drain(map(batcher, remaining)), range(N_THREADS)))

    send(context.data.sentences()[-context.sized(N_WARMING_REQUESTS) :])
    return Timed(
        [partial(send, sentences)],
        MILLI / len(sentences),
        lambda: checks.annotations(threads.map(batcher, checked)),
    )


def _start_server(context: Context) -> int:
    """Returns its port once it has warmed up."""
    import uvicorn

    variables = {"PIPELINE": context.data.pipeline(ENGLISH)}
    # These two are the ones that `uvicorn[standard]` installs. Naming them keeps a run from going without.
    parts = {} if context.dry_run else {"http": "httptools", "loop": "uvloop"}
    server = uvicorn.Server(
        uvicorn.Config("examples.server:app", host="127.0.0.1", port=0, log_level="warning", **parts)
    )
    # The example knows nothing of sides. These two calls are all that differs among them.
    example = mock.Mock(
        activate=partial(context.side.switch_on, context.has_card),
        accelerate=context.side.accelerate,
        Batcher=ops_plugin.Batcher,
    )
    thread = threading.Thread(target=server.run)
    if context.dry_run:
        context.cleanup.enter_context(mock.patch("examples.server.WARM_UP_TOKENS", ()))
    with mock.patch.dict(os.environ, variables), mock.patch("examples.server.ops_plugin", example):
        thread.start()
        context.cleanup.callback(thread.join)
        context.cleanup.callback(setattr, server, "should_exit", True)
        while not server.started:
            if not thread.is_alive():
                raise RuntimeError("the server did not start")
            time.sleep(0.05)
    return server.servers[0].sockets[0].getsockname()[1]


def example_server(n_clients: int, context: Context) -> Timed:
    port, sentences, clients = _start_server(context), context.data.sentences(), Process()
    context.cleanup.callback(clients.stop)
    seconds = 0.01 if context.dry_run else SECONDS_OF_LOAD[context.side.backend]
    load_server = partial(clients.call, SECONDS_FOR_CLIENTS, apply_load, port, context.sized(n_clients))
    load_server(sentences[::-1], seconds / 6)

    def figures(_: list[float]) -> Figures:
        load = load_server(sentences, seconds)
        if load.n_refused:
            raise RuntimeError(f"the server refused {load.n_refused} requests")
        return {
            "requests a second": len(load.latencies) / load.seconds,
            "ms, median": MILLI * median(load.latencies),
            "ms, 99th percentile": MILLI * float(numpy.percentile(load.latencies, 99)),
        }

    return Timed(figures=figures)


def soak(context: Context) -> Timed:
    requests = Soak(context, context.data.sentences()[: context.sized(2000, 4)], context.sized(200_000, 12))
    return Timed(figures=lambda _: requests.run())


def first_result(is_cache_full: bool, context: Context) -> Timed:
    if context.on_card:
        folder = str(context.folder())
        os.environ.update(CUDA_OPS_CACHE_DIR=folder, CUPY_CACHE_DIR=folder)
        if is_cache_full:
            doctor = [
                sys.executable,
                "-m",
                "ops_plugin.cli",
                "doctor",
                "--warm",
                context.data.pipeline(ENGLISH),
            ]
            subprocess.run(doctor, check=True, capture_output=True, cwd=folder)
    nlp = context.side.accelerate(loading(ENGLISH)(context))
    return Timed([partial(nlp, context.data.sentences()[0])])


def _server_workload(n_clients: int) -> Workload:
    name = f"server/{n_clients} client{'s' if n_clients > 1 else ''}"
    return Workload(
        name, "requests a second", partial(example_server, n_clients), sides=("ours", "stock", "cpu")
    )


WORKLOADS = [
    Workload(
        "calls/a sentence per call",
        "ms",
        single_calls,
        checks.same_annotations,
        sides=("ours", "stock", "cpu"),
        groups=("headline",),
        passes=5,
    ),
    Workload(
        f"calls/{N_THREADS} threads through the Batcher",
        "ms a request",
        threads_through_the_batcher,
        checks.same_annotations,
        groups=("headline",),
        passes=3,
    ),
    *map(_server_workload, (1, 32, 256)),
    Workload("soak/200,000 requests", "", soak, sides=("ours",), process="own"),
    Workload("start/full kernel cache", "s", partial(first_result, True), sides=("ours",), process="own"),
    Workload("start/empty kernel cache", "s", partial(first_result, False), sides=("ours",), process="own"),
]
