"""`nlp.pipe(n_process=N)` on a GPU. spaCy forks its workers, and CUDA does not survive a fork."""

import gc
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing
from itertools import chain, cycle, islice
from typing import NamedTuple

from spacy.errors import Errors
from spacy.language import Language
from spacy.matcher import Matcher
from spacy.tokens import Doc
from spacy.util import minibatch, raise_error
from thinc.api import Model, get_current_ops

from ...device.cuda import gpu
from ...fusion.exchange import to_host
from ...fusion.record import on_card_of
from ...nlp.runner.inputs import Inputs
from ...nlp.runner.streams import Member, stream
from ...parent_watcher import exit_with_parent
from ...upstream.private_state import Stage, parts_of
from ...upstream.spawn_data import PipeWorkerContext
from .messages import Pipeline, pack_batch, pack_error, pack_pipeline
from .pickling import loads
from .rule_recipes import looks_edited
from .shared_files import SharedFile

# One batch to work on and one waiting, so that no worker idles while the parent reads results.
_BATCHES_PER_WORKER = 2
_EDITED_PATTERNS = (
    "nlp.pipe uses no workers, since a Matcher got the same list or dict for two equal patterns. If that was "
    "edited in between, only this process knows what the first one meant. Give each pattern its own objects"
)

# In a worker: what it runs, its list of the objects that it shares with the parent, and where replies go.
_pipeline: Pipeline
_shared: list[object]
_files: list[SharedFile]


class _Reply(NamedTuple):
    """The docs that a worker finished, and the error that stopped it there, if one did."""

    docs: bytes | None  # None if they are in the job's file.
    traceback: str | None = None
    error: bytes | None = None


class _Job(NamedTuple):
    reply: Future[_Reply]
    shared: list[object]
    file: SharedFile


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
    n_pending = _BATCHES_PER_WORKER * n_process
    with ExitStack() as stack:
        pipeline_file, *files = (stack.enter_context(closing(SharedFile())) for _ in range(1 + n_pending))
        # As an argument it would go to each worker in turn, and hang the parent if one died reading it.
        shared = _write_pipeline(pipeline_file, nlp, pipes, first)
        if any(looks_edited(part) for part in shared if isinstance(part, Matcher)):
            warnings.warn(_EDITED_PATTERNS, RuntimeWarning, stacklevel=1)
            yield from _through(nlp, pipes, chain(first, chain.from_iterable(batches)))
            return
        pool = ProcessPoolExecutor(
            n_process, PipeWorkerContext(), _start, (activate, place, pipeline_file, files)
        )
        try:
            jobs = _submit(pool, chain([first], batches), shared, files)
            pending = deque(islice(jobs, n_pending))
            while pending:
                job = pending.popleft()
                reply = job.reply.result()
                docs = reply.docs or job.file.read()
                # The next job takes over this one's file.
                job.file.empty()
                pending.extend(islice(jobs, 1))
                yield from loads(docs, job.shared)[0]
                _raise_if_failed(nlp, reply, job.shared)
        except BrokenProcessPool as error:
            raise RuntimeError(
                "A worker of nlp.pipe stopped: its own error, if it had one, is above. Workers on a GPU are "
                "new processes, so a script with a `__main__` guard must keep its work under it. If it "
                "does, memory may have run out: lower n_process or batch_size."
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def _through(nlp: Language, stages: list[Stage], texts: Iterable[str | Doc]) -> Iterable[Doc]:
    members = [Member(*parts_of(stage)) for stage in stages]
    return stream(members, Inputs(nlp, texts), nlp.default_error_handler)


def _write_pipeline(
    file: SharedFile, nlp: Language, stages: list[Stage], first: list[str | Doc]
) -> list[object]:
    data, shared = pack_pipeline(nlp, stages, {doc.vocab for doc in first if isinstance(doc, Doc)})
    file.write(data)
    return shared


def _submit(
    pool: Executor, batches: Iterator[list[str | Doc]], shared: list[object], files: list[SharedFile]
) -> Iterator[_Job]:
    """An error in the input waits its turn, so that the docs before it come out, as in one process."""
    try:
        for batch, i in zip(batches, cycle(range(len(files)))):
            data, shared_for_reply = pack_batch(batch, shared)
            yield _Job(pool.submit(_annotate, data, i), shared_for_reply, files[i])
    except Exception as error:
        failure: Future[_Reply] = Future()
        failure.set_exception(error)
        yield _Job(failure, shared, files[0])


def _raise_if_failed(nlp: Language, reply: _Reply, shared: Sequence[object]) -> None:
    if reply.traceback is None:
        return
    # The handlers have run in the worker, so one process would stop here.
    report = ValueError(Errors.E871.format(error=reply.traceback))
    error = loads(reply.error, shared)[0] if reply.error else None
    if error is None or nlp.default_error_handler is raise_error:
        # This is the error of spaCy's own workers, which programs catch.
        raise report from error
    raise error from report


def _start(
    activate: Callable[..., object],
    place: tuple[str, int | None],
    pipeline_file: SharedFile,
    files: list[SharedFile],
) -> None:
    global _pipeline, _shared, _files
    exit_with_parent()
    activate(*place)
    # All that the imports made lives on. Searching it would slow each full collection, and the exit.
    gc.freeze()
    _files = files
    _pipeline, _shared = loads(pipeline_file.read())
    _pipeline.install()


def _annotate(data: bytes, file_number: int) -> _Reply:
    texts, shared = loads(data, _shared)
    _pipeline.lend_strings(shared[len(_shared) :])
    docs: list[Doc] = []
    try:
        for doc in _through(_pipeline.nlp, _pipeline.stages, texts):
            docs.append(doc)
    except Exception as error:
        return _Reply(_send(docs, shared, file_number), traceback.format_exc(), pack_error(error, shared))
    return _Reply(_send(docs, shared, file_number))


def _send(docs: list[Doc], shared: Sequence[object], file_number: int) -> bytes | None:
    """Writes the docs to the file. If the disk is full it returns them, to go through the pipe after all."""
    device = get_current_ops()._device  # type: ignore[attr-defined]
    # A download per doc would wait for the card, which the other workers keep busy.
    for doc, tensor in zip(docs, to_host(device, [doc.tensor for doc in docs]), strict=True):
        doc.tensor = tensor
    data, _ = pack_batch(docs, shared, download_from=device)
    try:
        _files[file_number].write(data)
    except OSError:
        return data
    return None
