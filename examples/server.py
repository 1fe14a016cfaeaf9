"""A server that finds entities. Install fastapi and uvicorn, and from the repository's root run:

    PIPELINE=en_core_web_sm uvicorn examples.server:app
    curl -d 'Ada Lovelace lived in London.' localhost:8000/entities

MAX_REQUESTS is how many requests may wait. WARM_UP_TEXTS names a file of typical texts, one to a line.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import spacy
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from spacy.language import Language
from spacy.tokens import Doc
from starlette.requests import ClientDisconnect

import ops_plugin

MOST_BYTES = 100_000
TIMEOUT_SECONDS = 10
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
    if path := os.environ.get("WARM_UP_TEXTS"):
        # Words that are met before the zones stay in the vocabulary, so no batch has to make them again.
        for _ in nlp.pipe(Path(path).read_text(encoding="utf-8").splitlines(), batch_size=32):
            pass


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    ops_plugin.activate()
    nlp = ops_plugin.accelerate(spacy.load(os.environ.get("PIPELINE", "en_core_web_sm")))
    # A transformer's graphs are recorded only while the program has one thread, and a batcher starts two.
    warm_up(nlp)
    max_requests = int(os.environ.get("MAX_REQUESTS", 1024))
    with ops_plugin.Batcher(nlp, max_requests=max_requests, memory_zone=True) as batcher:
        app.state.batcher = batcher
        yield


app = FastAPI(lifespan=lifespan)


async def read_text(request: Request) -> str:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise HTTPException(413, f"The text may have at most {MOST_BYTES} bytes.")
    try:
        return body.decode()
    except UnicodeDecodeError:
        raise HTTPException(400, "The text must be in UTF-8.") from None


async def answer_unless_client_leaves(request: Request, text: str) -> object:
    call = asyncio.create_task(app.state.batcher.call_async(text, describe, timeout=TIMEOUT_SECONDS))
    # Once the body has been read, the only message left to come is that the client has gone.
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([call, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not call.done():
            raise ClientDisconnect
        return call.result()
    finally:
        # Cancelling a call takes its request out of the queue.
        call.cancel()
        leaving.cancel()


@app.post("/entities")
async def entities(request: Request) -> Response:
    try:
        return JSONResponse(await answer_unless_client_leaves(request, await read_text(request)))
    except ClientDisconnect:
        # Nobody reads this. It is the status that nginx logs for a client that hung up.
        return Response(status_code=499)
    except ops_plugin.TextTooLongError as error:
        raise HTTPException(413, str(error)) from None
    except (ops_plugin.BatcherFullError, ops_plugin.BatcherClosedError, TimeoutError) as error:
        raise HTTPException(503, str(error), headers={"Retry-After": "1"}) from None
