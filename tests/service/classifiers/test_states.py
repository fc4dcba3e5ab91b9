"""A version is fitted once, and every other worker loads its stored state."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import delete, update

from hardshot.db.classifiers import FittedStateRow
from hardshot.storage import states
from hardshot_models.calibration.meta_features import FittedHead
from hardshot_models.classifier import FittedClassifier
from hardshot_models.stage import Stage
from hardshot_worker.tasks.classifiers import assessing
from hardshot_worker.tasks.classifiers.fitting import Work
from tests.service.classifiers.line import Line, photo
from tests.service.in_process import NoWorkers, cli


@pytest.fixture
def fits(monkeypatch):
    """The number of images in each support set that has been fitted alone."""
    sizes, fit = [], FittedHead.of

    def counting(head, support, *others):
        if len(support) == 1:
            sizes.append(support.shape[1])
        return fit(head, support, *others)

    monkeypatch.setattr(FittedHead, "of", counting)
    return sizes


def stored(service, line):
    with service.backend().db.read() as session:
        return states.read(session, line.id)


def restart(service, line, *dispatcher):
    service.stop_in_process()
    line.http = service.listen_in_process(*dispatcher).http()


def test_a_restart_fits_a_version_again_only_without_a_sound_state(fresh, fits):
    line, image = Line(fresh.listen_in_process().http()), photo()
    line.label(line.predict()["id"], "cat")
    first = line.predict(image, store=False)
    line.get()
    restart(fresh, line)
    assert (first["version"], line.predict(image, store=False)) == (2, first)
    assert line.frames(1)[0]["version"] == 2
    assert fits.count(7) == 2  # The second is an update, after its predecessor was assessed.

    spoilers = (update(FittedStateRow).values(content=b"damaged"), delete(FittedStateRow))
    for total, spoil in enumerate(spoilers, start=3):
        line.get()
        with fresh.backend().db.write() as session:
            session.execute(spoil)
        restart(fresh, line)
        assert line.predict(image, store=False) == first
        assert fits.count(7) == total


@pytest.mark.parametrize("setup", [{}, {"region": "0.1,0.1,0.9,0.9"}])
def test_both_workers_start_a_version_from_the_one_before(owner, setup, monkeypatch):
    line = Line(owner, **setup)
    sample, adapt, adapted = line.predict()["id"], Stage.adapt, []

    def noting(stage, images):
        adapted.extend(image.file for image in images if image.label)
        return adapt(stage, images)

    line.get()
    monkeypatch.setattr(Stage, "adapt", noting)
    line.label(sample, "cat")
    assert line.predict()["version"] == 2
    line.get()  # Its assessment goes back to the first version, and forward again.
    assert set(adapted) == {sample}


@pytest.mark.parametrize(
    ("limits", "label", "gives_way"),
    [
        ({"_QUICKLY_ASSESSED": 0}, "cat", True),
        ({}, "cat", False),
        ({"_QUICKLY_ASSESSED": 0, "_MOST_UNASSESSED": 1}, "cat", False),
        ({"_QUICKLY_ASSESSED": 0}, "owl", False),
    ],
    ids=["large", "small", "overdue", "a new class has no thresholds"],
)
def test_a_long_assessment_gives_way_to_a_label(line, limits, label, gives_way, monkeypatch):
    first, second = (line.predict()["id"] for _ in range(2))
    line.get()
    for name, value in limits.items():
        monkeypatch.setattr(assessing, name, value)
    estimate, waiting = FittedClassifier.estimate, [second]

    def labelling_meanwhile(classifier, *evidence):
        if waiting:
            line.label(waiting.pop(), "dog", headers={}).raise_for_status()
        return estimate(classifier, *evidence)

    monkeypatch.setattr(FittedClassifier, "estimate", labelling_meanwhile)
    line.label(first, label)
    line.get()
    assessed = {each["version"]: bool(each["accuracy"]) for each in line.get("/versions")["items"]}
    assert assessed == {1: True, 2: not gives_way, 3: True}


def test_a_state_goes_at_once_with_a_sample_that_it_learned_and_is_in_no_backup(fresh, tmp_path):
    line = Line(fresh.listen_in_process().http())
    learned, unlabelled = line.samples()[0]["id"], line.predict()["id"]
    line.get()
    restart(fresh, line, NoWorkers)
    cli("backup", tmp_path / "backup", **fresh.settings)
    with closing(sqlite3.connect(tmp_path / "backup" / "backup.sqlite3")) as backup:
        assert backup.execute("SELECT * FROM fitted_states").fetchall() == []

    line.http.delete(f"{line.url}/samples/{unlabelled}").raise_for_status()
    line.label(learned, None, headers={}).raise_for_status()
    assert stored(fresh, line)
    line.http.delete(f"{line.url}/samples/{learned}").raise_for_status()
    assert stored(fresh, line) is None


def test_no_state_is_kept_of_a_sample_that_was_deleted_while_it_was_fitted(
    local, line, monkeypatch
):
    sample, fit, before_each = line.predict()["id"], Work.fit, []

    def deleting(work, version, *state):
        before_each.append(stored(local, line))
        fitted = fit(work, version, *state)
        if version.number == 2:
            line.http.delete(f"{line.url}/samples/{sample}").raise_for_status()
        return fitted

    line.get()
    monkeypatch.setattr(Work, "fit", deleting)
    line.label(sample, "cat")
    assert line.get()["version"] == 3
    assert (bool(before_each[0]), before_each[1]) == (True, None)
    assert stored(local, line)
