"""What a worker does for a classifier on request: batches, trials of other models, and exports."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import IO

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.actions.classifiers.access import Access, check_ready
from hardshot.actions.classifiers.testing import all_for_testing, with_uses
from hardshot.actions.episodes.uploads import stored_range
from hardshot.actions.models.registry import check_consent, choose_model
from hardshot.actions.uploads import accept, check_waiting, new_job
from hardshot.db.classifiers import ClassifierJobRow, ClassifierRow, VersionRow
from hardshot.db.tables import UNFINISHED, BlobOwnerRow, JobRow, ModelVersionRow, new_id
from hardshot.errors import NotFoundError, ServiceError, UnavailableError
from hardshot.intake import repeats
from hardshot.intake.manifest import Image, Manifest
from hardshot.intake.repeats import Inheritance
from hardshot.jobs.kinds import BATCH, EXPORT, TRIAL, BatchPayload, ExportPayload, TrialPayload
from hardshot.schemas import Notice, Problem, Progress
from hardshot.schemas.classifiers import Batch, Trial
from hardshot.schemas.uploads import Reading
from hardshot.storage import labels, removals, testing, uploaded_labels
from hardshot.storage.class_names import ClassNames
from hardshot.storage.measurement import acceptance_of, accuracy_of


def admit_batch(access: Access) -> tuple[Inheritance, str | None]:
    """Refuse what can be refused before the body is read. The intake then reads it as it reads an
    episode's revision, with a stand-in for each class. Also gives the normal class."""
    with access.reading("predict") as (session, row):
        check_ready(row)
        check_waiting(session, access.backend.settings, access.caller, BATCH)
        classes = labels.class_sizes(session, row.id)
        held = [
            Image(sample.file, "support", sample.true_label, sample.key, sample.size)
            for sample in labels.labelled(session, row.id)
        ]
        removed = removals.read(session, row.id)
        # Its classes may also have been renamed in the episode that it was made from.
        former = repeats.former_names(held, removed) | ClassNames(session, row.id).former()
    stand_ins = [Image(f"support/{name}/", "support", name, "", 0) for name in classes]
    inheritance = Inheritance(
        stand_ins,
        append_queries=True,
        sample_range=stored_range(row.sample_range),
        removed=removed,
        former_names=former,
    )
    return inheritance, row.normal


def start_batch(
    access: Access, admitted: Inheritance, manifest: Manifest, *, dry_run: bool, test: bool
) -> str | Reading:
    """Returns the batch's id, which for a retry is the first one's, or a dry run's result."""
    images = sorted((image for image in manifest.images if image.key), key=lambda i: i.file)
    if test:
        classes = [str(each.label) for each in admitted.images]
        images = all_for_testing(images, classes, manifest.normal)
    has_labels = any(image.label for image in images)
    listed = [asdict(image) | {"digests": sorted(repeats.digests([image]))} for image in images]
    payload = BatchPayload.model_validate({"images": listed})
    with access.reading("label" if has_labels else "predict") as (session, classifier):
        divided = testing.divide(session, access.backend.settings, classifier.id, images)
        known = {sample.key for sample in labels.labelled(session, classifier.id)}
        before = labels.class_sizes(session, classifier.id)
    given = Counter(i.label for i in divided.others if i.label and i.key not in known)
    labels.check_sizes(before + given, access.backend.settings, before, classifier.normal)

    def check(session: Session) -> str | None:
        return _same(session, access, classifier, BATCH, payload, UNFINISHED)

    def add(session: Session, job_id: str) -> None:
        row = access.lock(session, "predict")
        removals.discard(session, row.id, repeats.digests(images) & admitted.removed)
        if has_labels and manifest.sample_range and not row.sample_range:
            row.sample_range = list(manifest.sample_range)
        _add(session, access, row, (job_id, BATCH, len(manifest.sizes)), payload, manifest.warnings)

    made = accept(access.backend, manifest, classifier.user_id, check, add, dry_run=dry_run)
    if isinstance(made, Reading):
        return _preview(access, made, divided)
    access.wake()
    return made


def _preview(access: Access, reading: Reading, divided: testing.Divided[Image]) -> Reading:
    with access.reading("predict") as (session, row):
        merged = uploaded_labels.merge(session, row.id, access.caller.user_id, divided.others)
    learned = [*(image.label for image in merged.new), *merged.corrections.values()]
    tested = [*(image.label for image in divided.tests), *divided.relabelled.values()]
    return with_uses(reading, learned, tested, [*divided.warnings, *merged.warnings])


