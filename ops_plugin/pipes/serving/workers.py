"""`nlp.pipe(n_process=N)` on a GPU. spaCy forks its workers, and CUDA does not survive a fork."""

import multiprocessing
import os
import pickle
import shutil
import tempfile
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any

import srsly
from spacy.errors import Errors
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from spacy.tokens.underscore import Underscore
from spacy.util import minibatch
from thinc.api import get_current_ops

from ...device.cuda import gpu
from ...fusion.exchange import to_host
from ...ops.support.base import KernelMethods

# One batch to work on and one waiting, so that no worker idles while the parent reads results.
_BATCHES_PER_WORKER = 2

# A text or a doc's bytes, with its context.
_Item = tuple[Any, Any]
# In a worker: the function that makes a doc, and the components' `pipe` functions.
_pipeline: Any = None


def backend_of(nlp: Language) -> Any:
    """The plugin's ops, if a component runs on them."""
    found = (getattr(getattr(pipe, "model", None), "ops", None) for _, pipe in nlp.components)
    return next((ops for ops in found if isinstance(ops, KernelMethods)), None)


def pipe_in_workers(
    activate: Callable[..., object],
    nlp: Language,
    texts: Iterable[str | Doc],
    pipes: list[Callable[..., Any]],
    n_process: int,
    batch_size: int,
) -> Iterator[Doc]:
    items = ((text.to_bytes(), text._context) if isinstance(text, Doc) else (text, None) for text in texts)
    batches = minibatch(items, batch_size)
    place = ("gpu", gpu.current_card()) if backend_of(nlp).device_type == "gpu" else ("emulator", None)
    with tempfile.TemporaryDirectory() as folder:
        # As an argument it would go to each worker in turn, and hang the parent if one died reading it.
        path = Path(folder, "pipeline")
        path.write_bytes(_pickled(nlp, pipes))
        pool = ProcessPoolExecutor(
            n_process, multiprocessing.get_context("spawn"), _start, (activate, place, path)
        )
        try:
            pending = deque(
                pool.submit(_annotate, b) for b in islice(batches, _BATCHES_PER_WORKER * n_process)
            )
            while pending:
                finished = pending.popleft()
                finished.exception()  # waits for it
                pending.extend(pool.submit(_annotate, batch) for batch in islice(batches, 1))
                yield from _read(nlp, finished)
        except BrokenProcessPool as error:
            raise RuntimeError(
                "A worker of nlp.pipe stopped: its own error, if it had one, is above. Workers on a GPU are "
                'new processes, so a script must keep its work under `if __name__ == "__main__":`. If it '
                "does, memory may have run out: lower n_process or batch_size."
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def _read(nlp: Language, finished: Future) -> Iterator[Doc]:
    annotated, extras, error = finished.result()
    if error:
        nlp.default_error_handler(None, None, None, ValueError(Errors.E871.format(error=error)))  # type: ignore[arg-type]
    # A DocBin would also make a lexeme of each lemma and label, which is slow.
    while annotated.strings:
        nlp.vocab.strings.add(annotated.strings.pop())
    for doc, extra in zip(annotated.get_docs(nlp.vocab), extras, strict=True):
        doc._context, doc.tensor, doc.sentiment = extra
        yield doc


def _pickled(nlp: Language, pipes: list[Callable[..., Any]]) -> bytes:
    # Without its components, so that disabled ones stay behind.
    maker = copy(nlp)
    maker._components = []
    try:
        return srsly.pickle_dumps((maker._ensure_doc_with_context, pipes, Underscore.get_state()))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"Workers on a GPU get the pipeline by pickle, which failed: {error}. "
            "Disable the component or extension that holds this, or use n_process=1."
        ) from error


def _leave_with_parent(path: Path) -> None:
    """A parent that is killed cannot stop its workers, which would keep their memory on the card."""
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    shutil.rmtree(path.parent, ignore_errors=True)
    os._exit(1)


def _start(activate: Callable[..., object], place: tuple[str, int | None], path: Path) -> None:
    global _pipeline
    threading.Thread(target=_leave_with_parent, args=(path,), daemon=True).start()
    activate(*place)
    *_pipeline, extensions = pickle.loads(path.read_bytes())
    Underscore.load_state(extensions)


def _annotate(items: list[_Item]) -> tuple[DocBin, list[tuple[Any, ...]], str | None]:
    """The parent reads every doc, and reads a DocBin much sooner than it does `Doc.to_bytes`."""
    make_doc, pipes = _pipeline
    try:
        stream = (make_doc(text, context) for text, context in items)
        for pipe in pipes:
            stream = pipe(stream)
        docs = list(stream)
        # A download per doc would wait for the card, which the other workers keep busy.
        device = get_current_ops()._device  # type: ignore[attr-defined]
        tensors = to_host(device, [doc.tensor for doc in docs])
        extras = [(doc._context, tensor, doc.sentiment) for doc, tensor in zip(docs, tensors, strict=True)]
        # Even when empty it is slow to store and read: each msgpack call scans all entry points.
        has_user_data = any(doc.user_data for doc in docs)
        return DocBin(store_user_data=has_user_data, docs=docs), extras, None
    except Exception:
        return DocBin(), [], traceback.format_exc()
