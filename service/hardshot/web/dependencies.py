"""What pages ask of a request: the backend, and who is signed in."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from hardshot.actions.auth import KEY_COOKIE, Caller, authenticate, check_admin
from hardshot.schemas import PRINTABLE
from hardshot.storage.backend import Backend

Id = Annotated[str, Path(pattern=PRINTABLE)]
PageText = Annotated[str, Query(max_length=1024, pattern=rf"^$|{PRINTABLE}")]


def _current_user(request: Request) -> Caller:
    state = request.app.state
    caller = authenticate(state.backend, request.cookies.get(KEY_COOKIE), state.rate_limiter)
    request.state.current_user = caller
    return caller


CurrentUser = Annotated[Caller, Depends(_current_user)]


async def _backend(request: Request, current_user: CurrentUser) -> Backend:
    """Only for those who are signed in, so that no page can forget to ask."""
    backend: Backend = request.app.state.backend
    return backend


SignedInBackend = Annotated[Backend, Depends(_backend)]


async def require_admin(current_user: CurrentUser) -> None:
    check_admin(current_user)
