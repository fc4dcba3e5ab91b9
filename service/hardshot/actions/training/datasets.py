"""Data sets to train on. One is immutable, and keeps its split."""

import re
from collections import Counter

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from hardshot.db.paging import Paging, page_of
from hardshot.db.tables import UNFINISHED, DatasetImageRow, DatasetRow, JobRow, TrainingRow
from hardshot.errors import ConflictError, InvalidError, NotFoundError
from hardshot.intake.dataset import ClassImages
from hardshot.schemas import Page
from hardshot.schemas.admin import PLAIN_NAME, Dataset
from hardshot.storage import references
from hardshot.storage.backend import Backend
from hardshot_models.spec.card import MIXED
from hardshot_models.spec.splits import PARTS


def admit_dataset(backend: Backend, name: str) -> None:
    """Refuse what can be refused before the images are read."""
    if not re.fullmatch(PLAIN_NAME, name):
        detail = f"'{name}' cannot name a data set. Use up to 64 letters, digits, '.', '_' and '-'."
        raise InvalidError("invalid_request", detail)
    if name == MIXED:
        raise InvalidError("reserved_name", f"'{MIXED}' is a benchmark's name. Choose another.")
    with backend.db.read() as session:
        _check_free(session, name)


def create_dataset(backend: Backend, name: str, content: ClassImages) -> Dataset:
    paths = {image.content.key: image.content.path for image in content.images}
    with references.temporary(backend, paths) as owner:
        backend.blobs.put_files(paths)
        with backend.db.exclusive() as session:
            _check_free(session, name)
            references.make_permanent(session, owner)
            row = DatasetRow(
                id=owner,
                name=name,
                split=content.split.model_dump(mode="json"),
                class_sizes=dict(sorted(Counter(image.label for image in content.images).items())),
                skipped=content.skipped,
            )
            session.add(row)
            session.flush()
            images = [
                {
                    "dataset_id": owner,
                    "position": n,
                    "file": i.file,
                    "label": i.label,
                    "key": i.content.key,
                }
                for n, i in enumerate(content.images)
            ]
            session.execute(insert(DatasetImageRow), images)
    return _render(row)


def list_datasets(backend: Backend, paging: Paging) -> Page[Dataset]:
    with backend.db.read() as session:
        return page_of(session, select(DatasetRow), (DatasetRow.name,), paging, _render)


def delete_dataset(backend: Backend, name: str) -> None:
    """The models that were trained on it stay."""
    with backend.db.exclusive() as session:  # As starting or resuming a job is.
        row = find_dataset(session, name)
        if row is None:
            raise NotFoundError("dataset_not_found", f"There is no data set '{name}'.")
        using = select(TrainingRow.id).where(
            TrainingRow.dataset_id == row.id, TrainingRow.job.has(JobRow.status.in_(UNFINISHED))
        )
        if job_id := session.scalar(using):
            detail = f"The training job {job_id} is using {name}. Cancel it, or wait for its end."
            raise ConflictError("dataset_in_use", detail)
        # Without it they can never be resumed, so their checkpoints go too.
        jobs = session.scalars(select(TrainingRow.id).where(TrainingRow.dataset_id == row.id)).all()
        session.execute(delete(DatasetRow).where(DatasetRow.id == row.id))
        freed = [key for owner in (row.id, *jobs) for key in references.release(session, owner)]
    references.collect(backend, freed)


def find_dataset(session: Session, name: str) -> DatasetRow | None:
    return session.scalar(select(DatasetRow).where(DatasetRow.name == name))


def _check_free(session: Session, name: str) -> None:
    if find_dataset(session, name):
        detail = f"There is a data set called {name} already. Delete it, or choose another name."
        raise ConflictError("dataset_exists", detail)


def _render(row: DatasetRow) -> Dataset:
    return Dataset(
        name=row.name,
        created_at=row.created_at,
        images=sum(row.class_sizes.values()),
        classes=row.class_sizes,
        split={part: row.split[part] for part in PARTS},
        skipped=row.skipped,
    )
