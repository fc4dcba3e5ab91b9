"""Estimating how any of a classifier's versions does, on today's evidence."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, SampleRow, VersionRow
from hardshot.errors import ServiceError
from hardshot.schemas.classifiers import Gain
from hardshot.storage import evidence, testing
from hardshot.storage.class_names import ClassNames
from hardshot.storage.measurement import accuracy_of
from hardshot_models.analysis.performance import Performance
from hardshot_models.classifier import FittedClassifier
from hardshot_models.spec.errors import ModelsError
from hardshot_models.task import Example
from hardshot_worker.tasks.classifiers.fitting import Fitted, Version, Work
from hardshot_worker.tasks.classifiers.testing import test_images
from hardshot_worker.tasks.results import rounded

log = logging.getLogger(__name__)


def estimate(
    work: Work,
    fitted: Fitted,
    stream: Sequence[SampleRow] | None = None,
    give_way: Callable[[], None] = lambda: None,
) -> Performance:
    """How a version does on today's evidence: on the latest samples, or else on `stream`.
    `give_way` is called between the folds of its cross-validation."""
    backend, version = work.attempt.backend, fitted.version
    assert isinstance(fitted.classifier, FittedClassifier)
    with backend.db.read() as session:
        found = evidence.gather(session, work.classifier(session), backend.settings.max_samples)
        names = ClassNames(session, work.classifier_id)
        today = {name: names.current(name, version.number) for name in fitted.classifier.classes}
    own = {now: name for name, now in today.items()}

    def labelled(samples: Sequence[SampleRow]) -> list[Example]:
        known = [each for each in samples if each.true_label in own]
        pairs = zip(work.examples(fitted, known), known, strict=True)
        return [replace(image, label=own[sample.true_label]) for image, sample in pairs]

    unlabelled = work.examples(fitted, found.stream if stream is None else stream)
    scored, reviewed = labelled(found.scored) + test_images(work, fitted), labelled(found.reviewed)
    with work.attempt.uninterrupted(len(version.images) + len(unlabelled) + len(scored)):
        scored, reviewed = (_unmerged(fitted, today, each) for each in (scored, reviewed))
        return fitted.classifier.estimate(unlabelled, scored, reviewed, give_way)


def _unmerged(
    fitted: Fitted, today: Mapping[str, str | None], images: list[Example]
) -> list[Example]:
    """If some of a version's classes have since been merged, an image of that class is labelled
    with the likeliest of them, since each is a right answer now."""
    if not images or len(set(today.values())) == len(today):
        return images
    predictions, labelled = fitted.classifier.predict(images), []
    for image, prediction in zip(images, predictions, strict=True):
        merged = (name for name in today if today[name] == today[str(image.label)])
        labelled.append(replace(image, label=max(merged, key=prediction.probabilities.__getitem__)))
    return labelled


def fit_again(work: Work, number: int) -> Fitted | None:
    """None if it can no longer be fitted, which must not fail the classifier. Unless it inspects,
    it is an update of the version in memory, and takes its place, since two may not fit there."""
    with work.attempt.backend.db.read() as session:
        version = Version.read(session, work.classifier_id, number)
        usable = session.get_one(VersionRow, (work.classifier_id, number)).model_version.usable
    fewest_classes = 1 if version.setup.normal else 2
    if not usable or len({image.label for image in version.images}) < fewest_classes:
        return None
    try:
        if version.setup.normal:
            return work.fit_aside(version)
        return work.versions.keep(work.fit(version))
    except (ModelsError, ServiceError) as error:
        log.warning("Version %d of %s cannot be fitted: %s", number, work.classifier_id, error)
        return None


def revise(session: Session, version: VersionRow, performance: Performance) -> None:
    """Bring the figures of a version that is no longer in use up to date. Its successor's are so
    already, so this is the moment at which the two can be compared."""
    if version.result is None:
        return
    forecast = performance.forecast.model_dump(include={"accuracy", "accuracy_interval"})
    figures = {
        "forecast": version.result["forecast"] | forecast,
        "by_class": {name: each.model_dump() for name, each in performance.by_class.items()},
        "balanced_accuracy": performance.balanced_accuracy,
    }
    version.result, version.scored_images = version.result | rounded(figures), performance.images
    later = select(VersionRow).filter_by(classifier_id=version.classifier_id)
    later = later.where(VersionRow.number > version.number, VersionRow.result.is_not(None))
    successor = session.scalar(later.order_by(VersionRow.number).limit(1))
    newest = session.get_one(ClassifierRow, version.classifier_id).version
    if (
        successor
        and successor.number > newest - testing.SCORED_VERSIONS  # Older ones are left as they were.
        and successor.class_sizes.keys() == version.class_sizes.keys()
        and (before := accuracy_of(version))
        and (after := accuracy_of(successor))
    ):
        successor.gain = Gain.between(version.number, before, after).model_dump()
