"""Emptying the outbox of webhooks. Any number of processes may do so at once."""

import logging
import threading

import anyio
from anyio.to_thread import run_sync

from hardshot.jobs import outbox, receivers
from hardshot.jobs.sweeper import surviving
from hardshot.storage.backend import Backend

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1.0
_MOST_AT_ONCE = 100


def send_until(backend: Backend, stop: threading.Event) -> None:
    """An attempt that `stop` cuts short is made again once its lease has ended."""
    anyio.run(_Sender(backend).run, stop)


class _Sender:
    def __init__(self, backend: Backend) -> None:
        self._db, self._settings, self._busy = backend.db, backend.settings, 0

    async def run(self, stop: threading.Event) -> None:
        async with anyio.create_task_group() as tasks:
            while not await run_sync(stop.wait, _SECONDS_BETWEEN_LOOKS):
                with surviving("Looking for webhooks to send"):
                    while self._busy < _MOST_AT_ONCE and (message := await self._claim()):
                        self._busy += 1
                        tasks.start_soon(self._work, message)
                        if stop.is_set():
                            break
            tasks.cancel_scope.cancel()

    async def _claim(self) -> outbox.Message | None:
        lease = self._settings.webhook_timeout_seconds + self._settings.lease_seconds
        return await run_sync(outbox.claim_next, self._db, lease)

    async def _work(self, message: outbox.Message | None) -> None:
        """Send this one, and go on for as long as more are due."""
        with surviving("Sending a webhook"):
            while message:
                await run_sync(outbox.record, self._db, message, await self._attempt(message))
                message = await self._claim()
        self._busy -= 1

    async def _attempt(self, message: outbox.Message) -> outbox.Outcome:
        try:
            return await receivers.send(message, self._settings)
        except Exception:  # It must count as an attempt, or it would block its webhook for good.
            log.exception("Delivery %s failed", message.id)
            return outbox.Outcome(error="The service failed. Its log has the details.")
