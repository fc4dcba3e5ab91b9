"""The real app, workers and commands, in the tests' own process."""

import contextlib
import functools
import gc
import io
import signal
import subprocess
import sys
import threading
from unittest import mock

import pytest

from hardshot.app import create_app
from hardshot.cli import main, server, terminal
from hardshot.db.scores import EPOCH
from hardshot.jobs.kinds import EXPORT, Queue
from hardshot.jobs.predictions import PredictRequest
from hardshot.jobs.waiters import Waiters
from hardshot.process.background import in_background
from hardshot.settings import DEFAULT_HOST
from hardshot_worker.runtime.answering import Inbox, answer_until
from hardshot_worker.runtime.heartbeat import heartbeat
from hardshot_worker.runtime.runner import Runner
from harness.processes import ADMIN_KEY, Deployment
from tests.service import reach

_COLUMNS = 200
_EXPIRED = PredictRequest(
    id="", classifier_id="", file="", image=b"", store=False, expires_at=EPOCH, request_id=None
)


class ThreadDispatcher:
    """Stands in for the embedded dispatcher: each queue's Runner is a thread, not a process."""

    def __init__(self, settings):
        self._settings = settings
        self.waiters, self.seconds_to_start_worker = Waiters(), 0
        self._woken = {queue: threading.Event() for queue in (*Queue, EXPORT)}
        self._inbox = Inbox(self.waiters.wake)

    @contextlib.contextmanager
    def running(self):
        stopping = threading.Event()
        with contextlib.ExitStack() as stack:
            for queue in Queue:
                stack.enter_context(heartbeat(self._settings, queue))
            for queue in self._woken:
                stack.enter_context(in_background(functools.partial(self._work, queue, stopping)))
                stack.callback(self.wake, queue)
            stack.callback(self.ask, _EXPIRED)  # It ends the predict worker's wait.
            stack.callback(stopping.set)
            yield

    def wake(self, queue):
        self._woken[queue].set()
        if queue == Queue.EVALUATE:
            self._woken[EXPORT].set()

    def check(self):
        pass

    def ask(self, request):
        self._inbox.put(request.model_dump_json().encode())
        return lambda: True

    def _work(self, queue, stopping, _):
        if queue == Queue.PREDICT:
            answer_until(self._settings, stopping, self._inbox.take, self.waiters.wake)
            return
        exports = queue == EXPORT
        own = Queue.EVALUATE if exports else queue
        runner = Runner(self._settings, own, stopping, self.waiters.wake, exports=exports)
        while not stopping.is_set():
            if not runner.run_next():
                self._woken[queue].wait()
                self._woken[queue].clear()
        runner._backend.db.engine.dispose()  # A real worker's connections end with its process.


class NoWorkers(ThreadDispatcher):
    """Leaves every job waiting."""

    def running(self):
        return contextlib.nullcontext()


class Service(Deployment):
    """A deployment whose API can also run in this process."""

    def listen_in_process(self, dispatcher=ThreadDispatcher):
        backend = self.backend()
        self.dispatcher = dispatcher(backend.settings)
        app = create_app(backend, self.dispatcher, ADMIN_KEY)
        self._serving = self._stack.enter_context(contextlib.ExitStack())
        # The real one also freezes all that is alive, so that this service would never be freed.
        collecting = mock.patch("hardshot.app.release_memory_until", _collect_garbage)
        with _keeping_the_sigterm_handler(), collecting:
            running = server.running(app, server.listen(DEFAULT_HOST, 0), backend.settings)
            self.url = self._serving.enter_context(running).url
        return self

    def stop_in_process(self):
        """The next start reads `settings` again."""
        self._serving.close()
        self._backend = None

    def signed_in(self, key=ADMIN_KEY):
        """An HTTP client that asks for pages as a browser does, with the key's cookie."""
        browser = self.http(None)
        browser.headers["Accept"] = "text/html"
        assert browser.get("/sign-in", params={"key": key}).status_code == 303
        return browser

    def cli(self, *arguments, key=ADMIN_KEY, status=0):
        """Run a command that talks to this service over HTTP."""
        return cli(*arguments, status=status, url=self.url, api_key=key)


def cli(*arguments, status=0, **settings):
    """Run `hardshot` with these settings in its environment, and see that it ends with `status`."""
    words, code = [str(each) for each in arguments], 0
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with pytest.MonkeyPatch.context() as patch, _keeping_the_sigterm_handler():
        for name, value in settings.items():
            patch.setenv(f"HARDSHOT_{name.upper()}", str(value))
        patch.setenv("COLUMNS", str(_COLUMNS))
        for console in (terminal.out, terminal.err):
            patch.setattr(console, "width", _COLUMNS)
        patch.setattr(sys, "argv", ["hardshot", *words])
        patch.setattr(sys, "stdout", streams[0])
        patch.setattr(sys, "stderr", streams[1])
        try:
            main()
        except SystemExit as ending:
            code = ending.code
    stdout, stderr = (stream.buffer.getvalue().decode() for stream in streams)
    assert code == status, stdout + stderr
    if code == 0:
        reach.note_command(words)
    return subprocess.CompletedProcess(words, code, stdout, stderr)


def _collect_garbage(_):
    gc.collect()


@contextlib.contextmanager
def _keeping_the_sigterm_handler():
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
