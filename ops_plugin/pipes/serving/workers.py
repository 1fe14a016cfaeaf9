"""`nlp.pipe(n_process=N)` on a GPU. spaCy forks its workers, and CUDA does not survive a fork."""

import gc
import multiprocessing
import os
import shutil
import tempfile
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from spacy.errors import Errors
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch, raise_error
from thinc.api import Model, get_current_ops

from ...device.cuda import gpu
from ...fusion.exchange import to_host
from ...fusion.record import on_card_of
from .messages import Pipeline, pack_batch, pack_error, pack_pipeline
from .parcels import Parcel, unwrap, wrap
from .pickling import loads
from .private_state import Stage, ensure_doc

# One batch to work on and one waiting, so that no worker idles while the parent reads results.
_BATCHES_PER_WORKER = 2

# In a worker: what it runs, its list of the objects that it shares with the parent, and where replies go.
_pipeline: Pipeline
_shared: list[object]
_folder: Path


class _Reply(NamedTuple):
    """The docs that a worker finished, and the error that stopped it there, if one did."""

    docs: Parcel
    traceback: str | None = None
    error: bytes | None = None


class _Job(NamedTuple):
    reply: Future[_Reply]
    shared: list[object]


def pipe_in_workers(
    activate: Callable[..., object],
    model: Model,
    nlp: Language,
    texts: Iterable[str | Doc],
    pipes: list[Stage],
    n_process: int,
    batch_size: int,
) -> Iterator[Doc]:
    """`model` is one that runs on our backend, and the workers use its card."""
    batches = minibatch(texts, batch_size)
    first = next(batches, None)
    if first is None:
        return
    with on_card_of(model):
        place = ("gpu", gpu.current_card()) if model.ops.device_type == "gpu" else ("emulator", None)
    with tempfile.TemporaryDirectory() as folder:
        # As an argument it would go to each worker in turn, and hang the parent if one died reading it.
        path = Path(folder, "pipeline")
        shared = _write_pipeline(path, nlp, pipes, first)
        pool = ProcessPoolExecutor(
            n_process, multiprocessing.get_context("spawn"), _start, (activate, place, path)
        )
        try:
            jobs = _submit(pool, chain([first], batches), shared)
            pending = deque(islice(jobs, _BATCHES_PER_WORKER * n_process))
            while pending:
                job = pending.popleft()
                reply = job.reply.result()
                pending.extend(islice(jobs, 1))
                yield from _read(nlp, reply, job.shared)
        except BrokenProcessPool as error:
            raise RuntimeError(
                "A worker of nlp.pipe stopped: its own error, if it had one, is above. Workers on a GPU are "
                'new processes, so a script must keep its work under `if __name__ == "__main__":`. If it '
                "does, memory may have run out: lower n_process or batch_size."
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def _write_pipeline(path: Path, nlp: Language, stages: list[Stage], first: list[str | Doc]) -> list[object]:
    data, shared = pack_pipeline(nlp, stages, {doc.vocab for doc in first if isinstance(doc, Doc)})
    path.write_bytes(data)
    return shared


def _submit(pool: Executor, batches: Iterator[list[str | Doc]], shared: list[object]) -> Iterator[_Job]:
    """An error in the input waits its turn, so that the docs before it come out, as in one process."""
    try:
        for batch in batches:
            data, shared_for_reply = pack_batch(batch, shared)
            yield _Job(pool.submit(_annotate, data), shared_for_reply)
    except Exception as error:
        failure: Future[_Reply] = Future()
        failure.set_exception(error)
        yield _Job(failure, shared)


def _read(nlp: Language, reply: _Reply, shared: Sequence[object]) -> Iterator[Doc]:
    yield from loads(unwrap(reply.docs), shared)[0]
    if reply.traceback is None:
        return
    # The handlers have run in the worker, so one process would stop here.
    report = ValueError(Errors.E871.format(error=reply.traceback))
    error = loads(reply.error, shared)[0] if reply.error else None
    if error is None or nlp.default_error_handler is raise_error:
        # This is the error of spaCy's own workers, which programs catch.
        raise report from error
    raise error from report


def _leave_with_parent(path: Path) -> None:
    """A parent that is killed cannot stop its workers, which would keep their memory on the card."""
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    shutil.rmtree(path.parent, ignore_errors=True)
    os._exit(1)


def _start(activate: Callable[..., object], place: tuple[str, int | None], path: Path) -> None:
    global _pipeline, _shared, _folder
    threading.Thread(target=_leave_with_parent, args=(path,), daemon=True).start()
    activate(*place)
    # All that the imports made lives on. Searching it would slow each full collection, and the exit.
    gc.freeze()
    _folder = path.parent
    _pipeline, _shared = loads(path.read_bytes())
    _pipeline.install()


def _annotate(data: bytes) -> _Reply:
    texts, shared = loads(data, _shared)
    _pipeline.lend_strings(shared[len(_shared) :])
    stream: Iterator[Doc] = (ensure_doc(_pipeline.nlp, text) for text in texts)
    for stage in _pipeline.stages:
        stream = stage(stream)
    docs: list[Doc] = []
    try:
        for doc in stream:
            docs.append(doc)
    except Exception as error:
        return _Reply(_pack_docs(docs, shared), traceback.format_exc(), pack_error(error, shared))
    return _Reply(_pack_docs(docs, shared))


def _pack_docs(docs: list[Doc], shared: Sequence[object]) -> Parcel:
    device = get_current_ops()._device  # type: ignore[attr-defined]
    # A download per doc would wait for the card, which the other workers keep busy.
    for doc, tensor in zip(docs, to_host(device, [doc.tensor for doc in docs]), strict=True):
        doc.tensor = tensor
    return wrap(pack_batch(docs, shared, download_from=device)[0], _folder)
