"""The jobs that users ask for: classifying a batch, trying another model, and exporting."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import update
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierJobRow, ClassifierRow
from hardshot.db.tables import ModelVersionRow
from hardshot.errors import ServiceError, counted
from hardshot.jobs import lifecycle, maintenance
from hardshot.jobs.kinds import BatchImage, BatchPayload, ExportPayload, TrialPayload
from hardshot.schemas.classifiers import Answer, TrialScore
from hardshot.storage import labels, references, removals, samples, testing, uploaded_labels
from hardshot.storage.blobs import content_key
from hardshot.storage.class_names import ClassNames
from hardshot.storage.retention import remove_earlier_exports
from hardshot.storage.scoring import Scorer, score
from hardshot_models.analysis.outcome import solve
from hardshot_models.export import GRAPH_PRECISION, export_zip
from hardshot_models.inspector import Inspector
from hardshot_models.task import Example
from hardshot_worker.tasks.classifiers.estimating import estimate
from hardshot_worker.tasks.classifiers.fitting import Version, Work
from hardshot_worker.tasks.classifiers.inspecting import appraise
from hardshot_worker.tasks.classifiers.testing import Predictions, predict_test_images
from hardshot_worker.tasks.results import render
from hardshot_worker.tasks.second_look import SecondLook


def classify_batch(work: Work, payload: dict[str, Any], user_id: int) -> None:
    """Classify an upload's images, and store either all of them as samples or none."""
    backend, job_id = work.attempt.backend, work.attempt.claim.job_id
    images = BatchPayload.model_validate(payload).images
    try:
        # The job refers to the images too, so that deleting leaves no thumbnail behind.
        with references.temporary(backend, (image.key for image in images)):
            # Renewing the lease proves that no image was deleted before we referenced it.
            with backend.db.write() as session:
                row = work.classifier(session)
                lifecycle.renew(session, work.attempt.claim, backend.settings.lease_seconds)
            fitted = work.fitted(row.version)
            embeddings = work.embed_held(fitted.classifier.encoder, images)
            keys = [image.key for image in images if not image.label]
            source = SecondLook(work.attempt, work.predictors, images).source
            queries = [Example(key, embeddings[key], source=source(key)) for key in keys]
            answers = dict(zip(keys, fitted.answer(row, queries), strict=True))
            with backend.db.write() as session:
                _add_samples(work, session, work.lock(session), user_id, images, answers)
                lifecycle.succeed(session, work.attempt.claim)
                references.release(session, job_id)
    except ServiceError:
        with backend.db.write() as session:
            lifecycle.renew(session, work.attempt.claim, backend.settings.lease_seconds)
            freed = references.remove(session, job_id, {image.key for image in images})
        references.collect(backend, freed)
        raise
    samples.keep_within_cap(backend, row.id)


def _add_samples(
    work: Work,
    session: Session,
    row: ClassifierRow,
    user_id: int,
    images: Sequence[BatchImage],
    answers: Mapping[str, Answer],
) -> None:
    job_id = work.attempt.claim.job_id
    settings = work.attempt.backend.settings
    divided = testing.divide(session, settings, row.id, _still_wanted(session, row, images))
    merged = uploaded_labels.merge(session, row.id, user_id, divided.others)
    batch, images = session.get_one(ClassifierJobRow, job_id), merged.new
    batch.payload = {"images": []}  # It may name files that have been deleted.
    warnings = [*divided.warnings, *merged.warnings]
    batch.warnings = [*batch.warnings, *(warning.model_dump() for warning in warnings)]
    testing.add(session, row, divided, job_id)
    references.add(session, row.id, (image.key for image in divided.tests))
    new = samples.new_samples(row.id, ((i.file, i.key, i.size) for i in images), job_id)
    given = {sample: image.label for sample, image in zip(new, images, strict=True) if image.label}
    if predicted := [sample for sample in new if sample not in given]:
        for sample in predicted:
            samples.note_answer(sample, answers[sample.key])
        samples.add_predicted(session, row, predicted)
    session.add_all(given)
    references.add(session, row.id, (sample.key for sample in given))
    if given := given | merged.corrections:
        what = f"Uploaded {counted(len(given), 'labelled image')}"
        labels.edit(session, settings, row, user_id, ("upload", what), given)
    if maintenance.next_step(session, row):
        maintenance.schedule(session, row)


