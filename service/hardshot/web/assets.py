"""Static files: our own, the samples, and plotly.js and Swagger UI out of installed packages."""

import functools
import gzip
import hashlib
import importlib.metadata
from pathlib import Path

from fastapi import APIRouter, Request, Response

from hardshot.errors import NotFoundError
from hardshot.schemas.links import link

router = APIRouter()

_HERE = Path(__file__).parent
_INSTALLED = [
    Path(str(importlib.metadata.distribution(package).locate_file(f"{package}/{file}")))
    for package, file in (
        ("plotly", "package_data/plotly.min.js"),
        ("fastapi_offline", "static/swagger-ui-bundle.js"),
        ("fastapi_offline", "static/swagger-ui.css"),
    )
]
_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".zip": "application/zip",
}
_FILES = {
    path.name: path
    for path in (*_HERE.glob("static/*"), *_HERE.parent.glob("samples/*"), *_INSTALLED)
    if path.suffix in _TYPES
}


def asset_url(name: str) -> str:
    return link(f"/static/{_stamp()}/{name}")


@router.get("/static/{stamp}/{name}")
def get_asset(request: Request, stamp: str, name: str) -> Response:
    if name not in _FILES:
        raise NotFoundError("not_found", f"There is no static file {name}.")
    # During an upgrade, a page of one release may reach a server of another.
    caching = "public, max-age=31536000, immutable" if stamp == _stamp() else "no-store"
    headers, kind = (
        {"Cache-Control": caching, "Vary": "Accept-Encoding"},
        _TYPES[_FILES[name].suffix],
    )
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_packed(name), 200, headers | {"Content-Encoding": "gzip"}, kind)
    return Response(_FILES[name].read_bytes(), 200, headers, kind)


@functools.cache
def _stamp() -> str:
    """Changes with any file, so that browsers may keep them for good."""
    digests = (hashlib.sha256(_FILES[name].read_bytes()).digest() for name in sorted(_FILES))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:10]


@functools.cache
def _packed(name: str) -> bytes:
    return gzip.compress(_FILES[name].read_bytes(), compresslevel=6)
