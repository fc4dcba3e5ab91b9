"""Scores on a classifier's test set.

Only each version's predictions are stored. The scores are computed when they are read, so they
follow every new label, deletion, rename and merge at once.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.db.classifiers import SampleRow, VersionRow
from hardshot.schemas.effects import sign_test
from hardshot.schemas.testing import AgainstCurrent, ClassScore, ScoreOnTest
from hardshot.storage.class_names import ClassNames
from hardshot_models.spec.estimates import wilson_interval
from hardshot_models.spec.inspection import ErrorRates, is_right


class Tested(NamedTuple):
    true_label: str
    label: str
    confidence: float
    normal: str | None

    @property
    def right(self) -> bool:
        return is_right(self.label, self.true_label, self.normal)


Outcomes = Mapping[str, Tested]
"""By sample id."""


class Scorer:
    def __init__(self, session: Session, classifier_id: str) -> None:
        self._session, self._id = session, classifier_id
        scored = select(VersionRow.number).filter_by(classifier_id=classifier_id)
        newest = scored.where(VersionRow.test_predictions.is_not(None))
        self.versions = session.scalars(newest.order_by(VersionRow.number.desc())).all()
        """The numbers of those that have been scored, newest first."""

    def score(self, version: int) -> ScoreOnTest | None:
        """None if the version has not been scored, or no test image counts for it."""
        is_current = version in self.versions[:1]
        return score(version, self.outcomes(version), {} if is_current else self._current)

    def current(self) -> ScoreOnTest | None:
        """The score of the newest version that has one."""
        return self.score(self.versions[0]) if self.versions else None

    def outcomes(self, version: int) -> Outcomes:
        if version not in self.versions:
            return {}
        row = self._session.get_one(VersionRow, (self._id, version))
        return self.judge(row.test_predictions or {}, version)

    def judge(self, predictions: Mapping[str, Sequence[Any]], version: int) -> Outcomes:
        """A version's predictions beside today's labels, both under today's class names."""
        names = {
            name: self._names.current(name, version) or f"{name} (removed)"
            for name in {label for label, _ in predictions.values()}
        }
        return {
            id_: Tested(true_label, names[label], confidence, self._names.normal)
            for id_, (label, confidence) in predictions.items()
            if (true_label := self._truth.get(id_))
        }

    @cached_property
    def _current(self) -> Outcomes:
        return self.outcomes(self.versions[0]) if self.versions else {}

    @cached_property
    def _names(self) -> ClassNames:
        return ClassNames(self._session, self._id)

    @cached_property
    def _truth(self) -> dict[str, str | None]:
        given = select(SampleRow.id, SampleRow.test_label, SampleRow.test_class_edits)
        rows = self._session.execute(given.filter_by(classifier_id=self._id, test=True))
        return {id_: self._names.test_label(label, edits) for id_, label, edits in rows}


def score(version: int, outcomes: Outcomes, current: Outcomes) -> ScoreOnTest | None:
    """Score these outcomes, and compare them with the current version's. None without any."""
    if not outcomes:
        return None
    pairs = Counter((each.true_label, each.label) for each in outcomes.values())
    classes = sorted({name for pair in pairs for name in pair})
    right, normal = [each for each in outcomes.values() if each.right], _normal_of(outcomes)
    found, meant = Counter(each.true_label for each in right), Counter(each.label for each in right)
    return ScoreOnTest(
        version=version,
        images=len(outcomes),
        accuracy=len(right) / len(outcomes),
        interval=wilson_interval(len(right), len(outcomes)),
        by_class={name: _class_score(name, pairs, found[name], meant[name]) for name in classes},
        confusion={true: {given: pairs[true, given] for given in classes} for true in classes},
        against_current=_compare(outcomes, current),
        inspection=ErrorRates.counted(pairs.elements(), normal) if normal else None,
    )


def _normal_of(outcomes: Outcomes) -> str | None:
    return next(iter(outcomes.values())).normal


def _class_score(name: str, pairs: Counter[tuple[str, str]], found: int, meant: int) -> ClassScore:
    """`found` of its images were predicted rightly, and `meant` of its predictions were right."""
    images = sum(count for (true, _), count in pairs.items() if true == name)
    predicted = sum(count for (_, given), count in pairs.items() if given == name)
    return ClassScore(
        images=images,
        precision=meant / predicted if predicted else None,
        precision_interval=wilson_interval(meant, predicted) if predicted else None,
        recall=found / images if images else None,
        recall_interval=wilson_interval(found, images) if images else None,
    )


def _compare(outcomes: Outcomes, current: Outcomes) -> AgainstCurrent | None:
    if not (shared := outcomes.keys() & current.keys()):
        return None
    own, theirs = ({id_ for id_ in shared if each[id_].right} for each in (outcomes, current))
    return AgainstCurrent(
        images=len(shared),
        accuracy=len(own) / len(shared),
        current=len(theirs) / len(shared),
        verdict=sign_test(len(own - theirs), len(theirs - own)),
    )
