"""Assessing a classifier's versions: accuracy, findings, plan, thresholds and test scores."""

import functools
import re
from collections.abc import Callable
from dataclasses import asdict

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, SampleRow, VersionRow
from hardshot.storage import erasure, labels, tasks, testing
from hardshot.storage.measurement import acceptance_of, settle_acceptance
from hardshot_models.analysis.learning_curve import learning_curve
from hardshot_models.analysis.outcome import solve
from hardshot_models.analysis.performance import Performance
from hardshot_models.inspector import Inspector
from hardshot_models.spec.results import Prediction
from hardshot_worker.attempt import PreemptedError
from hardshot_worker.tasks.classifiers.estimating import estimate, fit_again, revise
from hardshot_worker.tasks.classifiers.fitting import Fitted, Version, Work
from hardshot_worker.tasks.classifiers.inspecting import Appraisal, appraise
from hardshot_worker.tasks.classifiers.testing import predict_test_images
from hardshot_worker.tasks.results import render, rounded

_MOST_CHANGED = 0.1
_QUICKLY_ASSESSED = 500  # Labelled images.
_MOST_UNASSESSED = 10  # Versions.
_SAMPLE_ID = re.compile(r"\b[0-9a-f]{32}\b")


def assess(work: Work, before: ClassifierRow) -> Callable[[Session, ClassifierRow], None]:
    """The step of a classifier's job that follows a new version, or new evidence. Findings name
    samples by their ids."""
    give_way = functools.partial(_give_way_to_labels, work, before)
    predecessor, curve = _of_predecessor(work, before, give_way), None
    fitted = work.fitted(before.version)
    classifier, files = fitted.classifier, {i.id: i.file for i in fitted.version.images}
    if isinstance(classifier, Inspector):
        found = appraise(work, fitted, classifier)
    else:
        performance = estimate(work, fitted, give_way=give_way)
        give_way()
        with work.attempt.uninterrupted(len(files)):
            outcome = solve(classifier, [], fitted.benchmark(before), performance=performance)
            forecast = outcome.forecast
            shown = rounded({"value": forecast.accuracy, "interval": forecast.accuracy_interval})
            curve = learning_curve(classifier, performance.accuracy.model_copy(update=shown))
            found = Appraisal(outcome, performance.tradeoff, performance.images)
    result = render(found.result, classifier.encoder.runtime.name)
    first = (
        _first_samples(work, fitted) if before.version == 1 and not before.assessed_version else {}
    )
    for finding in result.findings:
        finding.message = _SAMPLE_ID.sub(lambda id_: files.get(id_[0], id_[0]), finding.message)

    def write(session: Session, row: ClassifierRow) -> None:
        version = session.get_one(VersionRow, (row.id, before.version))
        stored = result.model_dump(mode="json", exclude={"predictions"})
        version.result = erasure.without_deleted(session, stored, files)
        version.scored_images = found.scored
        if predecessor:
            last = session.get_one(VersionRow, (row.id, before.assessed_version))
            revise(session, last, predecessor)
        row.assessed_version = row.evidence_version = before.version
        row.learning_curve = asdict(curve) if curve else None
        row.tradeoff = found.tradeoff.model_dump() if found.tradeoff else None
        row.new_evidence -= before.new_evidence
        settle_acceptance(session, row)
        tasks.add_classifier(session, row)
        accepts = acceptance_of(row).accepts
        if passed := [id_ for id_, p in first.items() if accepts(p.label, p.acceptance_score)]:
            session.execute(update(SampleRow).where(SampleRow.id.in_(passed)).values(accepted=True))

    return write


def _give_way_to_labels(work: Work, row: ClassifierRow) -> None:
    """End a long assessment if a label waits, since that will outdate it. But the classifier must
    not go without thresholds, and steady labelling must not hold its figures back for ever."""
    if row.version - row.assessed_version >= _MOST_UNASSESSED:
        return
    with work.attempt.backend.db.read() as session:
        if (
            labels.newest_waiting_edit(session, row.id)
            and labels.class_sizes(session, row.id).total() > _QUICKLY_ASSESSED
            and work.classifier(session).tradeoff
        ):
            raise PreemptedError


def _of_predecessor(
    work: Work, row: ClassifierRow, give_way: Callable[[], None]
) -> Performance | None:
    """The last assessed version on today's evidence, if it has today's classes. New labels both
    teach and measure, so without this a version that they prove worse than was thought would seem
    to be worse than the last."""
    if row.assessed_version in (0, row.version):
        return None
    with work.attempt.backend.db.read() as session:
        old, new = (
            session.get_one(VersionRow, (row.id, n)) for n in (row.assessed_version, row.version)
        )
    same = old.class_sizes.keys() == new.class_sizes.keys() and not (old.normal or new.normal)
    give_way()
    if not (same and (fitted := fit_again(work, old.number))):
        return None
    performance = estimate(work, fitted, give_way=give_way)
    del fitted
    give_way()
    fit_again(work, new.number)  # By an update, so that the next label starts from this one.
    return performance


def score_version(work: Work, before: ClassifierRow) -> Callable[[Session, ClassifierRow], None]:
    """The step of a classifier's job that scores its newest unscored version on the test set."""
    with work.attempt.backend.db.read() as session:
        number = testing.unscored_version(session, before) or before.version
        has_images = testing.size(session, before.id)
    predictions = performance = None
    if has_images and number == before.version:
        predictions = predict_test_images(work, work.fitted(number))
    elif has_images and (fitted := fit_again(work, number)):
        predictions = predict_test_images(work, fitted)
        performance = None if fitted.version.setup.normal else estimate(work, fitted)

    def write(session: Session, row: ClassifierRow) -> None:
        version = session.get_one(VersionRow, (row.id, number))
        version.test_edits, version.test_predictions = before.test_edits, predictions
        if performance:
            revise(session, version, performance)
        testing.drop_old_scores(session, row)

    return write


def _first_samples(work: Work, fitted: Fitted) -> dict[str, Prediction]:
    """The predictions for the first upload's queries, which came before any threshold."""
    theirs = select(SampleRow).filter_by(classifier_id=work.classifier_id, window=None, version=1)
    with work.attempt.backend.db.read() as session:
        first = session.scalars(theirs).all()
    examples = work.examples(fitted, first)
    predictions = fitted.classifier.predict(examples) if first else []
    return dict(zip((sample.id for sample in first), predictions, strict=True))


def drop_outdated_thresholds(session: Session, row: ClassifierRow, new: Version) -> None:
    """A new version accepts nothing until it has been assessed, if it has another model, effort,
    setup or classes, or more than a few of its labels have changed."""
    if not row.evidence_version:
        return
    old = Version.read(session, row.id, row.evidence_version)
    changed = {image.id for image in set(old.images) ^ set(new.images)}
    if (
        (old.model_version_id, old.effort, old.setup)
        != (new.model_version_id, new.effort, new.setup)
        or {image.label for image in old.images} != {image.label for image in new.images}
        or len(changed) > max(1, _MOST_CHANGED * len(old.images))
    ):
        row.tradeoff = None
        settle_acceptance(session, row)
