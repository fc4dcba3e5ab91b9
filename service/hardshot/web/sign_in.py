"""Signing in from a browser: a key in exchange for a cookie."""

import re
from http import HTTPStatus
from urllib.parse import parse_qs, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from hardshot.actions.auth import KEY_COOKIE, authenticate, check_origin
from hardshot.errors import ForbiddenError, UnauthorizedError
from hardshot.web.pages import HEADERS, render

router = APIRouter()

_MAX_FORM_BYTES = 4096
_OWN_PATH = re.compile(r"/\w[\x21-\x7e]*")


def sign_in_link(url: str, key: str) -> str:
    return f"{url}/sign-in?{urlencode({'key': key})}"


@router.get("/sign-in")
def show_form_or_follow_link(request: Request, key: str | None = None) -> Response:
    if key is None:
        return render(request, "sign_in.html", refused=False)
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        # Another site could sign its visitor in as someone else, and then read their uploads.
        return render(request, "sign_in.html", refused=False, offered=key)
    return _sign_in(request, key)


@router.post("/sign-in")
async def submit_form(request: Request) -> Response:
    check_origin(request.headers)
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            break
    key = parse_qs(body.decode(errors="replace")).get("key", [""])[0]
    return await run_in_threadpool(_sign_in, request, key)


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    check_origin(request.headers)
    response = RedirectResponse("/sign-in", HTTPStatus.SEE_OTHER)
    response.delete_cookie(KEY_COOKIE)
    return response


def _sign_in(request: Request, key: str) -> Response:
    try:
        authenticate(request.app.state.backend, key)
    except (UnauthorizedError, ForbiddenError):
        return render(request, "sign_in.html", HTTPStatus.UNAUTHORIZED, refused=True)
    wanted = request.query_params.get("next", "")
    place = wanted if _OWN_PATH.fullmatch(wanted) else "/"
    response = RedirectResponse(place, HTTPStatus.SEE_OTHER, HEADERS)
    secure = "https" in (request.url.scheme, request.headers.get("origin", "").partition(":")[0])
    response.set_cookie(KEY_COOKIE, key.strip(), httponly=True, samesite="lax", secure=secure)
    return response
