"""Running the API in this process, until a signal or the caller stops it."""

import contextlib
import functools
import signal
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import uvicorn
from starlette.types import ASGIApp

from hardshot.actions.auth import local_admin_key
from hardshot.app import create_app
from hardshot.cli.terminal import out
from hardshot.errors import SetupError
from hardshot.jobs.children import EmbeddedDispatcher
from hardshot.jobs.sweeper import keep_ballast_until
from hardshot.process.address import recording
from hardshot.process.background import in_background
from hardshot.process.device import check_device
from hardshot.settings import Settings
from hardshot.storage.backend import check_data_dir, open_backend
from hardshot.web.sign_in import sign_in_link
from hardshot_models.spec.name_cache import tidy_names_until

_MAX_HEAD_BYTES = 256 * 1024  # An upload's URL may name hundreds of folders.
_SECONDS_TO_FINISH_REQUESTS = 10
_SECONDS_TO_NOTICE_A_SIGNAL = 0.5


@dataclass(frozen=True)
class Running:
    url: str
    stopped: threading.Event

    def wait(self) -> None:
        """Block until Ctrl-C or SIGTERM."""
        with contextlib.suppress(KeyboardInterrupt):
            # A wait without end misses a signal that came just before it, or to another thread.
            while not self.stopped.wait(_SECONDS_TO_NOTICE_A_SIGNAL):
                pass
            raise SetupError("The server stopped unexpectedly. Its log says why.")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Try another --port."
        ) from error
    # Connections inherit this. Without it a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def running(app: ASGIApp, listener: socket.socket, settings: Settings) -> Iterator[Running]:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="on",
        forwarded_allow_ips=settings.trusted_proxies,
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS,
    )
    server, stopped = uvicorn.Server(config), threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            stopped.set()

    url = _url(listener)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=run, daemon=True).start()
    try:
        while not server.started:
            if stopped.wait(0.01):
                raise SetupError("The server did not start. Its log says why.")
        with recording(settings.data_dir, url):
            yield Running(url, stopped)
    finally:
        server.should_exit = True
        stopped.wait()


@contextlib.contextmanager
def embedded(settings: Settings, listener: socket.socket) -> Iterator[tuple[Running, str]]:
    """The whole service in this process and its children. Gives the server and its admin key."""
    check_device(settings)
    check_data_dir(settings)
    backend = open_backend(settings)
    key = local_admin_key(settings)
    app = create_app(backend, EmbeddedDispatcher(settings), key)
    ballast = functools.partial(keep_ballast_until, backend)
    with (
        running(app, listener, settings) as server,
        in_background(ballast),
        in_background(tidy_names_until),
    ):
        yield server, key


def announce(settings: Settings, url: str, key: str) -> None:
    # A key that came from the environment stays out of the logs.
    public = (settings.public_url or url).rstrip("/")
    link = f"{public}/sign-in" if settings.admin_key else sign_in_link(public, key)
    out.print(f"Hardshot is serving at {url}, with its data in {settings.data_dir}", soft_wrap=True)
    out.print(f"Sign in: {link}", soft_wrap=True)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
