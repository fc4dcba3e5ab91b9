"""/v1/episodes: uploading one, and revising one."""

import functools
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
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
from hardshot.api.upload_options import DRY_RUN, DryRun, TheEffort, TheOptions, TheSetup, shown
from hardshot.errors import NotFoundError
from hardshot.intake.manifest import Manifest
from hardshot.intake.repeats import Inheritance, former_names
from hardshot.schemas import Episode, Revision
from hardshot.schemas.uploads import Reading, UploadOptions
from hardshot.storage.backend import Backend

router = APIRouter(prefix="/v1/episodes", tags=["episodes"])


def _upload_request(
    caller: TheCaller,
    setup: TheSetup,
    model: Text = None,
    benchmark: Text = None,
    effort: TheEffort = None,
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
            description="Whether it stays when old episodes are removed. The default is false, "
            "or for a revision its parent's."
        ),
    ] = None,
    dry_run: DryRun = False,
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
        dry_run=dry_run,
        effort=effort,
        setup=setup,
    )


UploadParameters = Annotated[uploads.UploadRequest, Depends(_upload_request)]


@router.post(
    "", status_code=201, response_model=Episode, responses=DRY_RUN, openapi_extra=upload_body()
)
async def upload_episode(
    request: Request,
    backend: TheBackend,
    parameters: UploadParameters,
    options: TheOptions,
    wait: WaitSeconds,
) -> Response:
    """Upload a zip of `support/<class>/…` and `query/<class>/…` or unlabelled `query/…`; or a form
    with that zip as `archive`, or with images in `support[<class>]`, `query[<class>]` and `query`.
    """
    choice = await run_in_threadpool(uploads.admit, backend, parameters)
    async with _read(request, backend, parameters, options) as manifest:
        made = await run_in_threadpool(
            uploads.create_episode,
            backend,
            request.app.state.dispatcher,
            parameters,
            choice,
            manifest,
        )
    return await _answer(request, backend, parameters.caller, made, wait)


@router.post(
    "/{episode_id}/revisions",
    status_code=201,
    response_model=Episode,
    responses=DRY_RUN,
    openapi_extra=upload_body(Revision),
)
async def revise_episode(
    request: Request,
    backend: TheBackend,
    parameters: UploadParameters,
    options: TheOptions,
    episode_id: Id,
    wait: WaitSeconds,
    queries: Literal["replace", "append"] = "replace",
    if_newest: Annotated[
        bool, Query(description="Refuse with 409 if there is a later revision.")
    ] = False,
) -> Response:
    """A new episode from this one's images, name, model version and settings. The body is
    JSON changes, such as a finding's `fix`; or an upload, whose support is added and whose queries,
    if it has any, replace the old ones. Under another name, it is an episode of its own. An admin's
    revision of another user's episode does not take its name.
    """
    parameters = replace(parameters, if_newest=if_newest)
    append = queries == "append"
    try:
        new = await _revise(request, backend, parameters, options, episode_id, append=append)
    except NotFoundError:
        made = await run_in_threadpool(uploads.made_from_deleted, backend, parameters, episode_id)
        if made is None or parameters.dry_run:
            raise
        new = made
    return await _answer(request, backend, parameters.caller, new, wait)


async def _revise(
    request: Request,
    backend: Backend,
    parameters: uploads.UploadRequest,
    options: UploadOptions,
    parent_id: str,
    *,
    append: bool,
) -> str | Reading:
    """The parent's images may be thousands, so they are read once the body is in."""
    read_parent = functools.partial(uploads.read_parent, backend, parameters.caller, parent_id)
    create = functools.partial(uploads.create_episode, backend, request.app.state.dispatcher)
    if is_json(request):
        changes = await read_json(request, Revision)
        async with turn_of(request).heavy():
            parameters = replace(parameters, parent=await run_in_threadpool(read_parent))
            parameters, manifest = await run_in_threadpool(
                uploads.changed,
                backend,
                parameters,
                changes,
                skip_unreadable=options.skip_unreadable,
            )
            choice = await run_in_threadpool(uploads.admit, backend, parameters)
            return await run_in_threadpool(create, parameters, choice, manifest)

    def inherit() -> Inheritance:
        nonlocal parameters
        parameters = replace(parameters, parent=(parent := read_parent()))
        return Inheritance(
            parent.inherited(skip_unreadable=options.skip_unreadable),
            append,
            parent.sample_range,
            removed=parent.removed,
            former_names=former_names(parent.images, parent.removed),
        )

    parameters = replace(parameters, parent=await run_in_threadpool(read_parent, images=False))
    choice = await run_in_threadpool(uploads.admit, backend, parameters)
    async with _read(request, backend, parameters, options, inherit) as manifest:
        return await run_in_threadpool(create, parameters, choice, manifest)


def _read(
    request: Request,
    backend: Backend,
    parameters: uploads.UploadRequest,
    options: UploadOptions,
    inherit: Callable[[], Inheritance] | None = None,
) -> AbstractAsyncContextManager[Manifest]:
    settings, is_real = backend.settings, not parameters.dry_run
    return read_upload(request, settings, options, inherit, parameters.normal, for_episode=is_real)


async def _answer(
    request: Request, backend: Backend, caller: Caller, made: str | Reading, wait: float
) -> Response:
    if isinstance(made, Reading):
        return shown(made)
    response = await answer_when_ended(request, backend, caller, made, wait, predictions=True)
    response.status_code, response.headers["Location"] = 201, f"{router.prefix}/{made}"
    return response
