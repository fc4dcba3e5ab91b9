"""Keeping a long-lived process at the size that it needs."""

import ctypes
import gc
import platform
import threading

_SECONDS_BETWEEN_RELEASES = 30


def release_memory_until(stop: threading.Event) -> None:
    """A failed request leaves cycles of frames, which Python collects rarely in a process with
    many lasting objects; and glibc keeps what a burst of requests has freed."""
    gc.collect()
    gc.freeze()  # What starting up made stays, and need not be searched each time.
    while not stop.wait(_SECONDS_BETWEEN_RELEASES):
        gc.collect()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
