"""A receiver of webhooks on loopback."""

import contextlib
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Receiver(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.closing = list[SimpleNamespace](), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    """The path says how to answer: a status, `endless` or `drip`."""

    server: Receiver

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(
            SimpleNamespace(path=self.path, headers=self.headers, body=body)
        )
        with contextlib.suppress(ConnectionError):
            if self.path == "/endless":
                self._keep_writing(b"HTTP/1.1 200 OK\r\n\r\n")
            elif self.path == "/drip":
                self._keep_writing(b"HTTP/1.1 200 OK\r\nUnfinished: ")
            else:
                self.send_response(int(self.path[1:]))
                self.send_header("Location", "/200")
                self.end_headers()

    def _keep_writing(self, start: bytes) -> None:
        self.wfile.write(start)
        while not self.server.closing.wait(0.02):
            self.wfile.write(b"x")


@contextlib.contextmanager
def receiving() -> Iterator[Receiver]:
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
