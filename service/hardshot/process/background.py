"""Threads that run beside a block of code and end with it, and the garbage collector's work."""

import contextlib
import ctypes
import gc
import platform
import sys
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` in a thread. It must return once its event is set, as the block's end does."""
    ended = threading.Event()
    thread = threading.Thread(target=work, args=(ended,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector while large packages are imported. It would take a quarter of
    the time, to search what stays for good."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()


_SECONDS_BETWEEN_RELEASES = 30


def release_memory_until(stop: threading.Event) -> None:
    """A failed request leaves cycles of frames, which Python collects rarely in a process with
    many lasting objects; and glibc keeps what a burst of requests has freed."""
    gc.collect()
    gc.freeze()  # What starting up made stays, and need not be searched each time.
    while not stop.wait(_SECONDS_BETWEEN_RELEASES):
        gc.collect()
        _return_freed_memory()


@contextlib.contextmanager
def taking_turns(lock: threading.Lock) -> Iterator[None]:
    """Run a block that takes much memory, one at a time. glibc would keep what each has freed for
    that thread alone, so it is returned before the next begins."""
    with lock:
        try:
            yield
        finally:
            _return_freed_memory()


def _return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
