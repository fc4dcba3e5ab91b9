"""Samples, their labels, the review queue and versions."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from hardshot.actions.classifiers import labelling, records, review, samples
from hardshot.actions.classifiers.access import Access
from hardshot.api.bodies import json_body, read_json
from hardshot.api.classifiers.dependencies import ONE, TheAccess, wait_until
from hardshot.api.dependencies import Id, Text, ThePaging, WaitSeconds
from hardshot.api.downloads import CSV, JPEG, ForExcel, attachment, excel_download, private_jpeg
from hardshot.schemas import PRINTABLE, Page
from hardshot.schemas.classifiers import (
    ClassChanges,
    Classifier,
    Labelled,
    LabelRequest,
    LabelsRequest,
    Review,
    Sample,
    Version,
)

router = APIRouter(prefix=ONE)

_SECONDS_FOR_A_RANKING = 2
_Class = Annotated[str | None, Query(max_length=1024, pattern=rf"^$|{PRINTABLE}")]


async def _sample_filter(
    label: _Class = None,
    true_label: _Class = None,
    labelled: bool | None = None,
    accepted: bool | None = None,
    unknown: bool | None = None,
    random: bool | None = None,
    test: bool | None = None,
    batch: Text = None,
    window: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
) -> samples.SampleFilter:
    return samples.SampleFilter(
        label or None,
        true_label or None,
        accepted,
        unknown,
        random,
        batch or None,
        window,
        labelled,
        test,
    )


TheFilter = Annotated[samples.SampleFilter, Depends(_sample_filter)]


@router.get("/samples")
def list_samples(access: TheAccess, wanted: TheFilter, paging: ThePaging) -> Page[Sample]:
    """Newest first, but a batch's in the order of their names."""
    return samples.list_samples(access, wanted, paging)


@router.get("/samples.csv", response_class=Response, responses=CSV)
def get_samples_csv(access: TheAccess, wanted: TheFilter, excel: ForExcel = False) -> Response:
    rows = samples.samples_csv(access, wanted)
    if excel:
        return excel_download(rows, records.get_classifier(access).name, " samples")
    return StreamingResponse(rows, headers=attachment("samples.csv"), media_type="text/csv")


@router.get("/samples/{sample_id}")
def get_sample(access: TheAccess, sample_id: Id) -> Sample:
    return samples.get_sample(access, sample_id)


@router.delete("/samples/{sample_id}", status_code=204)
def delete_sample(access: TheAccess, sample_id: Id) -> None:
    """Delete a sample for good. Restoring an earlier version does not bring it back."""
    labelling.delete_sample(access, sample_id)


@router.get("/samples/{sample_id}/thumbnail", response_class=Response, responses=JPEG)
def get_sample_thumbnail(access: TheAccess, sample_id: Id) -> Response:
    return private_jpeg(samples.get_thumbnail(access, sample_id))


@router.get("/samples/{sample_id}/picture", response_class=Response, responses=JPEG)
def get_sample_picture(access: TheAccess, sample_id: Id) -> Response:
    """The image, larger than its thumbnail and in its own proportions."""
    return private_jpeg(samples.get_picture(access, sample_id))


@router.get("/samples/{sample_id}/defect", response_class=Response, responses=JPEG)
def get_sample_defect(access: TheAccess, sample_id: Id) -> Response:
    """A flagged image, the map of its defect and the nearest good part, side by side."""
    return private_jpeg(samples.get_defect(access, sample_id))


@router.put("/samples/{sample_id}/label", openapi_extra=json_body(LabelRequest))
async def label_sample(
    request: Request, access: TheAccess, sample_id: Id, wait: WaitSeconds
) -> Labelled:
    """Confirm or correct. `Prefer: wait` waits until the classifier has learned it."""
    given = await read_json(request, LabelRequest)
    changed = await run_in_threadpool(
        labelling.set_labels,
        access,
        {sample_id: given.label},
        given.expected,
        new_class=given.new_class,
    )
    (sample,) = changed.samples
    return Labelled(
        **sample.model_dump(),
        new_class=bool(changed.new_classes),
        learned_in=None if sample.test else await _learned(request, access, changed, wait),
    )


@router.patch("/labels", openapi_extra=json_body(LabelsRequest))
async def label_samples(request: Request, access: TheAccess, wait: WaitSeconds) -> Classifier:
    """Several at once, such as the cluster of a `new_class` alert. All are stored, or none."""
    given = await read_json(request, LabelsRequest)
    changed = await run_in_threadpool(labelling.set_labels, access, given.labels, given.expected)
    return await _after(request, access, changed, wait)


@router.patch("/classes", openapi_extra=json_body(ClassChanges))
async def change_classes(request: Request, access: TheAccess, wait: WaitSeconds) -> Classifier:
    """Rename, merge or remove classes. To add one, give a sample its label."""
    changes = await read_json(request, ClassChanges)
    changed = await run_in_threadpool(labelling.change_classes, access, changes)
    return await _after(request, access, changed, wait)


@router.get("/review")
async def get_review(
    request: Request,
    access: TheAccess,
    wait: WaitSeconds,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    reviewer: Text = None,
) -> Review:
    """The images to label next, which are kept from other reviewers for five minutes. People who
    share a user each give a `reviewer` of their own. It waits briefly for a fresh order.
    """
    await run_in_threadpool(review.ask_for_ranking, access)
    await wait_until(request, access, wait or _SECONDS_FOR_A_RANKING, review.is_ranked)
    return await run_in_threadpool(review.next_to_review, access, limit, reviewer)


@router.get("/versions")
def list_versions(access: TheAccess, paging: ThePaging) -> Page[Version]:
    """Newest first, each with what changed and who changed it."""
    return labelling.list_versions(access, paging)


@router.post("/versions/{number}/restore")
async def restore_version(
    request: Request,
    access: TheAccess,
    number: Annotated[int, Path(ge=1, lt=2**31)],
    wait: WaitSeconds,
) -> Classifier:
    """Make a new version with that one's labels and model. Restoring can itself be undone."""
    changed = await run_in_threadpool(labelling.restore, access, number)
    return await _after(request, access, changed, wait)


async def _learned(
    request: Request, access: Access, changed: labelling.Changed, seconds: float
) -> int | None:
    await wait_until(request, access, seconds, lambda a: not labelling.learned_in(a, changed)[1])
    return (await run_in_threadpool(labelling.learned_in, access, changed))[0]


async def _after(
    request: Request, access: Access, changed: labelling.Changed, seconds: float
) -> Classifier:
    await _learned(request, access, changed, seconds)
    return await run_in_threadpool(records.get_classifier, access)