def get_batch(access: Access, batch_id: str) -> Batch:
    with access.reading("predict") as (session, row):
        batch = _find(session, row, batch_id, BATCH)
        url = f"/v1/classifiers/{row.id}/samples?batch={batch.id}"
        return Batch.model_validate(
            _state(batch) | {"warnings": batch.warnings, "samples_url": url}
        )


def start_trial(access: Access, model: str) -> str:
    with access.reading("manage") as (_, row):
        choice = choose_model(
            access.backend, access.caller, model, None, row.benchmark, preferred_effort=row.effort
        )
    with access.changing("manage") as (session, row):
        check_ready(row)
        payload = TrialPayload(
            version=row.version,
            model_version_id=choice.version_id,
            benchmark=choice.benchmark,
            effort=choice.effort,
            test_edits=row.test_edits,
            predictions=row.predictions,
        )
        return _once(session, access, row, TRIAL, payload)


def get_trial(access: Access, trial_id: str) -> Trial:
    with access.reading("manage") as (session, row):
        trial = _find(session, row, trial_id, TRIAL)
        payload = TrialPayload.model_validate(trial.payload)
        model = session.get_one(ModelVersionRow, payload.model_version_id).ref
        about = {"version": payload.version, "model": model}
        return Trial.model_validate(_state(trial) | about | (trial.result or {}))


def start_export(access: Access) -> str:
    with access.changing("manage") as (session, row):
        check_ready(row)
        version = session.get_one(VersionRow, (row.id, row.version))
        check_consent(
            version.model_version, f"Move {row.name} to another model, and export it then."
        )
        payload = ExportPayload(
            version=row.version, acceptance=acceptance_of(row), accuracy=accuracy_of(version)
        )
        return _once(session, access, row, EXPORT, payload)


def has_ended(access: Access, job_id: str) -> bool:
    with access.reading("predict") as (session, _):
        return session.scalar(select(JobRow.status).filter_by(id=job_id)) not in UNFINISHED


def open_export(access: Access, export_id: str) -> tuple[IO[bytes], str]:
    """The zip, and a name for it."""
    with access.reading("manage") as (session, row):
        export = _find(session, row, export_id, EXPORT)
        name = f"{row.name}-{export.payload['version']}.zip"
    if export.job.error:
        raise ServiceError.of(Problem.model_validate(export.job.error))
    if export.result is None:
        raise UnavailableError("export_not_ready", "The export is still being made. Ask again.")
    return access.backend.blobs.open(export.result["key"]), name


def _once(
    session: Session, access: Access, row: ClassifierRow, kind: str, payload: BaseModel
) -> str:
    """Start a trial or export, unless the same one has been started. Returns its id."""
    if earlier := _same(session, access, row, kind, payload, (*UNFINISHED, "succeeded")):
        return earlier
    check_waiting(session, access.backend.settings, access.caller, kind)
    session.add(BlobOwnerRow(id=(job_id := new_id())))
    _add(session, access, row, (job_id, kind, labels.class_sizes(session, row.id).total()), payload)
    return job_id


def _same(
    session: Session,
    access: Access,
    row: ClassifierRow,
    kind: str,
    payload: BaseModel,
    statuses: Sequence[str],
) -> str | None:
    same = select(ClassifierJobRow.id).filter_by(classifier_id=row.id, digest=_digest(payload))
    theirs = same.join(JobRow).filter_by(kind=kind, user_id=access.caller.user_id)
    return session.scalar(theirs.where(JobRow.status.in_(statuses)).limit(1))


def _add(
    session: Session,
    access: Access,
    row: ClassifierRow,
    job: tuple[str, str, int],
    payload: BaseModel,
    warnings: Sequence[Notice] = (),
) -> None:
    job_id, kind, images = job
    session.add(
        ClassifierJobRow(
            job=new_job(job_id, access.caller, images, access.backend.settings, kind),
            classifier_id=row.id,
            digest=_digest(payload),
            payload=payload.model_dump(),
            warnings=[warning.model_dump() for warning in warnings],
        )
    )


def _digest(payload: BaseModel) -> str:
    return hashlib.sha256(payload.model_dump_json().encode()).hexdigest()


def _find(session: Session, row: ClassifierRow, job_id: str, kind: str) -> ClassifierJobRow:
    found = session.get(ClassifierJobRow, job_id)
    if found and (found.classifier_id, found.job.kind) == (row.id, kind):
        return found
    detail = f"{row.name} has no {kind} {job_id}. Its record is kept for a week after it ends."
    raise NotFoundError(f"{kind}_not_found", detail)


def _state(row: ClassifierJobRow) -> dict[str, object]:
    progress = Progress.model_validate(row.job, from_attributes=True)
    return {"id": row.id, "status": row.job.status, "progress": progress, "error": row.job.error}
