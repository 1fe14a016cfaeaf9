"""The example server, started as its docstring says, and called over a local port."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from runpy import run_path

import pytest
import spacy
from spacy.language import Language

MAX_REQUESTS = 4
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    folder, nlp = tmp_path_factory.mktemp("server"), spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "NUMBER", "pattern": [{"IS_DIGIT": True}]}])
    nlp.to_disk(folder / "pipeline")
    settings = {"PIPELINE": folder / "pipeline", "MAX_REQUESTS": MAX_REQUESTS}
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "uvicorn", "examples.server:app", "--host", "127.0.0.1", "--port", "0"]
    options = {"cwd": ROOT, "env": environment, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--no-access-log"], **options) as server:
        # Killing a server that hangs ends its log, and so fails the test.
        watchdog = threading.Timer(300, server.kill)
        watchdog.start()
        try:
            log = ""
            while not (found := re.search(r"running on http://127\.0\.0\.1:(\d+)", log)):
                line = server.stderr.readline()
                assert line, log
                log += line
            yield int(found[1])
            server.terminate()
            log = server.stderr.read()
            assert "Application shutdown complete" in log
            assert "Traceback" not in log
        finally:
            watchdog.cancel()
            server.kill()


def post(port, body):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/entities", body)
        response = connection.getresponse()
        return response.status, json.load(response)


def test_concurrent_clients_each_get_their_own_answer(port):
    with ThreadPoolExecutor(MAX_REQUESTS) as clients:
        answers = list(clients.map(lambda i: post(port, f"Café number {i}".encode()), range(100)))
    assert answers == [
        (200, {"tokens": 3, "entities": [{"text": str(i), "label": "NUMBER", "start": 12}]})
        for i in range(100)
    ]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"a" * 100_001, 413), (b"!" * 8000, 413), (b"\xff", 400), (b"", 200)],
    ids=["long", "quadratic", "not UTF-8", "empty"],
)
def test_odd_bodies(port, body, status):
    assert post(port, body)[0] == status


def test_a_client_may_hang_up_in_mid_body(port):
    """The fixture looks for a traceback in the log."""
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"POST /entities HTTP/1.1\r\nHost: test\r\nContent-Length: 100\r\n\r\nHalf")
    assert post(port, "Still here.")[0] == 200


@pytest.fixture
def watched(monkeypatch):
    """The example in this process, and each text that its pipeline meets, with the threads that ran then."""

    def note(doc):
        met.append((doc.text, len(doc), set(threading.enumerate()) - before))
        if doc.text == "hold":
            assert go.wait(60)
        return doc

    met, go, before, nlp = [], threading.Event(), set(threading.enumerate()), spacy.blank("en")
    monkeypatch.setattr(Language, "pipeline", property(lambda self: [("note", note)]))
    monkeypatch.setattr(spacy, "load", lambda name: nlp)
    monkeypatch.setattr("ops_plugin.activate", lambda: None)
    monkeypatch.setattr("ops_plugin.accelerate", lambda nlp: nlp)
    return run_path(str(ROOT / "examples" / "server.py"))["app"], met, go


def test_each_size_class_is_met_twice_before_any_thread_starts(watched):
    async def start():
        async with app.router.lifespan_context(app):
            pass

    app, met, _ = watched
    asyncio.run(start())
    alone = [n_tokens for _, n_tokens, threads in met if not threads]
    assert all(sum(size // 2 < n <= size for n in alone) >= 2 for size in (64, 128, 256, 512, 1024))


def test_the_request_of_a_client_that_hangs_up_while_it_waits_never_runs(watched):
    async def send(message):
        pass

    async def run():
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": b"gone"})
        scope = {"type": "http", "method": "POST", "path": "/entities", "query_string": b"", "headers": []}
        async with app.router.lifespan_context(app):
            held = asyncio.create_task(app.state.batcher.call_async("hold", len))
            while met[-1][0] != "hold":
                await asyncio.sleep(0.001)
            asyncio.get_running_loop().call_later(0.05, messages.put_nowait, {"type": "http.disconnect"})
            try:
                await asyncio.wait_for(app(scope, messages.get, send), 5)
                await asyncio.sleep(0)
            finally:
                go.set()
            await held

    app, met, go = watched
    asyncio.run(run())
    assert met[-1][0] == "hold"


def test_too_many_clients_get_503_and_the_server_recovers(port):
    slow, statuses = " ".join(f"w{i}" for i in range(3000)), set()
    with ThreadPoolExecutor(32) as clients:
        for _ in range(20):
            statuses.update(status for status, _ in clients.map(post, [port] * 32, [slow] * 32))
            if 503 in statuses:
                break
    assert statuses == {200, 503}
    assert post(port, "Calm again.")[0] == 200
