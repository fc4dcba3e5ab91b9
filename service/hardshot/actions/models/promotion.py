"""Promoting a model version, behind the gate of its comparison."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.actions.models.registry import render_version
from hardshot.db.tables import DefaultModelRow, ModelVersionRow, TrainingRow, now
from hardshot.errors import ConflictError, NotFoundError
from hardshot.schemas import ModelVersion
from hardshot.schemas.admin import Comparison, Promotion
from hardshot.storage import versions
from hardshot.storage.backend import Backend


def promote(backend: Backend, name: str, version: int, parameters: Promotion) -> ModelVersion:
    """To roll back, promote the earlier version. That needs no force."""
    with backend.db.exclusive() as session:
        row = versions.find_version(session, f"{name}@{version}")
        if row is None:
            detail = f"There is no model {name}@{version}. GET /v1/models lists the versions."
            raise NotFoundError("model_not_found", detail)
        default = versions.default_name(session)
        as_default = parameters.default or name == default
        made_by = select(TrainingRow.comparison).where(TrainingRow.model_version_id == row.id)
        if not parameters.force and (comparison := session.scalar(made_by)):
            _check_gate(row, Comparison.model_validate(comparison), as_default=as_default)
        if as_default and (outgoing := versions.find_version(session, default)):
            outgoing.default_at = now()
        versions.make_promoted(session, row)
        if as_default:
            row.default_at = now()
            session.merge(DefaultModelRow(id=1, name=name))
        session.flush()
        return render_version(session, row)


def predecessor(
    session: Session, row: ModelVersionRow, *, as_default: bool
) -> ModelVersionRow | None:
    """What to promote in order to roll this version back."""
    since = ModelVersionRow.default_at if as_default else ModelVersionRow.promoted_at
    others = select(ModelVersionRow).where(since.is_not(None), ModelVersionRow.id != row.id)
    if not as_default:
        others = others.where(ModelVersionRow.name == row.name)
    return session.scalar(others.order_by(since.desc()).limit(1))


def _check_gate(row: ModelVersionRow, comparison: Comparison, *, as_default: bool) -> None:
    new_default = as_default and not row.default_at
    for where, paired, counts in (
        ("its own data set", comparison.dataset, new_default or not row.promoted_at),
        ("'mixed', which counts for the default", comparison.mixed, new_default),
    ):
        if counts and paired and paired.verdict == "worse":
            baseline, mean, tail = comparison.reference, paired.mean, paired.hard_tail
            raise ConflictError(
                "worse_model",
                f"{row.name}@{row.version} is worse than {baseline} on "
                f"{where}: {mean.candidate:.1%} right against {mean.reference:.1%}, and on the "
                f"hardest episodes {tail.candidate:.1%} against {tail.reference:.1%}. "
                "To promote it all the same, force it.",
            )
