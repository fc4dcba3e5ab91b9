"""Holding a request until its job has ended."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from hardshot.api.dependencies import turn_of

State = TypeVar("State")

_SECONDS_BETWEEN_READS = 1


async def wait_for_job(
    request: Request,
    job_id: str,
    seconds: float,
    read: Callable[[], State],
    has_ended: Callable[[State], bool],
) -> State:
    """A waiting request holds no thread. The worker wakes it; it also reads the row now and then,
    since a wake-up can be lost, and none comes for a job that is deleted or that times out."""
    deadline = time.monotonic() + seconds
    with request.app.state.dispatcher.waiters.watching(job_id) as woken:
        while True:
            woken.clear()
            state = await run_in_threadpool(read)
            if has_ended(state) or (left := deadline - time.monotonic()) <= 0:
                return state
            async with turn_of(request).waiting():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), min(left, _SECONDS_BETWEEN_READS))
