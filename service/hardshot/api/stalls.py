"""Giving up on a request's body that has stopped arriving."""

import asyncio
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hardshot.errors import TimedOutError
from hardshot.settings import Settings

_LEAST_BYTES_A_SECOND = 1000


class StallMiddleware:
    """Waiting spends a body's allowance of time, and its bytes earn that back. So a trickle runs
    out as silence does."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._seconds = app, settings.upload_timeout_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowance, is_arriving = self._seconds, scope["type"] == "http"

        async def receive_in_time() -> Message:
            nonlocal allowance, is_arriving
            if not is_arriving:
                return await receive()
            started = time.monotonic()
            try:
                async with asyncio.timeout(allowance):
                    message = await receive()
            except TimeoutError:
                raise TimedOutError(
                    "upload_stalled",
                    f"The upload stood still for {self._seconds:g} seconds "
                    "(HARDSHOT_UPLOAD_TIMEOUT_SECONDS). Check the connection, and send it again.",
                ) from None
            earned = len(message.get("body", b"")) / _LEAST_BYTES_A_SECOND
            allowance = min(self._seconds, allowance - (time.monotonic() - started) + earned)
            is_arriving = message.get("more_body", False)
            return message

        await self._app(scope, receive_in_time, send)
