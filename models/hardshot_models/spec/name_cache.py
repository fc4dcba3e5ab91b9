"""The folder of embedded class names. It needs no torch, so that an idle worker can tidy it."""

import contextlib
import threading
import time
from datetime import timedelta
from pathlib import Path

from hardshot_models.spec.files import default_cache

UNUSED_NAMES_KEPT = timedelta(days=7)
_SECONDS_BETWEEN_TIDYINGS = 3600


def names_folder() -> Path:
    return default_cache() / "names"


def tidy_names_until(stop: threading.Event) -> None:
    """Remove unused names now, and then every hour."""
    remove_unused_names()
    while not stop.wait(_SECONDS_BETWEEN_TIDYINGS):
        remove_unused_names()


def remove_unused_names() -> None:
    """Remove the embeddings that have not been used lately, such as those of deleted classes."""
    oldest = time.time() - UNUSED_NAMES_KEPT.total_seconds()
    with contextlib.suppress(OSError):  # The folder may be deleted meanwhile.
        for path in names_folder().glob("*/*"):
            with contextlib.suppress(OSError):  # Another worker was first.
                if path.stat().st_mtime < oldest:
                    path.unlink()
