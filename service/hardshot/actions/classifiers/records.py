"""Reading, changing and deleting classifiers."""

from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.actions.classifiers import names
from hardshot.actions.classifiers.access import Access, Need, allows, role_in, visible
from hardshot.actions.classifiers.labelling import unknown_classes
from hardshot.actions.episodes.records import check_may_consent
from hardshot.actions.models.registry import ModelChoice, check_effort, choose_model
from hardshot.db.classifiers import ClassifierRow, VersionRow
from hardshot.db.paging import Paging, page_of
from hardshot.db.tables import UNFINISHED, ModelVersionRow, UserRow
from hardshot.jobs import maintenance
from hardshot.schemas import Page, Progress, SetupChanges
from hardshot.schemas.classifiers import Classifier, ClassifierUpdate
from hardshot.storage import consent, labels, references, tasks, testing
from hardshot.storage.backend import Backend
from hardshot.storage.class_names import ClassNames
from hardshot.storage.measurement import accuracy_of, settle_acceptance
from hardshot.storage.retention import remove_classifier
from hardshot.storage.scoring import Scorer
from hardshot_models.spec.card import ModelCard
from hardshot_models.spec.catalogue import Effort, StageName


def identify(access: Access) -> str:
    with access.reading("predict") as (_, row):
        return row.id


def get_classifier(access: Access, need: Need = "predict") -> Classifier:
    with access.reading(need) as (session, row):
        return _render(session, access.caller, row)


def stages_of(access: Access) -> list[StageName]:
    """Those of its model."""
    with access.reading("predict") as (_, row):
        return ModelCard.model_validate(row.model_version.card).stages


def is_idle(access: Access) -> bool:
    """Whether its job has nothing left to do."""
    with access.reading("predict") as (_, row):
        return row.job.status not in UNFINISHED


def has_threshold(access: Access) -> bool:
    """Whether its threshold was chosen for its newest version, or its job has given up."""
    with access.reading("manage") as (_, row):
        return row.evidence_version == row.version or row.job.status not in UNFINISHED


def list_classifiers(
    backend: Backend, caller: Caller, paging: Paging, *, mine: bool = False
) -> Page[Classifier]:
    query = visible(caller, as_member=mine)
    order = (ClassifierRow.created_at, ClassifierRow.id)
    with backend.db.read() as session:
        return page_of(
            session, query, order, paging, lambda r: _render(session, caller, r), descending=True
        )


def update_classifier(access: Access, changes: ClassifierUpdate) -> None:
    """Apply the changes, and retry the classifier's job if it has failed."""
    given, choice = changes.model_fields_set, None
    with access.reading("manage") as (_, row):
        owner = row.user_id
    if "model" in given:
        choice = choose_model(
            access.backend,
            access.caller,
            changes.model,
            None,
            row.benchmark,
            preferred_effort=row.effort,
        )
    freed: list[str] = []
    with access.backend.db.exclusive() as session:
        session.get_one(UserRow, owner, with_for_update={"key_share": True})  # Names, in turn.
        row = access.lock(session, "manage")
        if "name" in given and changes.name != row.name:
            names.rename(session, row, changes.name, access.caller.user_id)
        if given & {"precision", "class_precision", "min_confidence"}:
            _ask_for_precision(session, row, changes)
        if changes.allow_training:
            check_may_consent(borrowed=row.borrowed or owner != access.caller.user_id)
            consent.give(session, row)
        elif "allow_training" in given and row.allow_training:
            freed = consent.withdraw(session, access.find(session, "own"))
        _change_model(access, session, row, choice, changes.effort if "effort" in given else None)
        _change_setup(access, session, row, changes)
        if maintenance.next_step(session, row):
            maintenance.schedule(session, row)
        if "name" in given:
            tasks.refresh(session, row)
    access.wake()
    references.collect(access.backend, freed)


