"""What routes ask of a request: the backend, the caller, paging and preferences."""

import re
from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from hardshot.actions.auth import KEY_COOKIE, Caller, authenticate, check_admin, check_origin
from hardshot.db.paging import Paging
from hardshot.schemas import PRINTABLE
from hardshot.storage.backend import Backend

MAX_WAIT_SECONDS = 60

# Each of these can be stored and looked up: PostgreSQL refuses text with a NUL in it.
Id = Annotated[str, Path(pattern=PRINTABLE)]
Text = Annotated[str | None, Query(max_length=200, pattern=rf"^$|{PRINTABLE}")]

Position = Annotated[int, Path(ge=0, lt=2**31)]


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


TheBackend = Annotated[Backend, Depends(_backend)]


_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _identify(request: Request, bearer: _Bearer, *, to_predict: bool) -> Caller:
    key, state = (
        bearer.credentials if bearer else request.cookies.get(KEY_COOKIE),
        request.app.state,
    )
    caller = authenticate(state.backend, key, state.rate_limiter, to_predict=to_predict)
    if not bearer and request.method not in ("GET", "HEAD"):
        check_origin(request.headers)
    return caller


def _caller(request: Request, bearer: _Bearer) -> Caller:
    return _identify(request, bearer, to_predict=False)


def _any_caller(request: Request, bearer: _Bearer) -> Caller:
    return _identify(request, bearer, to_predict=True)


TheCaller = Annotated[Caller, Depends(_caller)]
AnyCaller = Annotated[Caller, Depends(_any_caller)]
"""Even one whose key can only predict."""


async def require_admin(caller: TheCaller) -> None:
    check_admin(caller)


async def _paging(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Paging:
    return Paging(limit, cursor)


ThePaging = Annotated[Paging, Depends(_paging)]


async def _wait_seconds(
    prefer: Annotated[
        str | None,
        Header(description=f"`wait=N` waits for the result, up to {MAX_WAIT_SECONDS} seconds."),
    ] = None,
) -> float:
    match = re.search(r'(?:^|[,;])\s*wait\s*=\s*"?([0-9]+(?:\.[0-9]+)?)', prefer or "", re.I)
    return min(float(match[1]), MAX_WAIT_SECONDS) if match else 0


WaitSeconds = Annotated[float, Depends(_wait_seconds)]
