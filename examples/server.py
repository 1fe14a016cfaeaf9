"""A server that finds entities. From the repository's root, run:

    pip install starlette 'uvicorn[standard]'
    PIPELINE=en_core_web_sm uvicorn examples.server:app --no-access-log
    curl -d 'Ada Lovelace lived in London.' localhost:8000/entities

MAX_REQUESTS is how many requests may wait.
"""

import asyncio
import gc
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

import ops_plugin

MOST_BYTES = 100_000
TIMEOUT_SECONDS = 10
# This is more than the objects of a few hundred waiting requests.
OBJECTS_PER_COLLECTION = 50_000
# Size classes double from 64 to 1,024. These texts grow more slowly than that, so they meet every class, both
# of tokens and of a transformer's pieces. The last one compiles the kernels for larger batches.
WARM_UP_TOKENS = 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 3072


def describe(doc: Doc) -> dict[str, object]:
    """The doc dies with its memory zone, so this gives plain data."""
    entities = [{"text": ent.text, "label": ent.label_, "start": ent.start_char} for ent in doc.ents]
    return {"tokens": len(doc), "entities": entities}


def warm_up(nlp: Language) -> None:
    for n_tokens in WARM_UP_TOKENS:
        text = "Warm up now. " * (n_tokens // 4)
        # A size class is recorded at its second batch. The batcher makes both kinds of call.
        for _ in range(2):
            nlp(text)
            list(nlp.pipe([text]))


@contextmanager
def quieter_garbage_collector() -> Iterator[None]:
    """By default it would go through the whole pipeline, and the requests that wait, again and again."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    ops_plugin.activate()
    nlp = ops_plugin.accelerate(spacy.load(os.environ.get("PIPELINE", "en_core_web_sm")))
    # A transformer's graphs are recorded only while the program has one thread, and a batcher starts two.
    warm_up(nlp)
    max_requests = int(os.environ.get("MAX_REQUESTS", 1024))
    with ops_plugin.Batcher(nlp, max_requests=max_requests, memory_zone=True) as batcher:
        app.state.batcher = batcher
        with quieter_garbage_collector():
            yield


async def read_body(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise ops_plugin.TextTooLongError(f"The text may have at most {MOST_BYTES} bytes.")
    return body


async def answer_unless_client_leaves(request: Request, text: str) -> object:
    call = asyncio.create_task(request.app.state.batcher.call_async(text, describe, timeout=TIMEOUT_SECONDS))
    # Once the body has been read, the only message left to come is that the client has gone.
    leaving = asyncio.ensure_future(request.receive())
    # Cancelling a call takes its request out of the queue.
    leaving.add_done_callback(lambda _: call.cancel())
    try:
        return await call
    except asyncio.CancelledError:
        if leaving.done():
            raise ClientDisconnect from None
        raise
    finally:
        leaving.cancel()


async def entities(request: Request) -> Response:
    try:
        text = (await read_body(request)).decode()
        return JSONResponse(await answer_unless_client_leaves(request, text))
    except ClientDisconnect:
        # Nobody reads this. It is the status that nginx logs for a client that hung up.
        return Response(status_code=499)
    except UnicodeDecodeError:
        return JSONResponse({"detail": "The text must be in UTF-8."}, 400)
    except ops_plugin.TextTooLongError as error:
        return JSONResponse({"detail": str(error)}, 413)
    except (ops_plugin.BatcherFullError, ops_plugin.BatcherClosedError, TimeoutError) as error:
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})


app = Starlette(routes=[Route("/entities", entities, methods=["POST"])], lifespan=lifespan)
