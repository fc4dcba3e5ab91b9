"""A task's trend, its causes and its doubtful labels."""

from dataclasses import replace

import numpy as np
import pytest

from hardshot_models.analysis.tasks.diagnosis import History, diagnose
from hardshot_models.analysis.tasks.earlier_labels import earlier_labels
from hardshot_models.analysis.tasks.replay import PastEpisode, compare, mark
from hardshot_models.encoders.features import Features, Measurements
from hardshot_models.spec.estimates import paired_interval, wilson_interval
from hardshot_models.spec.trend import Score, find_trend, pooled
from hardshot_models.task import Task
from tests.models import banked

MODEL = "dinov2-adaptive-r2d2"


def scores(*accuracies, queries=50, ways=5, shots=5):
    return [Score(each, queries, ways, shots) for each in accuracies]


STEADY = scores(0.86, 0.9, 0.82, 0.88, 0.84, 0.86)


@pytest.mark.parametrize(
    ("later", "direction"),
    [
        (scores(0.62, 0.66, 0.6), "worse"),
        (scores(0.8, 0.84, 0.82), "steady"),
        (scores(0.6, 0.8, 0.6, queries=5), "steady"),
        (scores(0.62, 0.66, 0.6, shots=1), "steady"),
        (scores(0.3, 0.28, 0.32, shots=1), "worse"),
        (scores(0.86, 0.84, 0.88, shots=1), "steady"),
        (scores(0.62, 0.66, 0.6) + scores(0.84, shots=20), "worse"),
        (scores(0.74, 0.76, 0.72, ways=20), "steady"),
        (scores(*[0.5] * 10, 0.86, 0.9, 0.88), "better"),
    ],
)
def test_a_fall_counts_if_neither_luck_nor_shape_explains_it(later, direction):
    assert find_trend(STEADY + later).direction == direction


def test_a_change_has_its_place_and_the_accuracy_before_it():
    trend = find_trend(STEADY + scores(0.62, 0.66, 0.58))
    assert (trend.since, trend.before) == (6, pytest.approx(0.86))
    assert find_trend(STEADY[:4]).direction is None


def test_the_same_queries_in_every_episode_measure_no_more_than_those_of_one():
    new, same = pooled(STEADY), pooled(STEADY, recurring=[6] * 50)
    assert (new.images, same.images, same.value) == (300, 50, new.value)
    alone = wilson_interval(0.86 * 50, 50)
    assert same.interval == pytest.approx(alone, abs=0.005)
    assert np.ptp(new.interval) < np.ptp(alone) / 2


def test_a_paired_interval_is_never_a_point_and_narrows_with_more_images():
    assert paired_interval([0] * 20) == pytest.approx((-0.075, 0.075), abs=0.001)
    (low, high), (lower, higher) = (paired_interval([1, 0, 0, 0] * n) for n in (100, 10))
    assert 0 < lower < low < 0.25 < high < higher


def fit(task):
    return banked.fit(task.given, MODEL)


@pytest.fixture(scope="module")
def classes():
    return banked.classes_of("textures", MODEL)[:5]


def causes(episodes):
    labelled = {i.file: i for each in episodes for i in (*each.support, *each.queries) if i.label}
    return diagnose(fit, History(list(labelled.values()), episodes)).causes


def test_changed_queries_are_found_without_their_labels(classes):
    support, old, new = (banked.part(classes, *ends) for ends in ((0, 3), (3, 8), (8, 13)))
    vectors = np.array([image.features.vector for image in old])
    shift = vectors.std(axis=0) * np.random.default_rng(0).choice([-1, 1], vectors.shape[1])
    for moved in (0, 1):
        changed = [
            replace(i, features=Features(np.float32(i.features.vector + moved * shift)), label=None)
            for i in new
        ]
        found = causes([PastEpisode(support, old, 0.9), PastEpisode(support, changed, 0.7)])
        assert ("support_query_mismatch" in [cause.kind for cause in found[:1]]) == moved


@pytest.mark.parametrize(("accuracy", "costly"), [(0.7, True), (0.9, False)])
def test_blurred_queries_are_named_and_the_cause_says_if_they_did_harm(classes, accuracy, costly):
    def sharp(images, sharpness):
        measurements = Measurements(224, 224, sharpness, static=False)
        return [replace(i, features=replace(i.features, measurements=measurements)) for i in images]

    support, old, new = (banked.part(classes, *ends) for ends in ((0, 3), (3, 8), (8, 13)))
    episodes = [
        PastEpisode(support, [old[0], *sharp(old[1:], 1)], 0.9),  # One has no measurements.
        PastEpisode(support, sharp(new, 0.2), accuracy),
    ]
    (cause,) = (each for each in causes(episodes) if each.kind == "support_query_mismatch")
    assert "are blurrier than the earlier ones" in cause.message
    assert ("has not fallen" in cause.message) != costly


def test_too_few_examples_are_a_cause_whose_gain_is_foretold():
    classes = banked.classes_of("seedlings", MODEL)[:5]
    support, queries, earlier = (banked.part(classes, *ends) for ends in ((0, 1), (1, 6), (6,)))
    first = causes([PastEpisode(earlier, [], 0.5), PastEpisode(support, queries, 0.5)])[0]
    assert (first.kind, first.remedy.kind) == ("more_shots", "earlier_labels")
    unlabelled = [replace(query, label=None) for query in queries]
    finding = earlier_labels(fit, support, unlabelled, [*queries, *earlier], measured=False)
    assert set(finding.fix.add_earlier) <= {image.file for image in earlier}
    added = [image for image in earlier if image.file in finding.fix.add_earlier]
    real = compare(*(mark(fit(Task(each)), queries) for each in (support, [*support, *added]))).gain
    assert 0.1 < finding.gain == pytest.approx(real, abs=0.15)


def test_a_task_whose_every_label_is_in_conflict_is_still_diagnosed(classes):
    torn = [(image, ["a", "b"]) for image in classes[0][:2]]
    assert [cause.kind for cause in diagnose(fit, History([], conflicts=torn)).causes] == [
        "label_conflicts"
    ]
