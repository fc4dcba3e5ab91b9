"""Promoting a model version, behind the gate of its comparisons; and withdrawing and deleting."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.actions.models.registry import render_version
from hardshot.db.classifiers import ClassifierRow, VersionRow
from hardshot.db.tables import (
    UNFINISHED,
    DefaultModelRow,
    EpisodeRow,
    JobRow,
    ModelVersionRow,
    TrainingRow,
    now,
)
from hardshot.errors import ConflictError, NotFoundError, listing
from hardshot.schemas import ModelRef, ModelVersion
from hardshot.schemas.admin import Comparison, PairedComparison, Promotion
from hardshot.storage import references, versions
from hardshot.storage.backend import Backend
from hardshot_models.spec.card import ModelCard, read_card, shipped_models


def promote(backend: Backend, name: str, version: int, parameters: Promotion) -> ModelVersion:
    """To roll back, promote the earlier version. That needs no force."""
    with backend.db.exclusive() as session:
        row, default = _find(session, f"{name}@{version}"), versions.find_default(session)
        as_default = parameters.default or name == default.name
        if not parameters.force:
            _check_gate(session, row, default if as_default and row is not default else None)
        if row.promoted_at:
            _note_rollback(versions.find_version(session, name), row)
        if as_default and row.default_at:
            _note_rollback(default, row)
        if as_default:
            default.default_at = now()
            row.default_at = now()
            session.merge(DefaultModelRow(id=1, name=name))
        versions.make_promoted(session, row)
        session.flush()
        return render_version(session, row)


def withdraw_name(backend: Backend, name: str) -> None:
    """Leave the name with no promoted version."""
    with backend.db.exclusive() as session:
        row = _find(session, name)
        if row.name != name:
            raise NotFoundError("model_not_found", f"Withdraw the name alone: {row.name}.")
        if name == versions.default_name(session):
            raise ConflictError("default_model", f"{name} is the default. Choose another first.")
        row.promoted = False


def delete_version(backend: Backend, name: str, version: int) -> None:
    """Delete its weights and banks. Its episodes keep their results."""
    with backend.db.exclusive() as session:
        row = _find(session, model := f"{name}@{version}")
        if row.promoted:
            detail = f"{model} is promoted. Promote another version or withdraw the name first."
            raise ConflictError("model_promoted", detail)
        if is_shipped(row):
            raise ConflictError("shipped_model", f"{model} comes with Hardshot, and stays.")
        needing = (
            select(EpisodeRow.id)
            .filter_by(model_version_id=row.id)
            .union_all(
                select(TrainingRow.id).where(
                    (TrainingRow.base_version_id == row.id)
                    | (TrainingRow.model_version_id == row.id)
                )
            )
        )
        unfinished = select(JobRow.id).where(JobRow.status.in_(UNFINISHED), JobRow.id.in_(needing))
        if job_id := session.scalar(unfinished.limit(1)):
            detail = f"The job {job_id} is using {model}. Try again when it has ended."
            raise ConflictError("model_in_use", detail)
        newest = select(VersionRow.model_version_id).where(
            VersionRow.classifier_id == ClassifierRow.id, VersionRow.number == ClassifierRow.version
        )
        uses = (ClassifierRow.model_version_id == row.id) | (newest.scalar_subquery() == row.id)
        if names := session.scalars(select(ClassifierRow.name).where(uses)).all():
            detail = f"These classifiers use {model}: {listing(names)}. Move them to another first."
            raise ConflictError("model_in_use", detail)
        row.deleted_at = now()
        keys = [file.sha256 for file in ModelCard.model_validate(row.card).files]
        freed = references.remove(session, row.id, keys)
    references.collect(backend, freed)


def predecessor(
    session: Session, row: ModelVersionRow, *, as_default: bool
) -> ModelVersionRow | None:
    """What to promote in order to roll this version back."""
    since = ModelVersionRow.default_at if as_default else ModelVersionRow.promoted_at
    others = select(ModelVersionRow).where(since.is_not(None), ModelVersionRow.id != row.id)
    if not as_default:
        others = others.where(ModelVersionRow.name == row.name)
    return session.scalar(others.where(versions.EXISTS).order_by(since.desc()).limit(1))


def is_shipped(row: ModelVersionRow) -> bool:
    folder = shipped_models().get(row.name)
    return folder is not None and read_card(folder).digest == row.digest


def _find(session: Session, model: str) -> ModelVersionRow:
    if row := versions.find_version(session, model):
        return row
    detail = f"There is no {'model' if '@' in model else 'promoted version of'} {model}."
    raise NotFoundError("model_not_found", f"{detail} GET /v1/models lists the versions.")


def _note_rollback(outgoing: ModelVersionRow | None, row: ModelVersionRow) -> None:
    if outgoing and outgoing.created_at > row.created_at and not is_shipped(outgoing):
        outgoing.rolled_back_at = now()


def _check_gate(session: Session, row: ModelVersionRow, default: ModelVersionRow | None) -> None:
    """`default` is the one that it would replace. A place that it has held needs no check."""
    job = session.scalar(select(TrainingRow).filter_by(model_version_id=row.id))
    stored = [job.comparison, job.default_comparison] if job else []
    comparisons = [Comparison.model_validate(each) for each in stored if each]
    new_default = default is not None and not row.default_at
    if row.consent_withdrawn and (new_default or not row.promoted_at):
        raise ConflictError(
            "consent_withdrawn",
            f"{row.name}@{row.version} was trained on images that have since been withdrawn. "
            "Retrain without them. To promote it all the same, force it.",
        )
    if comparisons and (new_default or not row.promoted_at):
        _refuse_worse(row, comparisons[0].reference, comparisons[0].dataset, "its own data set")
    if default is None or not new_default or is_shipped(row):
        return
    baseline = default.ref
    found = [c for c in comparisons if c.reference == baseline and (c.dataset or c.mixed)]
    if not found:
        advice = (
            f"Run `hardshot admin jobs compare {job.id}`"
            if job and job.dataset_id
            else "Try it on your own episodes"
        )
        raise ConflictError(
            "not_compared",
            f"{row.name}@{row.version} has not been compared with {baseline}, the default that it "
            f"would replace. {advice} first. To promote it all the same, force it.",
        )
    _refuse_worse(row, baseline, found[-1].dataset, "its own data set")
    _refuse_worse(row, baseline, found[-1].mixed, "'mixed', which counts for the default")


def _refuse_worse(
    row: ModelVersionRow, baseline: ModelRef, paired: PairedComparison | None, where: str
) -> None:
    if paired and paired.verdict == "worse":
        mean, tail = paired.mean, paired.hard_tail
        raise ConflictError(
            "worse_model",
            f"{row.name}@{row.version} is worse than {baseline} on "
            f"{where}: {mean.candidate:.1%} right against {mean.reference:.1%}, and on the "
            f"hardest episodes {tail.candidate:.1%} against {tail.reference:.1%}. "
            "To promote it all the same, force it.",
        )
