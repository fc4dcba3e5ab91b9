"""Taking in a request's body. It waits on disk until it is its user's turn."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable
from typing import IO

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from hardshot.api.dependencies import turn_of
from hardshot.process import space

_BYTES_A_WRITE = 2**18  # Each write is a trip to a thread, which costs more than a small one.
_HEAVY_BYTES = 8 * 10**6


@contextlib.asynccontextmanager
async def received(
    request: Request, file: IO[bytes], check_size: Callable[[int], None]
) -> AsyncIterator[None]:
    """Write an upload to `file`, unless the store has no room for it."""
    check_size(announced := _announced(request))
    await run_in_threadpool(request.app.state.backend.check_room, announced)
    async with _written(request, file, check_size):
        yield


@contextlib.asynccontextmanager
async def _written(
    request: Request, file: IO[bytes], check_size: Callable[[int], None]
) -> AsyncIterator[None]:
    """The block is the work on the body, which is heavy if the body is."""
    turn, size, pending = turn_of(request), 0, bytearray()
    check_size(announced := _announced(request))
    if announced > _BYTES_A_WRITE:
        space.check_temporary(announced)
    async with turn.receiving():
        async for chunk in request.stream():
            check_size(size := size + len(chunk))
            pending += chunk
            if len(pending) > _BYTES_A_WRITE:
                await run_in_threadpool(_write, file, pending)
                pending.clear()
        file.write(pending)
        file.flush()
    async with turn.heavy() if size > _HEAVY_BYTES else contextlib.nullcontext():
        yield


@contextlib.asynccontextmanager
async def whole(request: Request, check_size: Callable[[int], None]) -> AsyncIterator[bytes]:
    with tempfile.SpooledTemporaryFile(_BYTES_A_WRITE) as file:
        async with _written(request, file, check_size):
            file.seek(0)
            yield file.read()


def _announced(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def _write(file: IO[bytes], content: bytearray) -> None:
    space.check_temporary(len(content))
    file.write(content)
