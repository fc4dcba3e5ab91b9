"""The child process of `hardshot serve`, run as a module with a queue and a log level.

Anything on its standard input means "look for jobs". The end of that input means "stop", and it
comes even when the parent is killed. A line a second on its output shows that it is not frozen,
and a line with a job's id says that an attempt has ended.
"""

import contextlib
import logging
import os
import signal
import sys
import threading
import time

from hardshot.jobs.kinds import Queue
from hardshot.process.logs import configure_logging
from hardshot.settings import Settings, load_settings
from hardshot_models.spec.errors import DeviceError
from hardshot_worker.runtime.heartbeat import heartbeat
from hardshot_worker.runtime.runner import DeviceLostError, Runner


def main(settings: Settings, queue: Queue) -> None:
    woken, stopping = threading.Event(), threading.Event()
    output = sys.stdout.fileno()

    def stop(*_: object) -> None:
        stopping.set()
        woken.set()

    def listen() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            woken.set()
        stop()

    def say(line: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(output, f"{line}\n".encode())

    def pulse() -> None:
        while True:
            say("")
            time.sleep(1)

    signal.signal(signal.SIGTERM, stop)  # A service manager may signal every process at once.
    for work in (listen, pulse):
        threading.Thread(target=work, daemon=True).start()
    with heartbeat(settings, queue):
        runner = Runner(settings, queue, stopping, say)
        if queue == Queue.EVALUATE:
            runner.warm_up()
        while not stopping.is_set():
            if not runner.run_next():
                woken.wait()
                woken.clear()


if __name__ == "__main__":
    configure_logging(settings := load_settings(), int(sys.argv[2]))
    try:
        main(settings, Queue(sys.argv[1]))
    except (DeviceError, DeviceLostError) as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(1)
