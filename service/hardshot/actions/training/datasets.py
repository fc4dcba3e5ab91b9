"""Data sets to train on. One keeps its split, and changes only where consent is withdrawn."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session

from hardshot.actions.pictures import thumbnail
from hardshot.actions.training.fitness import check_trainable
from hardshot.actions.uploads import accept
from hardshot.db.paging import Paging, page_of
from hardshot.db.tables import (
    UNFINISHED,
    DatasetImageRow,
    DatasetRow,
    EpisodeRow,
    EpisodeUseRow,
    JobRow,
    TrainingRow,
    now,
)
from hardshot.errors import ConflictError, InvalidError, NotFoundError
from hardshot.intake.dataset import ClassImages, note
from hardshot.schemas import Page
from hardshot.schemas.admin import PLAIN_NAME, Dataset
from hardshot.schemas.bounds import first_files
from hardshot.schemas.uploads import Reading
from hardshot.storage import references
from hardshot.storage.backend import Backend
from hardshot.storage.datasets import count_images, open_tasks
from hardshot_models.spec.card import MIXED
from hardshot_models.spec.splits import PARTS

_CHARACTERS_OF_SKIPPED_FILES = 8_000
_IMAGE_COLUMNS = ("file", "label", "key", "part", "task", "user_id")


def admit_dataset(backend: Backend, name: str) -> None:
    """Refuse what can be refused before the images are read."""
    if not re.fullmatch(PLAIN_NAME, name):
        detail = f"'{name}' cannot name a data set. Use up to 64 letters, digits, '.', '_' and '-'."
        raise InvalidError("invalid_request", detail)
    if name == MIXED:
        raise InvalidError("reserved_name", f"'{MIXED}' is a benchmark's name. Choose another.")
    with backend.db.read() as session:
        _check_free(session, name)


def create_dataset(
    backend: Backend, name: str, content: ClassImages, dry_run: bool
) -> Dataset | Reading:
    if dry_run:  # Otherwise `add_dataset` makes this check, on the stored images.
        remarks = check_trainable(name, [content.for_training(name)])
        content = replace(content, warnings=[*content.warnings, *map(note, remarks)])
    images = [
        DatasetImageRow(file=i.file, label=i.label, key=i.key, part=content.parts.get(i.file))
        for i in content.images
    ]
    skipped = first_files(content.skipped, _CHARACTERS_OF_SKIPPED_FILES)
    notes = [warning.message for warning in content.warnings if warning.code != "skipped_file"]
    if len(skipped) < len(content.skipped):
        notes.append(f"{len(content.skipped):,} files were skipped. Only the first are listed.")
    row = DatasetRow(
        name=name, split=content.split.model_dump(mode="json"), skipped=skipped, notes=notes
    )

    def add(session: Session, dataset_id: str) -> None:
        row.id = dataset_id
        add_dataset(session, backend, row, images)

    made = accept(backend, content, None, lambda s: _check_free(s, name), add, dry_run=dry_run)
    if isinstance(made, Reading):
        return made
    with backend.db.read() as session:
        return _render(session, row)


def add_dataset(
    session: Session, backend: Backend, row: DatasetRow, images: Sequence[DatasetImageRow]
) -> Dataset:
    """Add a data set, or raise if it cannot be trained on. Call in an exclusive transaction."""
    _check_free(session, row.name)
    row.class_sizes, row.by_images = {}, any(image.part for image in images)
    session.add(row)
    session.flush()
    rows = [
        {name: getattr(image, name) for name in _IMAGE_COLUMNS}
        | {"dataset_id": row.id, "position": position}
        for position, image in enumerate(images)
    ]
    if rows:  # In bulk, since every other writer may be waiting.
        session.connection().execute(insert(DatasetImageRow), rows)
    count_images(session, row)
    row.notes = [*row.notes, *check_trainable(row.name, open_tasks(session, backend.blobs, row))]
    return _render(session, row)


def get_thumbnail(backend: Backend, name: str, position: int) -> bytes:
    """The thumbnail of a data set's image, which exists once a worker has read it."""
    with backend.db.read() as session:
        row = find_dataset(session, name)
        image = row and session.get(DatasetImageRow, (row.id, position))
    with contextlib.suppress(FileNotFoundError):
        if image:
            return thumbnail(backend, image.key, image.file)
    raise NotFoundError("image_not_found", f"{name} has no thumbnail number {position}.")


def free_name(backend: Backend) -> str:
    """An unused name, for a data set of episodes whose request gives none."""
    stem = f"episodes-{now():%F}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    with backend.db.read() as session:
        return next(name for name in names if find_dataset(session, name) is None)


def list_datasets(backend: Backend, paging: Paging) -> Page[Dataset]:
    with backend.db.read() as session:
        return page_of(
            session,
            select(DatasetRow),
            (DatasetRow.name,),
            paging,
            lambda row: _render(session, row),
        )


def delete_dataset(backend: Backend, name: str) -> None:
    """Delete a data set and its jobs' checkpoints. The models that were trained on it stay."""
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


def _render(session: Session, row: DatasetRow) -> Dataset:
    sizes = {p: sum(row.class_sizes[name] for name in row.split[p]) for p in PARTS}
    if row.by_images:
        counts = select(DatasetImageRow.part, func.count()).filter_by(dataset_id=row.id)
        counted = dict(session.execute(counts.group_by(DatasetImageRow.part)).all())
        sizes = {part: counted.get(part, 0) for part in PARTS}
    originals = select(func.count(EpisodeRow.original_id.distinct()))
    sources = originals.join(EpisodeUseRow).where(EpisodeUseRow.owner_id == row.id)
    return Dataset(
        name=row.name,
        created_at=row.created_at,
        images=sum(row.class_sizes.values()),
        classes=row.class_sizes,
        split={part: row.split[part] for part in PARTS},
        skipped=row.skipped,
        split_by="images" if row.by_images else "classes",
        part_images={str(part): size for part, size in sizes.items()},
        episodes=session.scalars(sources).one(),
        notes=row.notes,
    )
