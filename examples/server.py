"""A server that finds entities. Install fastapi and uvicorn, and from the repository's root run:

    PIPELINE=en_core_web_sm uvicorn examples.server:app
    curl -d 'Ada Lovelace lived in London.' localhost:8000/entities

MAX_REQUESTS is how many requests may wait. WARM_UP_TEXTS names a file of typical texts, one to a line.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import spacy
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from spacy.tokens import Doc

import ops_plugin

MOST_BYTES = 100_000
TIMEOUT_SECONDS = 10
# Small batches are recorded at the second call in each size class, from 64 to 1,024 tokens.
# The last size compiles the kernels for larger batches.
WARM_UP_SIZES = 48, 96, 192, 384, 768, 3072


def describe(doc: Doc) -> dict[str, object]:
    """The doc dies with its memory zone, so this gives plain data."""
    entities = [{"text": ent.text, "label": ent.label_, "start": ent.start_char} for ent in doc.ents]
    return {"tokens": len(doc), "entities": entities}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    ops_plugin.activate()
    nlp = ops_plugin.accelerate(spacy.load(os.environ.get("PIPELINE", "en_core_web_sm")))
    if path := os.environ.get("WARM_UP_TEXTS"):
        # Words that are met before the zones stay in the vocabulary, so no batch has to make them again.
        for _ in nlp.pipe(Path(path).read_text(encoding="utf-8").splitlines(), batch_size=32):
            pass
    max_requests = int(os.environ.get("MAX_REQUESTS", 1024))
    with ops_plugin.Batcher(nlp, max_requests=max_requests, memory_zone=True) as batcher:
        for n_tokens in WARM_UP_SIZES * 2:
            await batcher.call_async("Warm up now. " * (n_tokens // 4), describe)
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


@app.post("/entities")
async def entities(request: Request) -> JSONResponse:
    text = await read_text(request)
    try:
        return JSONResponse(await app.state.batcher.call_async(text, describe, timeout=TIMEOUT_SECONDS))
    except ops_plugin.TextTooLongError as error:
        raise HTTPException(413, str(error)) from None
    except (ops_plugin.BatcherFullError, ops_plugin.BatcherClosedError, TimeoutError) as error:
        raise HTTPException(503, str(error), headers={"Retry-After": "1"}) from None
