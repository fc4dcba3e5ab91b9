"""Temporary folders that do not outlive their process for long, even after `kill -9`."""

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

_PREFIX = "hardshot-scratch-"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.gettempdir(), _PREFIX + uuid.uuid4().hex)
    with _owning(folder):
        folder.mkdir(mode=0o700)
        yield folder


def remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/"):
        # An owner that lives still has the lock, and another user's lock cannot be opened.
        with contextlib.suppress(OSError), _owning(folder):
            pass


@contextlib.contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """Lock the folder, and remove it at the end. The system lets go of a dead process's locks."""
    lock = folder.with_suffix(".lock")
    with FileLock(lock, timeout=0, thread_local=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                lock.unlink()
