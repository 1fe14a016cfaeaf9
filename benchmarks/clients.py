"""HTTP clients on bare sockets, which cost far less than the server that they call."""

import re
import selectors
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import cycle

_HEAD = b"POST /entities HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_SECONDS_OF_SILENCE = 120


@dataclass
class Load:
    latencies: list[float] = field(default_factory=list)  # of the answers with status 200
    n_refused: int = 0
    seconds: float = 0


class _Client:
    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.sent_at, self._received = connection, 0.0, b""

    def send(self, text: str) -> None:
        body = text.encode()
        self.sent_at, self._received = time.perf_counter(), b""
        self.connection.sendall(_HEAD % len(body) + body)

    def receive(self) -> int | None:
        """The status, once the whole answer has come."""
        if not (chunk := self.connection.recv(65536)):
            raise ConnectionError("the server closed a connection")
        self._received += chunk
        head, gap, body = self._received.partition(b"\r\n\r\n")
        if not gap or len(body) < int(_LENGTH.search(head)[1]):
            return None
        return int(head.split(maxsplit=2)[1])


def apply_load(port: int, n_clients: int, sentences: list[str], seconds: float) -> Load:
    """Each client sends its next text when it has an answer. Those still waiting at the end are counted."""
    load, texts = Load(), cycle(sentences)
    with selectors.DefaultSelector() as waiting, ExitStack() as connections:
        address = "127.0.0.1", port
        clients = [
            _Client(connections.enter_context(socket.create_connection(address))) for _ in range(n_clients)
        ]
        start = time.perf_counter()
        for client in clients:
            waiting.register(client.connection, selectors.EVENT_READ, client)
            client.send(next(texts))
        while waiting.get_map():
            if not (ready := waiting.select(_SECONDS_OF_SILENCE)):
                raise TimeoutError(f"the server was silent for {_SECONDS_OF_SILENCE} s")
            for key, _ in ready:
                client = key.data
                if (status := client.receive()) is None:
                    continue
                now = time.perf_counter()
                if status == 200:
                    load.latencies.append(now - client.sent_at)
                else:
                    load.n_refused += 1
                if now - start < seconds:
                    client.send(next(texts))
                else:
                    waiting.unregister(client.connection)
        load.seconds = time.perf_counter() - start
    return load
