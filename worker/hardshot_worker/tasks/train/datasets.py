"""A stored data set, as the library reads one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import torch
from sqlalchemy import select
from sqlalchemy.orm import Session
from torch import Tensor

from hardshot.db.tables import DatasetImageRow, DatasetRow
from hardshot.jobs import lifecycle
from hardshot.storage import references
from hardshot.storage.backend import Backend
from hardshot.storage.blobs import BlobStore
from hardshot_models.embedding.embedder import Embedder
from hardshot_models.model import Model
from hardshot_models.spec.datasets import ImageDataset, ImageFile
from hardshot_models.spec.splits import Split
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.cache import embed_images
from hardshot_worker.tasks.train.reporter import SLICE_SECONDS


@dataclass(frozen=True)
class StoredImage:
    file: str
    key: str
    blobs: BlobStore = field(repr=False)

    @property
    def name(self) -> str:
        return self.key

    def read_bytes(self) -> bytes:
        return self.blobs.read(self.key)

    def __str__(self) -> str:
        return self.file


def open_stored(backend: Backend, dataset_id: str) -> ImageDataset:
    files: dict[str, list[StoredImage]] = {}
    listed = select(DatasetImageRow).where(DatasetImageRow.dataset_id == dataset_id)
    with backend.db.read() as session:
        row = session.get_one(DatasetRow, dataset_id)
        for image in session.scalars(listed.order_by(DatasetImageRow.position)):
            files.setdefault(image.label, []).append(
                StoredImage(image.file, image.key, backend.blobs)
            )
    return ImageDataset(row.name, files, Split.model_validate(row.split))


def cached_embeddings(attempt: Attempt, model: Model, files: Sequence[ImageFile]) -> Tensor:
    """A frozen encoder's, from the cache that episodes use too."""
    images = cast(Sequence[StoredImage], files)

    def record(session: Session, done: int, fresh: int) -> None:
        if fresh:
            lifecycle.forgive_crashes(session, attempt.claim)

    embedder = Embedder(model, attempt.backend.settings.runtime)
    # Referenced, so that deleting the data set just after a cancel leaves no thumbnail behind.
    with references.temporary(attempt.backend, (image.key for image in images)):
        embedded = embed_images(attempt, [(embedder, images)], record, slice_seconds=SLICE_SECONDS)
    return torch.from_numpy(np.stack([embedded[image.key].vector for image in images]))
