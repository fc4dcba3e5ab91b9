"""The cache folder, and writing files so that a crash leaves the old content or the new."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from platformdirs import user_cache_path

PARTIAL_SUFFIX = ".partial"


def default_cache() -> Path:
    """Where embeddings, compiled encoders and downloaded data sets are cached between runs."""
    return Path(os.environ.get("HARDSHOT_CACHE_DIR") or user_cache_path("hardshot"))


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = True, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        partial.touch(mode)
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable and os.name == "posix":  # The new name is only safe once its folder is synced too.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as file:
        file.write(content)
