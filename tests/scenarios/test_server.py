"""The example server, started as its docstring says, and called over a local port."""

import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
import spacy

MAX_REQUESTS = 4


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    folder, nlp = tmp_path_factory.mktemp("server"), spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "NUMBER", "pattern": [{"IS_DIGIT": True}]}])
    nlp.to_disk(folder / "pipeline")
    (folder / "texts.txt").write_text("A typical text.\nAnother.\n")
    settings = {
        "PIPELINE": folder / "pipeline",
        "WARM_UP_TEXTS": folder / "texts.txt",
        "MAX_REQUESTS": MAX_REQUESTS,
    }
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "uvicorn", "examples.server:app", "--host", "127.0.0.1", "--port", "0"]
    options = {"cwd": Path(__file__).parents[2], "env": environment, "stderr": subprocess.PIPE, "text": True}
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
            assert "Application shutdown complete" in server.stderr.read()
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
    [(b"a" * 100_001, 413), (b"\xff", 400), (b"", 200)],
    ids=["long", "not UTF-8", "empty"],
)
def test_odd_bodies(port, body, status):
    assert post(port, body)[0] == status


def test_too_many_clients_get_503_and_the_server_recovers(port):
    slow, statuses = " ".join(f"w{i}" for i in range(3000)), set()
    with ThreadPoolExecutor(32) as clients:
        for _ in range(20):
            statuses.update(status for status, _ in clients.map(post, [port] * 32, [slow] * 32))
            if 503 in statuses:
                break
    assert statuses == {200, 503}
    assert post(port, "Calm again.")[0] == 200