def _still_wanted(
    session: Session, row: ClassifierRow, images: Sequence[BatchImage]
) -> list[BatchImage]:
    """A batch's images, after the deletions and renamings that came while it waited."""
    removed, renamed = removals.read(session, row.id), ClassNames(session, row.id).former()
    return [
        image.model_copy(update={"label": renamed.get(image.label or "", image.label)})
        for image in images
        if removed.isdisjoint(image.digests)
    ]


def try_model(work: Work, payload: dict[str, Any], _: int) -> None:
    wanted = TrialPayload.model_validate(payload)
    with work.attempt.backend.db.read() as session:
        row = work.classifier(session)
        version = Version.read(session, row.id, wanted.version)
    other = replace(version, model_version_id=wanted.model_version_id, effort=wanted.effort)
    if other.model_version_id != version.model_version_id:
        other = replace(other, precision=None)
    candidate, theirs = _score(work, other, wanted.benchmark)
    current, ours = _score(work, version, row.benchmark)
    shared = theirs.keys() & ours.keys()  # The two models may not find the same near copies.
    with work.attempt.backend.db.write() as session:
        scorer = Scorer(session, row.id)
        tried, in_use = (
            scorer.judge({id_: each[id_] for id_ in shared}, version.number)
            for each in (theirs, ours)
        )
        candidate.test = score(version.number, tried, in_use)
        current.test = score(version.number, in_use, {})
        _finish(
            work, session, {"candidate": candidate.model_dump(), "current": current.model_dump()}
        )


def _score(work: Work, version: Version, benchmark: str) -> tuple[TrialScore, Predictions]:
    fitted = work.fit_aside(version)
    known = fitted.predictor.card.benchmark_or_default(benchmark)
    classifier, cross_validated = fitted.classifier, None
    if isinstance(classifier, Inspector):
        outcome = appraise(work, fitted, classifier).result
    else:
        performance = estimate(work, fitted)
        with work.attempt.uninterrupted(len(version.images)):
            outcome = solve(classifier, [], known, performance=performance)
            cross_validated = classifier.held_out.balanced_accuracy
    result = render(outcome, classifier.encoder.runtime.name)
    with work.attempt.backend.db.read() as session:
        model = session.get_one(ModelVersionRow, version.model_version_id).ref
    scored = TrialScore(
        model=model,
        cross_validated=cross_validated,
        forecast=result.forecast,
        hardness=result.hardness,
        inspection=result.inspection,
    )
    return scored, predict_test_images(work, fitted)


def export(work: Work, payload: dict[str, Any], _: int) -> None:
    backend, wanted = work.attempt.backend, ExportPayload.model_validate(payload)
    with backend.db.read() as session:
        sample_range = work.classifier(session).sample_range
        version = Version.read(session, work.classifier_id, wanted.version)
    if version.setup.normal:  # Its threshold holds only in the precision that it was fitted in.
        fitted = work.fit_aside(replace(version, precision=GRAPH_PRECISION))
    else:
        fitted = work.fitted(wanted.version)
    content = export_zip(fitted.classifier, wanted.acceptance, sample_range, wanted.accuracy)
    with references.temporary(backend, [key := content_key(content)]):
        backend.blobs.put(key, io.BytesIO(content))
        with backend.db.write() as session:
            row = work.lock(session)
            _finish(work, session, {"key": key})
            references.add(session, work.attempt.claim.job_id, [key])
            freed = remove_earlier_exports(session, row.id)
    references.collect(backend, freed)


def _finish(work: Work, session: Session, result: dict[str, Any]) -> None:
    lifecycle.succeed(session, work.attempt.claim)
    this = update(ClassifierJobRow).filter_by(id=work.attempt.claim.job_id)
    session.execute(this.values(result=result))
