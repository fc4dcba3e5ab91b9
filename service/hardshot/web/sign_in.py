"""Signing in from a browser: a key in exchange for a cookie."""

from pathlib import Path
from urllib.parse import parse_qs, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from fastapi.templating import Jinja2Templates

from hardshot.actions.keys import KEY_COOKIE, authenticate
from hardshot.core.errors import UnauthorizedError

router = APIRouter(include_in_schema=False)
_templates = Jinja2Templates(Path(__file__).parent / "templates")

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}
_MAX_FORM_BYTES = 4096


def sign_in_link(url: str, key: str) -> str:
    return f"{url}/sign-in?{urlencode({'key': key})}"


@router.get("/")
def home(request: Request) -> Response:
    try:
        authenticate(request.app.state.backend, request.cookies.get(KEY_COOKIE))
    except UnauthorizedError:
        return RedirectResponse("/sign-in", 303)
    return RedirectResponse("/docs", 303)


@router.get("/sign-in")
def show_form_or_follow_link(request: Request, key: str | None = None) -> Response:
    return _form(request) if key is None else _sign_in(request, key)


@router.post("/sign-in")
async def submit_form(request: Request) -> Response:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            break
    key = parse_qs(body.decode(errors="replace")).get("key", [""])[0]
    return await run_in_threadpool(_sign_in, request, key.strip())


def _sign_in(request: Request, key: str) -> Response:
    try:
        authenticate(request.app.state.backend, key)
    except UnauthorizedError:
        return _form(request, refused=True)
    response = RedirectResponse("/", 303, _HEADERS)
    secure = request.url.scheme == "https"
    response.set_cookie(KEY_COOKIE, key, httponly=True, samesite="lax", secure=secure)
    return response


def _form(request: Request, *, refused: bool = False) -> Response:
    status = 401 if refused else 200
    return _templates.TemplateResponse(
        request, "sign_in.html", {"refused": refused}, status, _HEADERS
    )
