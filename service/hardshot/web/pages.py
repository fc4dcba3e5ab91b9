"""From a template to a response."""

import functools
import zoneinfo
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import UTC, tzinfo
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from hardshot.db.paging import Paging
from hardshot.schemas import Page, Problem
from hardshot.schemas.comparison import Offer
from hardshot.schemas.effort import describe_effort
from hardshot.schemas.links import ROOT_PATH, link
from hardshot.schemas.parameters import unknown_parameters
from hardshot.web import words
from hardshot.web.assets import asset_url
from hardshot_models.spec.comparison import HEADS
from hardshot_models.spec.inspection import is_right

Item = TypeVar("Item")

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_ZONE_COOKIE = "hardshot_zone"
_ZONE = ContextVar[tzinfo]("zone")
"""The viewer's, while a page is rendered. Macros do not see a page's values."""
_known_zones = functools.cache(zoneinfo.available_timezones)

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"asset": asset_url, "root": ROOT_PATH.get, "words": words, "zip": zip}
_templates.globals |= {"Offer": Offer, "heads": HEADS, "describe_effort": describe_effort}
_templates.globals |= {"is_right": is_right}
_templates.filters |= words.FILTERS | {"local": lambda moment: moment.astimezone(_ZONE.get())}


def viewer_zone(request: Request) -> tzinfo:
    """The viewer's time zone, from the cookie that a script sets, or else UTC."""
    name = request.cookies.get(_ZONE_COOKIE)
    return zoneinfo.ZoneInfo(name) if name and name in _known_zones() else UTC


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    def here_with(**changes: object) -> str:
        """This page's address with some of its query changed, or removed by None."""
        query = {name: v for name, v in {**request.query_params, **changes}.items() if v}
        return f"{link(request.url.path)}?{urlencode(query)}".removesuffix("?")

    current_user = getattr(request.state, "current_user", None)
    page = _templates.get_template(template)
    _ZONE.set(zone := viewer_zone(request))
    content = page.render(
        values,
        current_user=current_user,
        path=request.url.path,
        here_with=here_with,
        zone=zone,
        ignored=unknown_parameters(request.scope) if current_user else [],
    )
    return HTMLResponse(content, status, HEADERS)


def problem_page(request: Request, problem: Problem) -> Response:
    if problem.status == HTTPStatus.UNAUTHORIZED:
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        query = "" if wanted == "/" else f"?{urlencode({'next': wanted})}"
        return RedirectResponse(f"/sign-in{query}", HTTPStatus.SEE_OTHER)
    return render(request, "problem.html", problem.status, problem=problem)


def every(list_page: Callable[[Paging], Page[Item]]) -> Iterator[Item]:
    """All the items of a list that is short enough for one page of the dashboard."""
    cursor = None
    while True:
        page = list_page(Paging(1000, cursor))
        yield from page.items
        if not (cursor := page.next):
            return
