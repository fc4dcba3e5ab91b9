"""Request bodies. Routes read them through here, after the key has been checked.

Given a body parameter, FastAPI would read the whole body first, however large and from whomever.
"""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from hardshot.api.dependencies import turn_of
from hardshot.errors import TooLargeError
from hardshot.intake import single
from hardshot.intake.body import check_content_type, media_type, read_body, read_dataset_body
from hardshot.intake.dataset import ClassImages
from hardshot.intake.manifest import Manifest
from hardshot.intake.repeats import Inheritance
from hardshot.intake.spool import Spool, check_dataset_size, check_episode_size
from hardshot.process import space
from hardshot.schemas.admin import SplitBy
from hardshot.schemas.classifiers import ImageRequest
from hardshot.schemas.parameters import unknown_parameters
from hardshot.schemas.uploads import UploadOptions
from hardshot.settings import Settings
from hardshot.storage.scratch import scratch_folder

Body = TypeVar("Body", bound=BaseModel)

_JSON = "application/json"
_BYTES_A_WRITE = 2**18  # Each write is a trip to a thread, which costs more than a small one.
_HEAVY_BYTES = 8 * 10**6
_MAX_JSON_BYTES = 10**7
_MAX_JSON_VALUES = 50_000
_FILE = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "properties": {"archive": _FILE},
    "additionalProperties": {"type": "array", "items": _FILE},
}


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI entry of a route that calls `read_json`."""
    return _documented({_JSON: _schema(model)})


def upload_body(or_json: type[BaseModel] | None = None) -> dict[str, Any]:
    """The OpenAPI entry of a route that calls `read_upload`, or else `read_json`."""
    json = {_JSON: or_json.model_json_schema()} if or_json else {}
    return _documented(
        json | {"multipart/form-data": _FORM, "application/zip": _FILE, "application/x-tar": _FILE}
    )


def dataset_body(or_json: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI entry of a route that calls `read_dataset`, or else `read_json`."""
    return _documented(
        {"application/zip": _FILE, "application/x-tar": _FILE, _JSON: _schema(or_json)}
    )


def image_body() -> dict[str, Any]:
    """The OpenAPI entry of a route that calls `read_image`."""
    form = {"type": "object", "properties": {"image": _FILE}}
    return _documented(
        {_JSON: ImageRequest.model_json_schema(), "multipart/form-data": form, "image/*": _FILE}
    )


def is_json(request: Request) -> bool:
    return media_type(request.headers.get("content-type", "")) == _JSON


async def read_json(request: Request, model: type[Body]) -> Body:
    async with _whole(request, _check_json_size) as content:
        return _parsed(content, model)


async def read_image(request: Request, settings: Settings, file: str | None) -> single.SingleImage:
    def read(content: bytes) -> single.SingleImage:
        if not (is_json(request) or content.startswith(b"{")):  # curl -d calls JSON a form.
            return single.from_body(
                content, request.headers.get("content-type", ""), file, settings
            )
        given = _parsed(content, ImageRequest)
        return single.from_body(single.decode_base64(given.image), "", given.file or file, settings)

    async with _whole(request, lambda size: single.check_body_size(size, settings)) as content:
        return await run_in_threadpool(read, content)


def _check_json_size(size: int) -> None:
    if size > _MAX_JSON_BYTES:
        raise TooLargeError("body_too_large", "A JSON body may be 10 MB at most.")


def _parsed(content: bytes, model: type[Body]) -> Body:
    # Before it is parsed, which takes far more memory than the text.
    if sum(map(content.count, (b",", b"[", b"{"))) > _MAX_JSON_VALUES:
        detail = f"A JSON body may hold {_MAX_JSON_VALUES:,} values at most."
        raise TooLargeError("body_too_large", detail)
    try:
        return model.model_validate_json(content or b"{}")
    except ValidationError as error:
        found = error.errors(include_url=False, include_context=False, include_input=False)
        faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in found]
        raise RequestValidationError(faults) from None


@contextlib.asynccontextmanager
async def read_upload(
    request: Request,
    settings: Settings,
    options: UploadOptions,
    read_parent: Callable[[], Inheritance] | None = None,
    normal: str | None = None,
    *,
    for_episode: bool = False,
) -> AsyncIterator[Manifest]:
    """Stream an episode to disk and read it. Its files are there until the block ends."""
    content_type = request.headers.get("content-type", "")
    check_content_type(content_type, revision=read_parent is not None)
    is_heavy = read_parent is not None or options.skip_unreadable  # Which decodes every image.
    async with (
        _spooled(request, settings, options, for_episode=for_episode) as (body, spool),
        turn_of(request).heavy() if is_heavy else contextlib.nullcontext(),
    ):
        parent = await run_in_threadpool(read_parent) if read_parent else None
        manifest = await run_in_threadpool(read_body, body, content_type, spool, parent, normal)
        yield replace(manifest, warnings=unknown_parameters(request.scope) + manifest.warnings)


@contextlib.asynccontextmanager
async def read_dataset(
    request: Request, settings: Settings, by: SplitBy | None, options: UploadOptions
) -> AsyncIterator[ClassImages]:
    """Stream a data set to disk and read it. Its files are there until the block ends."""
    content_type = request.headers.get("content-type", "")
    check_content_type(content_type)
    async with _spooled(request, settings, options, is_dataset=True) as (body, spool):
        yield await run_in_threadpool(read_dataset_body, body, content_type, spool, by)


@contextlib.asynccontextmanager
async def _spooled(
    request: Request,
    settings: Settings,
    options: UploadOptions,
    *,
    is_dataset: bool = False,
    for_episode: bool = False,
) -> AsyncIterator[tuple[Path, Spool]]:
    check_size = check_dataset_size if is_dataset else check_episode_size
    check_size(_announced(request), settings)
    await run_in_threadpool(request.app.state.backend.check_room, _announced(request))
    scratch = contextlib.ExitStack()
    try:
        folder = scratch.enter_context(scratch_folder())
        spool = Spool(folder, settings, options, is_dataset=is_dataset, for_episode=for_episode)
        with (body := spool.new_path()).open("wb") as file:
            async with _written(request, file, lambda size: check_size(size, settings)):
                file.close()
                yield body, spool
    finally:
        await run_in_threadpool(scratch.close)


@contextlib.asynccontextmanager
async def _written(
    request: Request, file: IO[bytes], check_size: Callable[[int], None]
) -> AsyncIterator[None]:
    """Stream the body to `file`. If it is large, the block then waits its turn as heavy work."""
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
async def _whole(request: Request, check_size: Callable[[int], None]) -> AsyncIterator[bytes]:
    with tempfile.SpooledTemporaryFile(_BYTES_A_WRITE) as file:
        async with _written(request, file, check_size):
            file.seek(0)
            yield file.read()


def _announced(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def _write(file: IO[bytes], content: bytearray) -> None:
    space.check_temporary(len(content))
    file.write(content)


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    """A model's JSON schema with nested models inlined, since the document does not list those."""
    schema = model.model_json_schema()
    inner = schema.pop("$defs", {})
    for field in schema["properties"].values():
        if reference := field.pop("$ref", None):
            field.update(inner[reference.rpartition("/")[2]] | field)
    return schema


def _documented(schemas: dict[str, Any]) -> dict[str, Any]:
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}
