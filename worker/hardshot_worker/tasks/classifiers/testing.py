"""The test images that count for a version, and its predictions for them."""

from dataclasses import replace

from hardshot.storage import samples
from hardshot.storage.class_names import ClassNames
from hardshot_models.task import Example, copy_groups, with_augmented
from hardshot_worker.tasks.classifiers.fitting import Fitted, Work

Predictions = dict[str, tuple[str, float]]
"""By sample id, the predicted class and its confidence."""


def test_images(work: Work, fitted: Fitted) -> list[Example]:
    """The test images that count for a version, named by their samples' ids.

    Those of classes that it lacks are left out, unless it has a normal class and so can flag them.
    So are near or augmented copies of images that it learned. Of copies of each other, the first is
    kept. One with another label is no copy: it may be a part with a small defect. The labels are
    the version's class names."""
    version, task = fitted.version, fitted.classifier.task
    with work.attempt.backend.db.read() as session:
        names = ClassNames(session, work.classifier_id)
        current = {name: names.current(name, version.number) for name in task.classes}
        own = {now: name for name, now in current.items() if now}
        learned = {image.key for image in version.images}
        labelled = {
            sample: own.get(label, label)
            for sample in samples.test_set(session, work.classifier_id)
            if (label := names.true_label(sample))
            and (label in own or version.setup.normal)
            and sample.key not in learned
        }
    if not labelled:
        return []
    embedded = zip(
        work.examples(fitted, list(labelled), comparable=True), labelled.values(), strict=True
    )
    images = [replace(each, label=label) for each, label in embedded]
    # Classes that have since been merged are one class here, as they are for the test images.
    support = [replace(s, label=own.get(current[str(s.label)] or "", s.label)) for s in task.given]
    both, firsts = support + images, dict[tuple[int, str | None], int]()
    # Good parts are grouped by themselves: beside defects, those in a fixture would seem copies.
    good = [at for at, each in enumerate(both) if each.label == version.setup.normal]
    groups: dict[int, int] = {}
    for places in (range(len(both)), good):
        some = [both[at] for at in places]
        groups |= zip(places, with_augmented(some, copy_groups(some)), strict=True)
    for at, group in groups.items():
        firsts.setdefault((group, both[at].label), at)
    return [both[at] for at in firsts.values() if at >= len(support)]


def predict_test_images(work: Work, fitted: Fitted) -> Predictions:
    if not (images := test_images(work, fitted)):
        return {}
    with work.attempt.uninterrupted(len(images)):
        predictions = fitted.classifier.predict(images)
    return {
        image.file: (each.label, round(each.confidence, 4))
        for image, each in zip(images, predictions, strict=True)
    }
