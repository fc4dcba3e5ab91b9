"""Training jobs: starting, reading, cancelling and resuming them."""

from dataclasses import asdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.actions.auth import Caller
from hardshot.actions.models.registry import check_model_name, named_version
from hardshot.actions.training.datasets import find_dataset
from hardshot.actions.training.plans import check_data, make_plan
from hardshot.db.paging import Paging, page_of
from hardshot.db.tables import (
    BlobOwnerRow,
    DatasetRow,
    JobRow,
    ModelVersionRow,
    TrainingRow,
    new_id,
)
from hardshot.errors import ConflictError, InvalidError, NotFoundError, listing
from hardshot.jobs import lifecycle
from hardshot.jobs.dispatch import Dispatcher
from hardshot.jobs.kinds import Plan, Queue
from hardshot.process.logs import request_id
from hardshot.schemas import ModelRef, Page
from hardshot.schemas.admin import TrainingJob, TrainingProgress, TrainingRequest
from hardshot.storage.backend import Backend
from hardshot_models.spec.card import ModelCard
from hardshot_models.spec.forgetting import forgetting
from hardshot_models.spec.history import History
from hardshot_models.spec.splits import Split

USUAL_ALPHA = 0.05
# Far more than any step takes: the deadline is only for a job that hangs.
_ALLOWED_SECONDS_A_STEP = 120
_ALLOWED_SECONDS_TO_FINISH = 3600


def start_training(
    backend: Backend, dispatcher: Dispatcher, caller: Caller, parameters: TrainingRequest
) -> str:
    """Returns the job's id."""
    check_model_name(parameters.name)
    settings, job_id = backend.settings, new_id()
    with backend.db.exclusive() as session:  # As deleting a data set is.
        dataset = _dataset(session, parameters.dataset)
        base = named_version(session, parameters.base_model) if parameters.base_model else None
        plan = make_plan(
            parameters, ModelCard.model_validate(base.card).architecture if base else None
        )
        split, sizes = Split.model_validate(dataset.split), dataset.class_sizes
        job = JobRow(
            id=job_id,
            queue=Queue.TRAIN,
            user_id=caller.user_id,
            request_id=request_id(),
            total=plan.recipe.steps,
            allowed_seconds=_ALLOWED_SECONDS_TO_FINISH
            + plan.recipe.steps * _ALLOWED_SECONDS_A_STEP
            + sum(sizes.values()) * settings.deadline_seconds_per_image,
        )
        training = TrainingRow(
            job=job,
            name=parameters.name,
            dataset_id=dataset.id,
            dataset_name=dataset.name,
            base_version_id=base and base.id,
            plan=plan.model_dump(mode="json"),
            notes=check_data(dataset.name, split, sizes, plan.recipe),
            progress=TrainingProgress(steps=plan.recipe.steps).model_dump(),
            history=History().model_dump(),
        )
        session.add_all([BlobOwnerRow(id=job_id), training])
    dispatcher.wake(Queue.TRAIN)
    return job_id


def get_training(backend: Backend, job_id: str, alpha: float = USUAL_ALPHA) -> TrainingJob:
    with backend.db.read() as session:
        return _render(_find(session, job_id), alpha)


def list_training(backend: Backend, paging: Paging) -> Page[TrainingJob]:
    order = (TrainingRow.created_at, TrainingRow.id)
    with backend.db.read() as session:
        return page_of(session, select(TrainingRow), order, paging, _render, descending=True)


def cancel_training(backend: Backend, job_id: str) -> None:
    """Its worker notices at its next report. The checkpoint stays, for `resume_training`."""
    with backend.db.write() as session:
        _find(session, job_id)
        lifecycle.cancel(session, job_id)
    if (status := get_training(backend, job_id).status) != "cancelled":
        raise ConflictError("job_finished", f"The job has {status}, so there is nothing to cancel.")


def resume_training(backend: Backend, dispatcher: Dispatcher, job_id: str) -> None:
    with backend.db.exclusive() as session:
        row = _find(session, job_id)
        if row.job.status == "succeeded":
            raise ConflictError("job_finished", "The job has succeeded. Start another.")
        if row.dataset_id is None:
            detail = f"The job's data set {row.dataset_name} has been deleted. Start another job."
            raise ConflictError("dataset_deleted", detail)
        lifecycle.requeue(session, job_id)
    dispatcher.wake(Queue.TRAIN)


def _dataset(session: Session, name: str) -> DatasetRow:
    if row := find_dataset(session, name):
        return row
    names = session.scalars(select(DatasetRow.name).order_by(DatasetRow.name)).all()
    advice = f"Choose from: {listing(names)}." if names else "Upload one first."
    raise InvalidError("unknown_dataset", f"There is no data set '{name}'. {advice}")


def _find(session: Session, job_id: str) -> TrainingRow:
    if row := session.get(TrainingRow, job_id):
        return row
    raise NotFoundError("job_not_found", f"There is no training job {job_id}.")


def _render(row: TrainingRow, alpha: float | None = None) -> TrainingJob:
    plan, epochs = Plan.model_validate(row.plan), History.model_validate(row.history).epochs
    return TrainingJob.model_validate(
        plan.model_dump()
        | {
            "id": row.id,
            "name": row.name,
            "dataset": row.dataset_name,
            "strategy": plan.recipe.strategy,
            "base_model": _model_ref(row.base_version),
            "notes": row.notes,
            "created_at": row.created_at,
            "status": row.job.status,
            "progress": row.progress,
            "curves": [epoch.model_dump() for epoch in epochs],
            "tracked": alpha and [asdict(each) for each in forgetting(epochs, alpha)],
            "error": row.job.error,
            "model": _model_ref(row.model_version),
            "comparison": row.comparison,
        }
    )


def _model_ref(row: ModelVersionRow | None) -> ModelRef | None:
    return ModelRef(name=row.name, version=row.version) if row else None
