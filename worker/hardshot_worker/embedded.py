"""The child process of `hardshot serve`: `python -m hardshot_worker.embedded QUEUE LOG_LEVEL`.

Anything on its standard input means "look for jobs". The end of that input means "stop", and it
comes even when the parent is killed.
"""

import os
import signal
import sys
import threading

from hardshot.core.logs import configure_logging
from hardshot.core.queues import Queue
from hardshot.core.settings import load_settings
from hardshot_worker.presence import present
from hardshot_worker.runner import Runner


def main(queue: Queue) -> None:
    woken, stopping = threading.Event(), threading.Event()

    def stop(*_: object) -> None:
        stopping.set()
        woken.set()

    def listen() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            woken.set()
        stop()

    signal.signal(signal.SIGTERM, stop)  # A service manager may signal every process at once.
    threading.Thread(target=listen, daemon=True).start()
    settings = load_settings()
    with present(settings, queue):
        runner = Runner(settings, queue, stopping)
        if queue == Queue.EVALUATE:
            runner.warm_up()
        while not stopping.is_set():
            if not runner.run_next():
                woken.wait()
                woken.clear()


if __name__ == "__main__":
    configure_logging(int(sys.argv[2]))
    main(Queue(sys.argv[1]))
