"""Every error, the framework's own too, as an RFC 9457 problem document."""

import errno
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hardshot.core.errors import InvalidError, ServiceError, UnavailableError
from hardshot.schemas import Problem

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {
        "description": "A problem.",
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status in ("4XX", "5XX")
}
_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "10"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "10"},
}


def install(app: FastAPI) -> None:
    expected = (
        ServiceError,
        RequestValidationError,
        HTTPException,
        OperationalError,
        ClientDisconnect,
    )
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        detail = f"{request.method} {request.url.path}: {error.detail}. The routes are at /docs."
        problem = Problem(
            title=status.phrase, status=status, code=status.name.lower(), detail=detail
        )
        return _respond(problem, error.headers)
    return _respond(_explain(error).problem())


def _explain(error: Exception) -> ServiceError:
    match error:
        case ServiceError():
            return error
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
            return InvalidError("invalid_request", " ".join(faults))
        case ClientDisconnect():
            return InvalidError("upload_interrupted", "The connection closed during the upload.")
        case OperationalError():
            log.error("The database is unavailable: %s", error.orig)
            return UnavailableError(
                "database_unavailable", "The database is unavailable. Try again."
            )
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return UnavailableError(
                "disk_full", "The service's disk is full. Tell whoever runs it."
            )
    return ServiceError("internal_error", "The service failed. Its log has the details.")


def _respond(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    headers = headers or _HEADERS.get(problem.status)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)
