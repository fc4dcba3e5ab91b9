"""Responses that are files."""

import functools
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import StreamingResponse

JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}
ZIP: dict[int | str, dict[str, Any]] = {200: {"content": {"application/zip": {}}}}
_BYTES_A_READ = 2**20


def private_jpeg(content: bytes) -> Response:
    headers = {"Cache-Control": "private, max-age=3600"}
    return Response(content, headers=headers, media_type="image/jpeg")


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}


def zip_download(file: IO[bytes], name: str) -> Response:
    """Closes the file when it has been sent."""

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(functools.partial(file.read, _BYTES_A_READ), b"")

    return StreamingResponse(chunks(), headers=attachment(name), media_type="application/zip")
