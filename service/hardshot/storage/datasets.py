"""Stored data sets: their images by task, class and part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.db.tables import DatasetImageRow, DatasetRow
from hardshot.storage.blobs import BlobStore, DamagedFileError
from hardshot_models.spec.card import Part
from hardshot_models.spec.datasets import ImageDataset
from hardshot_models.spec.splits import PARTS, Split


@dataclass(frozen=True)
class StoredImage:
    file: str
    key: str
    position: int
    blobs: BlobStore = field(repr=False)

    @property
    def name(self) -> str:
        return self.key

    def read_bytes(self) -> bytes:
        try:
            return self.blobs.read(self.key)
        except DamagedFileError:
            raise DamagedFileError([self.file]) from None

    def __str__(self) -> str:
        return self.file


def open_tasks(session: Session, blobs: BlobStore, row: DatasetRow) -> list[ImageDataset]:
    """As the library reads it: one data set for each task."""
    files: dict[str, dict[str, list[StoredImage]]] = {}
    parts: dict[str, dict[str, list[Part]]] = {}
    for image in images_of(session, row.id):
        task, stored = (
            image.task or row.name,
            StoredImage(image.file, image.key, image.position, blobs),
        )
        files.setdefault(task, {}).setdefault(image.label, []).append(stored)
        if image.part:
            parts.setdefault(task, {}).setdefault(image.label, []).append(image.part)
    split = Split.model_validate(row.split)
    return [ImageDataset(task, files[task], split, parts.get(task), row.name) for task in files]


def images_of(session: Session, dataset_id: str) -> Sequence[DatasetImageRow]:
    listed = select(DatasetImageRow).where(DatasetImageRow.dataset_id == dataset_id)
    return session.scalars(listed.order_by(DatasetImageRow.position)).all()


def count_images(session: Session, row: DatasetRow) -> None:
    """Bring the row's classes and split up to date with its images."""
    named = [
        (f"{image.task}/{image.label}" if image.task else image.label, image.part)
        for image in images_of(session, row.id)
    ]
    row.class_sizes = dict(sorted(Counter(name for name, _ in named).items()))
    if row.by_images:
        row.split = row.split | {
            part: sorted({name for name, own in named if own == part}) for part in PARTS
        }
