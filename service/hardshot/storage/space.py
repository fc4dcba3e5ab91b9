"""Keeping a little of each disk free, because deleting also writes to the database."""

import errno
import shutil
import tempfile
from pathlib import Path

_RESERVED_SHARE = 0.1
_MOST_RESERVED_BYTES = 500 * 10**6


def spare_bytes(folder: Path) -> int:
    """What may still be written there. It is negative once the reserve is in use."""
    total, _, free = shutil.disk_usage(folder)
    return free - min(round(_RESERVED_SHARE * total), _MOST_RESERVED_BYTES)


def check(folder: Path, size: int) -> None:
    """Raises what a full disk would, unless so many more bytes leave the reserve untouched."""
    if size > spare_bytes(folder):
        raise OSError(errno.ENOSPC, "No space is left beyond the reserve", str(folder))


def check_temporary(size: int) -> None:
    check(Path(tempfile.gettempdir()), size)