def _change_model(
    access: Access,
    session: Session,
    row: ClassifierRow,
    choice: ModelChoice | None,
    effort: Effort | None,
) -> None:
    """Another model or another effort is an edit, which gives a new version."""
    model = session.get_one(ModelVersionRow, choice.version_id if choice else row.model_version_id)
    if effort:
        check_effort(model, effort)
    what = []
    if choice and choice.version_id != row.model_version_id:
        row.model_version_id, row.benchmark = choice.version_id, choice.benchmark
        effort = effort or choice.effort
        what.append(f"Moved to the model {model.ref}")
    if effort and effort != row.effort:
        row.effort = effort
        what.append(f"Set the effort to {effort}")
    if what:
        settings, user_id = access.backend.settings, access.caller.user_id
        labels.edit(session, settings, row, user_id, ("model", "; ".join(what)), {})


def _change_setup(
    access: Access, session: Session, row: ClassifierRow, changes: SetupChanges
) -> None:
    """That too is an edit."""
    setup = changes.applied_to(row.setup)
    if changes.confirm:
        good = labels.good_parts(session, row.id, setup.normal)
        labels.check_confirmed(changes.confirm, good, setup.normal)
    if what := "; ".join(each[0].upper() + each[1:] for each in setup.changes_from(row.setup)):
        if row.test_edits and setup.normal != row.normal:  # Other test images may count.
            testing.rescore(row)
        row.setup = setup
        labels.edit(
            session, access.backend.settings, row, access.caller.user_id, ("model", what), {}
        )


def _ask_for_precision(session: Session, row: ClassifierRow, changes: ClassifierUpdate) -> None:
    if "precision" in changes.model_fields_set:
        row.precision = changes.precision
    if "min_confidence" in changes.model_fields_set:
        row.min_confidence = changes.min_confidence or 0
    if changes.class_precision:
        names = ClassNames(session, row.id)
        if absent := changes.class_precision.keys() - names.classes:
            raise unknown_classes(absent, names.classes)
        # A class that has been removed keeps its own, for a restore may bring it back.
        others = [each for each in row.class_precision if not names.precisions([each])]
        today = names.precisions(row.class_precision) | changes.class_precision
        row.class_precision = others + [
            [name, names.class_edits, precision] for name, precision in today.items() if precision
        ]
    if row.acceptance:
        settle_acceptance(session, row)


def delete_classifier(access: Access) -> None:
    """Delete a classifier, and every image that nothing else uses."""
    with access.changing("own", exclusive=True) as (session, row):
        freed = remove_classifier(session, row.id)
    references.collect(access.backend, freed)


def _render(session: Session, caller: Caller, row: ClassifierRow) -> Classifier:
    sizes = labels.class_sizes(session, row.id)
    assessed = session.get(VersionRow, (row.id, row.assessed_version))
    role, result = role_in(session, caller, row), assessed.result if assessed else None
    stricter = row.class_precision
    return Classifier.model_validate(
        {
            "id": row.id,
            "name": row.name,
            "user": row.user.name,
            "role": role,
            "created_at": row.created_at,
            "status": _status(row),
            "progress": Progress.model_validate(row.job, from_attributes=True),
            "error": row.job.error,
            "version": row.version or None,
            "learning": labels.newest_waiting_edit(session, row.id) is not None,
            "model": row.model_version.ref,
            "effort": row.effort,
            **row.setup.model_dump(),
            "benchmark": row.benchmark,
            "classes": list(sizes),
            "labels": sizes,
            "class_edits": len(labels.class_edits(session, row.id)),
            "predictions": row.predictions,
            "precision": row.precision,
            "class_precision": ClassNames(session, row.id).precisions(stricter) if stricter else {},
            "min_confidence": row.min_confidence,
            "acceptance": row.acceptance,
            "accuracy": accuracy_of(assessed),
            "result": result if allows(role, "label") else result and result | {"findings": []},
            "test": Scorer(session, row.id).current() if row.test_edits else None,
            "test_images": testing.size(session, row.id),
            "testing": testing.unscored_version(session, row) is not None,
            "assessed_version": row.assessed_version or None,
            "warnings": row.warnings if allows(role, "label") else [],
            "allow_training": row.allow_training,
        }
    )


def _status(row: ClassifierRow) -> str:
    """The status that users see. It stays `succeeded` while the job is queued for later changes."""
    if row.job.status not in UNFINISHED:
        return row.job.status
    if row.assessed_version:
        return "succeeded"
    return "running" if row.job.attempt else "queued"
