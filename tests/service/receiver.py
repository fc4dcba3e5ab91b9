"""A receiver of webhooks on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class _Handler(BaseHTTPRequestHandler):
    """The path says how to answer: a status, `endless` or `drip`."""

    def do_POST(self):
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

    def _keep_writing(self, start):
        self.wfile.write(start)
        while not self.server.closing.wait(0.02):
            self.wfile.write(b"x")


@contextlib.contextmanager
def receiving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
