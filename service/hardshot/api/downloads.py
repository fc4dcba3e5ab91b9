"""Responses that are files."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO, Annotated, Any
from urllib.parse import quote

from fastapi import Query, Response
from fastapi.responses import StreamingResponse

JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}
ZIP: dict[int | str, dict[str, Any]] = {200: {"content": {"application/zip": {}}}}
CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}
ForExcel = Annotated[
    bool, Query(description="Start with a byte-order mark, without which Excel misreads UTF-8.")
]
_BYTES_A_READ = 2**20
_BYTE_ORDER_MARK = "\ufeff"
_BYTES_OF_A_NAME = 200  # File systems allow 255.


def private_jpeg(content: bytes) -> Response:
    headers = {"Cache-Control": "private, max-age=3600"}
    return Response(content, headers=headers, media_type="image/jpeg")


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}


def excel_download(parts: Iterable[str], name: str, ending: str) -> Response:
    """A CSV file that is called `name`, as far as a file can be, and then `ending`."""
    stem = re.sub(r'[<>:"/\\|?*]', "_", name).encode()[:_BYTES_OF_A_NAME].decode(errors="ignore")
    headers = attachment(f"{stem.strip('. ') or '_'}{ending}.csv")
    content = itertools.chain([_BYTE_ORDER_MARK], parts)
    return StreamingResponse(content, headers=headers, media_type="text/csv")


def zip_download(file: IO[bytes], name: str) -> Response:
    """Closes the file when it has been sent."""

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(functools.partial(file.read, _BYTES_A_READ), b"")

    return StreamingResponse(chunks(), headers=attachment(name), media_type="application/zip")
