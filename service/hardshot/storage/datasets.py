"""Stored data sets: their images by task, class and part."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Row, func, select
from sqlalchemy.orm import Session

from hardshot.db.database import in_batches
from hardshot.db.tables import (
    DatasetImageRow,
    DatasetRow,
    EmbeddingRow,
    ModelVersionRow,
    TrainedImageRow,
)
from hardshot.storage.blobs import BlobStore, DamagedFileError
from hardshot_models.copies.signature import Signature
from hardshot_models.copies.splits import (
    FEWEST_IMAGES,
    SplitImage,
    split_images,
)
from hardshot_models.spec.card import Part
from hardshot_models.spec.datasets import ImageDataset, shuffle_key
from hardshot_models.spec.splits import FEWEST_IN_A_PART, PARTS, Split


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


def open_tasks(
    session: Session, blobs: BlobStore, row: DatasetRow, unseen_by: Collection[str | None] = ()
) -> list[ImageDataset]:
    """Open a stored data set for the library, as one `ImageDataset` for each task. In a split by
    images, none is held out that the model versions with the ids `unseen_by` were trained on."""
    trained = select(TrainedImageRow.key).where(TrainedImageRow.model_version_id.in_(unseen_by))
    seen = set(session.scalars(trained))
    files: dict[str, dict[str, list[StoredImage]]] = {}
    parts: dict[str, dict[str, list[Part]]] = {}
    for image in images_of(session, row.id):
        task, stored = (
            image.task or row.name,
            StoredImage(image.file, image.key, image.position, blobs),
        )
        files.setdefault(task, {}).setdefault(image.label, []).append(stored)
        if image.part:
            part: Part = "train" if image.key in seen else image.part
            parts.setdefault(task, {}).setdefault(image.label, []).append(part)
    split = Split.model_validate(row.split)
    return [ImageDataset(task, files[task], split, parts.get(task), row.name) for task in files]


def images_of(session: Session, dataset_id: str) -> Sequence[Row[Any]]:
    """Plain rows, which load several times as fast as the table's objects."""
    listed = select(DatasetImageRow.__table__).filter_by(dataset_id=dataset_id)
    return session.execute(listed.order_by(DatasetImageRow.position)).all()


def trained_on(session: Session) -> dict[str, str]:
    """By image key, a model version that was trained on it and can still be a base or baseline."""
    usable = select(TrainedImageRow.key, ModelVersionRow.name, ModelVersionRow.version)
    rows = session.execute(usable.join(ModelVersionRow).where(~ModelVersionRow.consent_withdrawn))
    return {key: f"{name}@{version}" for key, name, version in rows}


def assign_parts(session: Session, images: Sequence[DatasetImageRow]) -> bool:
    """Give a part to each image that has none, holding out none that is `trained_on`. Returns
    False if it cannot, because an image has no fingerprint."""
    known = _signatures(session, [image.key for image in images])
    if not all(image.key in known for image in images):
        return False
    seen, unsplit = trained_on(session), []
    for image in images:
        settled = image.part or ("train" if image.key in seen else None)
        unsplit.append(SplitImage((image.task, image.label), known[image.key], settled))
    for image, part in zip(images, split_images(unsplit), strict=True):
        image.part = part
    return True


def _signatures(session: Session, keys: Sequence[str]) -> dict[str, Signature]:
    """Of the images that any encoder has embedded, with a speckle where one was measured."""
    stored = select(EmbeddingRow.image_key, EmbeddingRow.fingerprint, EmbeddingRow.measurements)
    found: dict[str, Signature] = {}
    for batch in in_batches(keys):
        some = stored.where(EmbeddingRow.image_key.in_(batch)).order_by(EmbeddingRow.encoder_digest)
        for key, fingerprint, measured in session.execute(some):
            match measured:
                case [width, height, _, _, speckle, *_]:
                    found[key] = Signature(fingerprint, speckle, width * height)
                case _:
                    found.setdefault(key, Signature(fingerprint))
    return found


def split_again(
    session: Session, row: DatasetRow, classes: Collection[tuple[str | None, str]]
) -> None:
    """Of these tasks' classes, which have lost images, split anew any that is short in a part."""
    own = select(DatasetImageRow).filter_by(dataset_id=row.id)
    for task in {task for task, _ in classes}:
        images = session.scalars(own.filter_by(task=task)).all()
        sizes, parts = Counter(i.label for i in images), Counter((i.label, i.part) for i in images)
        short = {
            label
            for label, size in sizes.items()
            if (task, label) in classes
            and size >= FEWEST_IMAGES
            and any(parts[label, part] < FEWEST_IN_A_PART for part in PARTS)
        }
        ordered = sorted(images, key=lambda image: shuffle_key(image.key))
        drafts = [
            DatasetImageRow(key=i.key, label=i.label, part=None if i.label in short else i.part)
            for i in ordered
            if short
        ]
        if drafts and assign_parts(session, drafts):
            for image, draft in zip(ordered, drafts, strict=True):
                if image.label in short:
                    image.part = draft.part
    session.flush()


def count_images(session: Session, row: DatasetRow) -> None:
    """Bring the row's classes and split up to date with its images."""
    group = (DatasetImageRow.task, DatasetImageRow.label, DatasetImageRow.part)
    counts = select(*group, func.count()).filter_by(dataset_id=row.id).group_by(*group)
    sizes, names = Counter[str](), defaultdict[Part | None, set[str]](set)
    for task, label, part, count in session.execute(counts):
        sizes[name := f"{task}/{label}" if task else label] += count
        names[part].add(name)
    row.class_sizes = dict(sorted(sizes.items()))
    if row.by_images:
        row.split = row.split | {part: sorted(names[part]) for part in PARTS}
