"""What pages ask of a request: the backend, and who is signed in."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from hardshot.actions.auth import KEY_COOKIE, Caller, authenticate, check_admin
from hardshot.schemas import PRINTABLE
from hardshot.storage.backend import Backend

Id = Annotated[str, Path(pattern=PRINTABLE)]
Text = Annotated[str, Query(max_length=1024, pattern=rf"^$|{PRINTABLE}")]


def _visitor(request: Request) -> Caller:
    caller = authenticate(request.app.state.backend, request.cookies.get(KEY_COOKIE))
    request.state.visitor = caller
    return caller


Visitor = Annotated[Caller, Depends(_visitor)]


async def _backend(request: Request, visitor: Visitor) -> Backend:
    """Only for those who are signed in, so that no page can forget to ask."""
    backend: Backend = request.app.state.backend
    return backend


TheBackend = Annotated[Backend, Depends(_backend)]


async def require_admin(visitor: Visitor) -> None:
    check_admin(visitor)
