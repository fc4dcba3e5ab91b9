"""An evaluate worker's exports, which run beside it in a process of their own.

Tracing a classifier takes up to a minute of Python that cannot be interrupted, and gigabytes. So
the process is started when an export waits, and ends when none is left.
"""

import logging
import threading
from collections.abc import Callable

from hardshot.jobs.children import SECONDS_TO_START, Child, Hear
from hardshot.jobs.kinds import EXPORT
from hardshot.jobs.sweeper import surviving
from hardshot.settings import Settings

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_STOP = 5  # Less than this worker's own parent allows it.


def export_until(
    settings: Settings, export_waits: Callable[[], bool], hear: Hear, stopping: threading.Event
) -> None:
    patience = max(settings.lease_seconds, SECONDS_TO_START)
    while not stopping.wait(_SECONDS_BETWEEN_LOOKS):
        with surviving("Starting an export"):  # The machine may be short of memory or processes.
            if export_waits():
                _watch(Child(EXPORT, hear), patience, stopping)


def _watch(child: Child, patience: float, stopping: threading.Event) -> None:
    child.wake()
    while not (stopping.wait(1) or child.idle.is_set()):
        if fault := child.check(patience):
            log.warning("The process of an export %s", fault)
            break
    child.stop(_SECONDS_TO_STOP)
