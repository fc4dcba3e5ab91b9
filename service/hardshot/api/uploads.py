"""/v1/episodes: uploading one, and revising one."""

import functools
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from hardshot.actions.auth import Caller
from hardshot.actions.episodes import uploads
from hardshot.api.bodies import is_json, read_json, read_upload, upload_body
from hardshot.api.dependencies import (
    Id,
    Text,
    TheBackend,
    TheCaller,
    WaitSeconds,
    turn_of,
)
from hardshot.api.episodes import answer_when_ended
from hardshot.errors import NotFoundError
from hardshot.intake.files import Inheritance
from hardshot.schemas import Episode, Revision
from hardshot.storage.backend import Backend

router = APIRouter(prefix="/v1/episodes", tags=["episodes"])


def _upload_request(
    caller: TheCaller,
    model: Text = None,
    benchmark: Text = None,
    name: Text = None,
    allow_training: Annotated[
        bool | None,
        Query(
            description="Whether admins may train on its labelled images. The default is the "
            "account's, or for a revision its parent's."
        ),
    ] = None,
    keep: Annotated[
        bool | None,
        Query(
            description="Whether it stays when old episodes are removed. By default a revision is "
            "as its parent, and a named episode stays until a newer one of that name succeeds."
        ),
    ] = None,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> uploads.UploadRequest:
    return uploads.UploadRequest(
        caller,
        model or None,
        benchmark or None,
        name or None,
        idempotency_key or None,
        allow_training,
        keep,
    )


UploadParameters = Annotated[uploads.UploadRequest, Depends(_upload_request)]


@router.post("", status_code=201, response_model=Episode, openapi_extra=upload_body())
async def upload_episode(
    request: Request, backend: TheBackend, parameters: UploadParameters, wait: WaitSeconds
) -> Response:
    """Upload a zip of `support/<class>/…` and `query/<class>/…` or unlabelled `query/…`; or a form
    with that zip as `archive`, or with images in `support[<class>]`, `query[<class>]` and `query`.
    """
    episode_id = await _accept_upload(request, backend, parameters)
    return await _created(request, backend, parameters.caller, episode_id, wait)


@router.post(
    "/{episode_id}/revisions",
    status_code=201,
    response_model=Episode,
    openapi_extra=upload_body(Revision),
)
async def revise_episode(
    request: Request,
    backend: TheBackend,
    parameters: UploadParameters,
    episode_id: Id,
    wait: WaitSeconds,
    queries: Literal["replace", "append"] = "replace",
    if_newest: Annotated[
        bool, Query(description="Refuse with 409 if there is a later revision of the same name.")
    ] = False,
) -> Response:
    """A new episode from this one's images, name, model version and benchmark. The body is JSON
    changes, such as a finding's `fix`; or an upload, whose support is added and whose queries, if
    it has any, replace the old ones.
    """
    parameters = replace(parameters, if_newest=if_newest)
    try:
        new = await _revise(request, backend, parameters, episode_id, append=queries == "append")
    except NotFoundError:
        made = await run_in_threadpool(uploads.made_from_deleted, backend, parameters, episode_id)
        if made is None:
            raise
        new = made
    return await _created(request, backend, parameters.caller, new, wait)


async def _revise(
    request: Request,
    backend: Backend,
    parameters: uploads.UploadRequest,
    parent_id: str,
    *,
    append: bool,
) -> str:
    read_parent = functools.partial(uploads.read_parent, backend, parameters.caller, parent_id)
    if not is_json(request):
        parent = await run_in_threadpool(read_parent)
        inheritance = Inheritance(parent.images, append_queries=append)
        return await _accept_upload(
            request, backend, replace(parameters, parent=parent), inheritance
        )
    changes, dispatcher = await read_json(request, Revision), request.app.state.dispatcher
    async with turn_of(request).heavy():
        parameters = replace(parameters, parent=await run_in_threadpool(read_parent))
        return await run_in_threadpool(
            uploads.change_episode, backend, dispatcher, parameters, changes
        )


async def _accept_upload(
    request: Request,
    backend: Backend,
    parameters: uploads.UploadRequest,
    parent: Inheritance | None = None,
) -> str:
    choice = await run_in_threadpool(uploads.admit, backend, parameters)
    async with read_upload(request, backend.settings, parent) as manifest:
        return await run_in_threadpool(
            uploads.create_episode,
            backend,
            request.app.state.dispatcher,
            parameters,
            choice,
            manifest,
        )


async def _created(
    request: Request, backend: Backend, caller: Caller, episode_id: str, wait: float
) -> Response:
    response = await answer_when_ended(request, backend, caller, episode_id, wait, predictions=True)
    response.status_code, response.headers["Location"] = 201, f"{router.prefix}/{episode_id}"
    return response
