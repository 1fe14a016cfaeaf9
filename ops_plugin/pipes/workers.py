"""`nlp.pipe(n_process=N)` on a GPU. spaCy forks its workers, and CUDA does not survive a fork."""

import multiprocessing
import pickle
import tempfile
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from pathlib import Path
from typing import Any

import srsly
from spacy.errors import Errors
from spacy.language import Language
from spacy.tokens import Doc
from spacy.tokens.underscore import Underscore
from spacy.util import minibatch
from thinc.api import get_current_ops

from ..activation import activate
from ..device import gpu
from ..layers.fused.batch import to_host
from ..ops.base import KernelMethods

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
        path.write_bytes(srsly.pickle_dumps((nlp._ensure_doc_with_context, pipes, Underscore.get_state())))
        pool = ProcessPoolExecutor(n_process, multiprocessing.get_context("spawn"), _start, (place, path))
        try:
            pending = deque(
                pool.submit(_annotate, b) for b in islice(batches, _BATCHES_PER_WORKER * n_process)
            )
            while pending:
                finished = pending.popleft()
                finished.exception()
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
    results, error = finished.result()
    if error:
        nlp.default_error_handler(None, None, None, ValueError(Errors.E871.format(error=error)))  # type: ignore[arg-type]
    for data, context in results:
        doc = Doc(nlp.vocab).from_bytes(data)
        doc._context = context
        yield doc


def _start(place: tuple[str, int | None], path: Path) -> None:
    global _pipeline
    activate(*place)
    *_pipeline, extensions = pickle.loads(path.read_bytes())
    Underscore.load_state(extensions)


def _annotate(items: list[_Item]) -> tuple[list[_Item], str | None]:
    make_doc, pipes = _pipeline
    try:
        stream = (make_doc(text, context) for text, context in items)
        for pipe in pipes:
            stream = pipe(stream)
        docs = list(stream)
        # Saving each doc would wait for the card, which the other workers keep busy.
        device = get_current_ops()._device  # type: ignore[attr-defined]
        for doc, tensor in zip(docs, to_host(device, [doc.tensor for doc in docs]), strict=True):
            doc.tensor = tensor
        return [(doc.to_bytes(), doc._context) for doc in docs], None
    except Exception:
        return [], traceback.format_exc()
