"""Serving under the sub-path of a proxy. Routes see their own paths, with or without one."""

from starlette.datastructures import URL, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hardshot.schemas.links import ROOT_PATH, link


class SubPathMiddleware:
    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app, self._root = app, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_root(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if location := headers.get("location"):
                    url = URL(location)
                    headers["location"] = str(URL(link(url.path)).replace(query=url.query))
            await send(message)

        if f"{scope.get('path')}/".startswith(f"{self._root}/"):
            scope = {**scope, "path": scope["path"].removeprefix(self._root) or "/"}
        token = ROOT_PATH.set(self._root)
        try:
            await self._app(scope, receive, send_with_root)
        finally:
            ROOT_PATH.reset(token)
