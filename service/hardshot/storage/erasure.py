"""Removing a deleted sample's file name from all that a classifier has recorded about it."""

import re
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Text, cast, or_, select, update
from sqlalchemy.orm import Session

from hardshot.db.classifiers import (
    ClassifierJobRow,
    ClassifierRow,
    EditRow,
    LabelRow,
    SampleRow,
    VersionRow,
)
from hardshot.db.tables import UNFINISHED, JobRow
from hardshot.db.webhooks import DeliveryRow
from hardshot.errors import listing

_DELETED = "a deleted image"


def erase_name(session: Session, classifier: ClassifierRow, sample: SampleRow) -> None:
    """Call with the classifier locked, before the sample is removed."""
    _erase_from_edits(session, sample)
    versions = select(VersionRow).filter_by(classifier_id=classifier.id)
    naming = (cast(x, Text).contains(sample.id) for x in (VersionRow.result, VersionRow.confirmed))
    for row in session.scalars(versions.where(or_(*naming))):
        row.result = row.result and _without_samples(row.result, {sample.id: sample.file})
        row.confirmed = [each for each in row.confirmed if each != sample.id]
    classifier.warnings = [_without_file(each, sample.file) for each in classifier.warnings]
    _erase_from_jobs(session, classifier, sample.file)


def without_deleted(
    session: Session, result: dict[str, Any], files: Mapping[str, str]
) -> dict[str, Any]:
    """A new result less the samples that were deleted while it was computed. `files` are the names
    of its samples, by id. Call with the classifier locked."""
    there = set(session.scalars(select(SampleRow.id).where(SampleRow.id.in_(list(files)))))
    return _without_samples(result, {id_: files[id_] for id_ in files.keys() - there})


def _without_samples(result: dict[str, Any], files: Mapping[str, str]) -> dict[str, Any]:
    """A version's result less these samples, whose names are given by id. A finding that names
    one is dropped, and one that only shows it as an example keeps its other examples."""
    findings = []
    for finding in result["findings"]:
        if any(files[id_] in finding["message"] for id_ in finding["files"] if id_ in files):
            continue
        findings.append(finding | {"files": [id_ for id_ in finding["files"] if id_ not in files]})
    return result | {"findings": findings}


def _erase_from_edits(session: Session, sample: SampleRow) -> None:
    """Remove a sample's file name from the descriptions of edits that labelled it alone."""
    theirs = select(EditRow).filter_by(kind="label").join(LabelRow).filter_by(sample_id=sample.id)
    labelled, withdrawn = f"Labelled {sample.file} as ", f" from {sample.file}"
    for edit in session.scalars(theirs).all():
        if edit.description.startswith(labelled):
            edit.description = f"Labelled {_DELETED} as {edit.description.removeprefix(labelled)}"
        elif edit.description.endswith(withdrawn):
            edit.description = f"{edit.description.removesuffix(withdrawn)} from {_DELETED}"


def _erase_from_jobs(session: Session, classifier: ClassifierRow, file: str) -> None:
    rows = session.scalars(select(ClassifierJobRow).filter_by(classifier_id=classifier.id)).all()
    for row in rows:
        row.warnings = [_without_file(each, file) for each in row.warnings]
    failed = [job for job in (classifier.job, *(row.job for row in rows)) if job.error]
    for job in failed:
        job.error = job.error and _without_file(job.error, file)
    about_failed = DeliveryRow.data["id"].as_string().in_([job.id for job in failed])
    events = select(DeliveryRow).filter_by(event="batch.finished").where(about_failed)
    for event in session.scalars(events).all() if failed else ():
        event.data = event.data | {"error": _without_file(event.data["error"], file)}
    # A batch's list of files is read only while it runs.
    ended = select(JobRow.id).filter_by(kind="batch").where(JobRow.status.not_in(UNFINISHED))
    batches = update(ClassifierJobRow).filter_by(classifier_id=classifier.id)
    session.execute(batches.where(ClassifierJobRow.id.in_(ended)).values(payload={"images": []}))


def _without_file(report: dict[str, Any], file: str) -> dict[str, Any]:
    """A warning or a problem."""
    if file not in report["files"]:
        return report
    name = re.compile(rf"(?<!\S){re.escape(listing([file]))}(?=[,.;:]?(\s|$))")
    erased = report | {"files": [each for each in report["files"] if each != file]}
    for text in report.keys() & {"message", "detail"}:
        erased[text] = name.sub(_DELETED, report[text])
    if "reasons" in report:
        erased["reasons"] = {each: why for each, why in report["reasons"].items() if each != file}
    return erased
