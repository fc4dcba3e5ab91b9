"""Changing a classifier's labels: one by one, by class, or back to an earlier version's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from hardshot.actions.classifiers import conflicts
from hardshot.actions.classifiers.access import Access
from hardshot.actions.classifiers.samples import find_sample, render_sample
from hardshot.actions.classifiers.testing import check_classes
from hardshot.db.classifiers import ClassifierRow, EditRow, SampleRow, VersionRow
from hardshot.db.paging import Paging, page_of
from hardshot.errors import InvalidError, NotFoundError, counted, listing
from hardshot.intake import repeats
from hardshot.intake.manifest import Image
from hardshot.jobs import maintenance
from hardshot.schemas import Page
from hardshot.schemas.classifiers import ClassChanges, Edit, EditKind, Expected, Sample, Version
from hardshot.storage import (
    consent,
    erasure,
    labels,
    references,
    removals,
    samples,
    states,
    tasks,
    testing,
)
from hardshot.storage.class_names import ClassNames
from hardshot.storage.measurement import accuracy_of
from hardshot.storage.scoring import Scorer
from hardshot_models.spec.card import ModelCard


@dataclass(frozen=True)
class Changed:
    edit_id: int | None
    """The edit to wait for. None if the classifier knows it all already."""
    samples: Sequence[Sample] = ()
    new_classes: frozenset[str] = frozenset()


def set_labels(
    access: Access,
    given: Mapping[str, str | None],
    expected: Expected,
    *,
    new_class: bool | None = None,
) -> Changed:
    """By sample id. All of them are stored, or none. A label also corrects the other labelled
    samples of the same image, which would otherwise contradict it. A class's old name means that
    class, unless the request says whether it starts a new one."""
    with access.changing("label") as (session, row):
        theirs = select(SampleRow).filter_by(classifier_id=row.id)
        found = {s.id: s for s in session.scalars(theirs.where(SampleRow.id.in_(list(given))))}
        rows = [found.get(each) or find_sample(session, row, each) for each in given]
        classes = (names := ClassNames(session, row.id)).classes
        # A label comes without spaces at its ends, which a class from an upload may have.
        spelling = {name.strip(): name for name in classes} | {name: name for name in classes}
        if new_class is None and expected.new_classes is None and {*given.values()} - {*spelling}:
            spelling = names.former() | spelling
        given = {each: label and spelling.get(label, label) for each, label in given.items()}
        new = set(filter(None, given.values())) - set(classes)
        if new and new_class is False:
            raise unknown_classes(new, classes)
        learned = [sample for sample in rows if not sample.test]
        changed = {s: given[s.id] for s in learned if s.true_label != given[s.id]}
        tests = {s: given[s.id] for s in rows if s.test and names.true_label(s) != given[s.id]}
        if not row.normal:
            check_classes(filter(None, tests.values()), {*classes, *filter(None, changed.values())})
        copies, replaced = _labelled_copies(session, row, learned), dict(expected.labels)
        for copy, sample in copies.items():
            if given[sample.id] not in (None, copy.true_label):
                changed[copy] = given[sample.id]
                if sample.id in replaced:
                    replaced.setdefault(copy.id, replaced[sample.id])
        conflicts.check_class_edits(session, row, expected)
        conflicts.check_labels(session, names, dict.fromkeys([*rows, *changed]), replaced)
        conflicts.check_new_classes(new, expected)
        testing.set_labels(session, row, tests)
        what = _describe(changed) if changed else None
        edit_id = _edit(access, session, row, "label", what, changed)
        names = ClassNames(session, row.id)
        return Changed(edit_id, [render_sample(names, each) for each in rows], frozenset(new))


def change_classes(access: Access, changes: ClassChanges) -> Changed:
    with access.changing("manage") as (session, row):
        classes = labels.class_sizes(session, row.id)
        conflicts.check_class_edits(session, row, changes.expected)
        if absent := {*changes.rename, *changes.remove} - set(classes):
            raise unknown_classes(absent, classes)
        if both := sorted({*changes.rename} & {*changes.remove}):
            detail = f"These classes are to be both renamed and removed: {listing(both)}."
            raise InvalidError("conflicting_changes", detail)
        renamed = {old: new for old, new in changes.rename.items() if old != new}
        wanted: dict[str, str | None] = {**renamed, **dict.fromkeys(changes.remove)}
        staying = set(classes) - set(wanted)
        conflicts.check_new_classes(set(changes.rename.values()) - set(classes), changes.expected)
        what = [
            f"Merged {old} into {new}" if new in staying else f"Renamed {old} to {new}"
            for old, new in renamed.items()
        ] + [f"Removed the class {name}" for name in changes.remove]
        changed = {
            sample: wanted[sample.true_label]
            for sample in labels.labelled(session, row.id)
            if sample.true_label in wanted
        }
        conflicts.check_labels(
            session, ClassNames(session, row.id), changed, changes.expected.labels
        )
        row.normal = renamed.get(row.normal or "", row.normal)
        kind: EditKind = "rename" if renamed else "remove"
        edit_id = _edit(access, session, row, kind, "; ".join(what), changed, renamed=wanted)
        return Changed(edit_id)


def delete_sample(access: Access, sample_id: str) -> None:
    """Also from every earlier version, and its name from every record. A folder that is sent
    again does not bring it back."""
    with access.changing("manage", exclusive=True) as (session, row):
        sample = find_sample(session, row, sample_id)
        learned = labels.last_edits(session, [sample])
        freed = consent.forget_sample(session, row, sample.id)
        erasure.erase_name(session, row, sample)
        states.forget(session, sample)
        image = Image(sample.file, "support", sample.true_label, sample.key, sample.size)
        removals.add(session, row.id, repeats.digests([image]))
        if sample.test:
            testing.rescore(row)
        # It may be what kept the first version back.
        what = "Deleted an image" if sample.true_label or not row.version else None
        _edit(access, session, row, "delete", what, {sample: None})
        freed += samples.remove(session, row.id, [sample.id])
        if sample.id in learned:
            tasks.refresh(session, row, forget=True)
    references.collect(access.backend, freed)


def restore(access: Access, number: int) -> Changed:
    """The next version has that one's labels and setup, and its model and effort unless that model
    is out of service."""
    with access.changing("manage") as (session, row):
        if (version := session.get(VersionRow, (row.id, number))) is None:
            detail = f"{row.name} has no version {number}. Its newest is {row.version}."
            raise NotFoundError("version_not_found", detail)
        then = {each.id: each.label for each in labels.of_version(session, row.id, number)}
        earlier = session.scalars(select(SampleRow).where(SampleRow.id.in_(list(then))))
        changed = {
            sample: then.get(sample.id)
            for sample in (*labels.labelled(session, row.id), *earlier)
            if sample.true_label != then.get(sample.id)
        }
        model = version.model_version
        if moves := model.usable and (model.id, version.effort) != (
            row.model_version_id,
            row.effort,
        ):
            card = ModelCard.model_validate(model.card)
            row.model_version_id, row.effort = model.id, version.effort
            row.benchmark = card.benchmark_or_default(row.benchmark)
        what = (
            f"Restored version {number}" if changed or moves or row.setup != version.setup else None
        )
        row.setup = version.setup
        if what and row.test_edits:  # A class may have come back, with its test images.
            testing.rescore(row)
        return Changed(_edit(access, session, row, "restore", what, changed, restored=number))


def learned_in(access: Access, changed: Changed) -> tuple[int | None, bool]:
    """The version that knows a change, and whether there is any point in waiting for one."""
    with access.reading("label") as (session, row):
        edit = session.get(EditRow, changed.edit_id) if changed.edit_id else None
        version = edit.version if edit else row.version
        return version, version is None and row.job.status != "failed"


def list_versions(access: Access, paging: Paging) -> Page[Version]:
    with access.reading("label") as (session, row):
        theirs = select(VersionRow).filter_by(classifier_id=row.id)
        page = page_of(session, theirs, (VersionRow.number,), paging, _version, descending=True)
        _add_figures(session, row, page.items)
        by_number = {version.version: version for version in page.items}
        edits = select(EditRow).filter_by(classifier_id=row.id).order_by(EditRow.id)
        for edit in session.scalars(edits.where(EditRow.version.in_(list(by_number)))):
            by_number[edit.version or 0].changes.append(
                Edit(
                    kind=edit.kind,
                    user=edit.user.name,
                    description=edit.description,
                    created_at=edit.created_at,
                )
            )
        return page


def scored_versions(access: Access) -> list[Version]:
    """Those with a score on the test set, newest first and without their changes."""
    with access.reading("label") as (session, row):
        numbers = Scorer(session, row.id).versions
        versions = [_version(session.get_one(VersionRow, (row.id, each))) for each in numbers]
        _add_figures(session, row, versions)
        return [version for version in versions if version.test]


def labels_of_version(access: Access, number: int) -> dict[str, str]:
    """By sample id."""
    with access.reading("label") as (session, row):
        return {image.id: image.label for image in labels.of_version(session, row.id, number)}


def _version(row: VersionRow) -> Version:
    return Version.model_validate(
        {
            "version": row.number,
            "created_at": row.created_at,
            "model": row.model_version.ref,
            "effort": row.effort,
            **row.setup.model_dump(),
            "labels": row.class_sizes,
            "changes": [],
            "result": row.result,
            "accuracy": accuracy_of(row),
            "gain": row.gain,
        }
    )


def _add_figures(session: Session, row: ClassifierRow, versions: Sequence[Version]) -> None:
    """Fill in what later changes, such as deleting a sample, do to earlier versions."""
    sizes = labels.sizes_by_version(session, row.id, [each.version for each in versions])
    scorer = Scorer(session, row.id)
    for each in versions:
        each.labels, each.test = sizes[each.version], scorer.score(each.version)


def _edit(
    access: Access,
    session: Session,
    row: ClassifierRow,
    kind: EditKind,
    description: str | None,
    changed: Mapping[SampleRow, str | None],
    *,
    renamed: dict[str, str | None] | None = None,
    restored: int | None = None,
) -> int | None:
    """Without a description nothing has changed, but an earlier edit may still be waiting."""
    if description:
        settings, user_id = access.backend.settings, access.caller.user_id
        edit = labels.edit(session, settings, row, user_id, (kind, description), changed)
        edit.renamed, edit.restored = renamed, restored
        if renamed or restored:  # The review queue's suggestions name the old classes.
            ranked = update(SampleRow).filter_by(classifier_id=row.id).where(SampleRow.rank >= 0)
            session.execute(ranked.values(suggestion=None))
    waiting = labels.newest_waiting_edit(session, row.id)
    if waiting or testing.unscored_version(session, row):
        maintenance.schedule(session, row)
    return waiting


def _labelled_copies(
    session: Session, row: ClassifierRow, originals: Sequence[SampleRow]
) -> dict[SampleRow, SampleRow]:
    """Other samples of these images that have a label, each with the sample that it copies."""
    by_key, named = {sample.key: sample for sample in originals}, set(originals)
    theirs = select(SampleRow).filter_by(classifier_id=row.id)
    same = theirs.where(SampleRow.key.in_(list(by_key)), SampleRow.true_label.is_not(None))
    return {copy: by_key[copy.key] for copy in session.scalars(same) if copy not in named}


def unknown_classes(absent: Iterable[str], classes: Iterable[str]) -> InvalidError:
    detail = f"It has no class {listing(sorted(absent))}. Its classes are {listing(list(classes))}."
    return InvalidError("unknown_class", detail)


def _describe(changed: Mapping[SampleRow, str | None]) -> str:
    if len(changed) > 1:
        classes = sorted({label or "no class" for label in changed.values()})
        return f"Labelled {counted(len(changed), 'image')} as {listing(classes)}"
    ((sample, label),) = changed.items()
    if label is None:
        return f"Withdrew the label {sample.true_label} from {sample.file}"
    before = f", which was {sample.true_label}" if sample.true_label else ""
    return f"Labelled {sample.file} as {label}{before}"
