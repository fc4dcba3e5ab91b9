"""What a class that a classifier once had is called now, after renames, merges and restores.

A prediction and a test image's label are stored under the class names of their time, and never
rewritten. That time is the number of class edits that had been made by then.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, select, tuple_
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, SampleRow, VersionRow
from hardshot.storage import labels
from hardshot_models.spec.inspection import ANOMALY, is_right

_REMOVED = ""
"""The name that a removed class goes by. No class can have it."""


class ClassNames:
    def __init__(self, session: Session, classifier_id: str, as_of: int | None = None) -> None:
        """With `as_of`, "current" means in that version. With a `normal` class, `anomaly` is one of
        the `classes`, and a test image may be of a kind of defect that is none."""
        self._session, self._id = session, classifier_id
        self._edits = labels.class_edits(session, classifier_id)
        self._followed: dict[tuple[str, int, int], frozenset[str]] = {}
        if as_of is None:
            self.classes = list(labels.class_sizes(session, classifier_id))
            self.normal = session.scalar(select(ClassifierRow.normal).filter_by(id=classifier_id))
        else:
            version = session.get_one(VersionRow, (classifier_id, as_of))
            self.classes, self.normal = list(version.class_sizes), version.normal
        if self.normal and ANOMALY not in self.classes:
            self.classes.append(ANOMALY)
        self.class_edits = len(self._edits) if as_of is None else self._edits_in(as_of)

    def current(self, name: str, version: int) -> str | None:
        """The current name of a version's class. None if the class has been removed."""
        names = self._follow(name, self._edits_in(version), self.class_edits)
        if len(names) > 1:  # A merge has been undone, and one of its classes may have the name.
            names &= {name}
        return next((each for each in names if each in self.classes), None)

    def former(self) -> dict[str, str]:
        """From each name that a class has lost, and that none has now, to that class's name."""
        last_held: dict[str, int] = {}
        for number, edit in enumerate(self._edits):
            last_held |= dict.fromkeys(edit.renamed or (), number)
            last_held |= dict.fromkeys(filter(None, (edit.renamed or {}).values()), number + 1)
        former = {}
        for name in last_held.keys() - self.classes:
            names = self._follow(name, last_held[name], self.class_edits)
            if len(names) == 1 and names.issubset(self.classes):
                (former[name],) = names
        return former

    def predicted(self, sample: SampleRow) -> str | None:
        """The current name of the class that was predicted for a sample."""
        return sample.label and self.current(sample.label, sample.version or 0)

    def true_label(self, sample: SampleRow) -> str | None:
        return sample.true_label or self.test_label(sample.test_label, sample.test_class_edits)

    def test_label(self, given: str | None, class_edits: int | None) -> str | None:
        """A test image's label. None once its class is removed, or split by undoing a merge."""
        names = self._follow(given, class_edits or 0, self.class_edits) if given else frozenset()
        known = names - {_REMOVED} if self.normal else names.intersection(self.classes)
        return next(iter(known), None) if len(names) == 1 else None

    def precisions(self, given: Iterable[Sequence[Any]]) -> dict[str, float]:
        """A classifier's `class_precision` by current names. Merged classes take the stricter."""
        rising = sorted(given, key=lambda each: each[2])
        return {
            now: precision
            for name, class_edits, precision in rising
            for now in self._follow(name, class_edits, self.class_edits)
            if now in self.classes
        }

    def correct(self, sample: SampleRow) -> bool | None:
        """Whether a sample's prediction agrees with its label. None unless it has both."""
        predicted, label = self.predicted(sample), sample.true_label
        return is_right(predicted, label, self.normal) if predicted and label else None

    def counts(self, counts: Mapping[str, int], version: int) -> dict[str, int]:
        """Counts by a version's classes, under the current names and without removed classes."""
        merged = Counter[str]()
        for name, count in counts.items():
            if current := self.current(name, version):
                merged[current] += count
        return dict(merged.most_common())

    def predicted_as(self, name: str) -> ColumnElement[bool]:
        """The condition that a sample's predicted class now has this name."""
        columns = (SampleRow.label, SampleRow.version)
        made = self._session.execute(select(*columns).filter_by(classifier_id=self._id).distinct())
        same = [(label, n) for label, n in made if label and self.current(label, n or 0) == name]
        return tuple_(*columns).in_(same)

    def labelled_as(self, names: Collection[str]) -> ColumnElement[bool]:
        """The condition that a sample's label is now one of these."""
        columns = (SampleRow.test_label, SampleRow.test_class_edits)
        given = self._session.execute(select(*columns).filter_by(classifier_id=self._id).distinct())
        same = [(label, n) for label, n in given if self.test_label(label, n) in names]
        return SampleRow.true_label.in_(names) | tuple_(*columns).in_(same)

    def _edits_in(self, version: int) -> int:
        return sum(edit.version is not None and edit.version <= version for edit in self._edits)

    def _follow(self, name: str, start: int, end: int) -> frozenset[str]:
        """The classes after `end` class edits that hold the images of a class after `start`."""
        if (key := (name, start, end)) in self._followed:
            return self._followed[key]
        names, renamings = {name}, []
        while end > start:  # Backwards, since a restore skips the edits that it undoes.
            edit = self._edits[end - 1]
            if edit.restored is None:
                renamings.append(edit.renamed or {})
                end -= 1
            elif (end := self._edits_in(edit.restored)) < start:
                names = self._undo(name, start, edit.restored)
        for renamed in reversed(renamings):
            names = {renamed.get(each, each) or _REMOVED for each in names}
        return self._followed.setdefault(key, frozenset(names))

    def _undo(self, name: str, start: int, version: int) -> set[str]:
        """The classes of an earlier version that had become this one after `start` class edits."""
        classes = self._session.get_one(VersionRow, (self._id, version)).class_sizes
        then = self._edits_in(version)
        sources = {each for each in classes if name in self._follow(each, then, start)}
        return sources or {name} - classes.keys()
