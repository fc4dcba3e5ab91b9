"""The child of `hardshot serve` or `hardshot worker`, run with a queue and a log level. An
evaluate worker starts one of its own for exports.

A line on its standard input means "look for jobs", or for the predict worker is a request. The end
of that input means "stop", and it comes even when the parent is killed. A line a second on its
output shows that it is not frozen, and any other line is an announcement.
"""

import contextlib
import functools
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

from hardshot.process.background import importing, in_background

with importing():
    from hardshot.jobs.children import IDLE
    from hardshot.jobs.kinds import EXPORT, Queue
    from hardshot.process.logs import configure_logging
    from hardshot.settings import Settings, load_settings
    from hardshot_models.spec.errors import DeviceError
    from hardshot_worker.runtime.answering import Inbox, answer_until
    from hardshot_worker.runtime.exporting import export_until
    from hardshot_worker.runtime.heartbeat import heartbeat
    from hardshot_worker.runtime.runner import DeviceLostError, Runner

_TRAINING_NICENESS = 10


def main(settings: Settings, work: str) -> None:
    woken, stopping, saying = threading.Event(), threading.Event(), threading.Lock()
    output = sys.stdout.fileno()

    def stop(*_: object) -> None:
        stopping.set()
        woken.set()

    def listen() -> None:
        with open(sys.stdin.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                if work == Queue.PREDICT:
                    inbox.put(line)
                woken.set()
        stop()

    def say(line: str) -> None:
        with (
            saying,
            contextlib.suppress(BrokenPipeError),
            open(output, "wb", closefd=False) as pipe,
        ):
            pipe.write(f"{line}\n".encode())

    def pulse() -> None:
        while True:
            say("")
            time.sleep(1)

    def run_jobs(runner: Runner) -> None:
        while woken.wait() and not stopping.is_set():
            woken.clear()
            while not stopping.is_set() and runner.run_next():
                pass
            say(IDLE)
            if stopping.is_set():
                return

    inbox = Inbox(say)
    signal.signal(signal.SIGTERM, stop)  # A service manager may signal every process at once.
    for loop in (listen, pulse):
        threading.Thread(target=loop, daemon=True).start()
    if work == EXPORT:
        run_jobs(Runner(settings, Queue.EVALUATE, stopping, say, exports=True))
        return
    with heartbeat(settings, queue := Queue(work)):
        if queue == Queue.PREDICT:
            answer_until(settings, stopping, inbox.take, say)
        elif queue == Queue.EVALUATE:
            runner = Runner(settings, queue, stopping, say)
            runner.warm_up()
            with in_background(functools.partial(export_until, settings, runner.export_waits, say)):
                run_jobs(runner)
        else:
            _lower_priority()  # On a machine that they share, the other workers go first.
            run_jobs(Runner(settings, queue, stopping, say))


def _lower_priority() -> None:
    """With Linux's autogroups, `nice` only counts within a session. So the session's priority is
    lowered too, if it is this process's own, as `Child` makes it."""
    if os.name != "posix":
        return
    os.nice(_TRAINING_NICENESS)
    if os.getsid(0) == os.getpid():
        with contextlib.suppress(OSError):  # This system has no autogroups.
            Path("/proc/self/autogroup").write_text(str(_TRAINING_NICENESS))


if __name__ == "__main__":
    configure_logging(settings := load_settings(), int(sys.argv[2]))
    try:
        main(settings, sys.argv[1])
    except (DeviceError, DeviceLostError) as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(1)
