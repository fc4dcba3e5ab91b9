"""Telling an outage, which passes, from a fault in the work itself."""

import errno

from sqlalchemy import exc

from hardshot.errors import StorageError, UnavailableError

_FULL = (errno.ENOSPC, errno.EDQUOT)
_UNREACHABLE = (errno.EIO, errno.ESTALE, errno.EROFS)


def as_outage(error: BaseException) -> UnavailableError | None:
    """What a user may be told, if trying again later can help."""
    match error:
        case OSError() if error.errno in _FULL:
            return _disk_full()
        case exc.OperationalError() if _database_is_full(error):
            return _disk_full()
        case (
            exc.OperationalError()
            | exc.TimeoutError()
            | exc.DBAPIError(connection_invalidated=True)
        ):
            return UnavailableError(
                "database_unavailable", "The database is unavailable. Try again."
            )
    if isinstance(error, StorageError) or (
        isinstance(error, OSError) and error.errno in _UNREACHABLE
    ):
        return UnavailableError("storage_unavailable", "The file store is unavailable. Try again.")
    return None


def cause(error: BaseException) -> str:
    """For the log: without the statement and its values, which a database error carries."""
    return str(getattr(error, "orig", error)).strip()


def _database_is_full(error: exc.OperationalError) -> bool:
    codes = (getattr(error.orig, name, None) for name in ("sqlite_errorname", "sqlstate"))
    return not {"SQLITE_FULL", "53100"}.isdisjoint(codes)


def _disk_full() -> UnavailableError:
    return UnavailableError("disk_full", "The service's disk is full. Tell whoever runs it.")
