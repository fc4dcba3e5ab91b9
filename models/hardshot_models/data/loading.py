"""Reading one part of some data sets into a pool, as pixels or as embeddings."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hardshot_models.data.datasets import read_frame
from hardshot_models.data.episodes import Pool
from hardshot_models.encoders.backbones import quick_backbone
from hardshot_models.encoders.backbones.base import Backbone
from hardshot_models.encoders.cache import EmbeddingFolder, embed_cached
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.names import embed_names
from hardshot_models.images import Pixels, cache_key
from hardshot_models.network import FewShotNetwork
from hardshot_models.spec.card import Part
from hardshot_models.spec.datasets import ImageDataset, ImageFile
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.files import default_cache
from hardshot_models.spec.progress import ProgressCallback, silent
from hardshot_models.spec.recipe import FROZEN_IMAGES_PER_CLASS

_CHUNK = 64

EmbeddingCache = Callable[[Backbone, list[ImageFile]], Tensor]


def check_names(datasets: Sequence[ImageDataset]) -> None:
    """Refuse two data sets of one name, since a domain is known by its data set's name."""
    names = Counter(dataset.name for dataset in datasets)
    if twice := [name for name, count in names.items() if count > 1]:
        raise DataError(f"Two data sets are called {twice[0]}: name one in its split file.")


def require_classes(datasets: Sequence[ImageDataset], *parts: Part) -> None:
    """Fail now, before any long work, unless each of these parts has classes."""
    for part in parts:
        if all(len(dataset.part(part)) < 2 for dataset in datasets):
            raise DataError(
                f"There are fewer than two {part} classes in "
                f"{' and '.join(dataset.name for dataset in datasets)}. "
                "A split by classes needs six classes or more, and a split by images two "
                "classes of six different images."
            )


@dataclass(frozen=True)
class ImageList:
    """The files and labels of one part of some data sets, in the order of their pool's rows."""

    files: list[ImageFile]
    labels: list[str]
    pool: Pool
    """The rows of each class. Its items are empty until they are `read`."""

    @classmethod
    def of(cls, datasets: Sequence[ImageDataset], part: Part, limit: int | None) -> Self:
        check_names(datasets)
        require_classes(datasets, part)
        domains = {d.name: own for d in datasets if (own := d.part(part, limit))}
        classes = [each for domain in domains.values() for each in domain.items()]
        labels = [name for name, files in classes for _ in files]
        sizes = {name: map(len, domain.values()) for name, domain in domains.items()}
        pool = Pool.of(torch.empty(len(labels), 0), sizes)
        return cls([file for _, files in classes for file in files], labels, pool)

    def read(
        self, to_items: Callable[[list[ImageFile]], Tensor], task: str, progress: ProgressCallback
    ) -> Pool:
        """The pool, with the pixels or embeddings that `to_items` gives for each chunk of files."""
        first, total = to_items(self.files[:1]), len(self.files)
        items = first.new_empty(total, *first.shape[1:])
        for start in range(0, total, _CHUNK):
            items[start : start + _CHUNK] = to_items(self.files[start : start + _CHUNK])
            progress(task, min(start + _CHUNK, total), total)
        return replace(self.pool, items=items)


@dataclass(frozen=True)
class Loader:
    """Reads data sets for one model. A frozen encoder's embeddings are cached in the folder
    `cache`, unless the caller brings an `embedding_cache` of its own. Loaders of the same files
    may share a `memory` of pools, so that several runs read their training data only once."""

    model: FewShotNetwork
    datasets: Sequence[ImageDataset]
    progress: ProgressCallback = silent
    cache: Path = field(default_factory=default_cache)
    embedding_cache: EmbeddingCache | None = None
    memory: dict[Hashable, Pool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_names(self.datasets)

    def trainable(self, part: Part, limit: int | None = None) -> Pool:
        """The input of the model's first trainable layer: pixels, or cached embeddings."""
        encoder, names = self.model.encoder, [dataset.name for dataset in self.datasets]
        key = (encoder.digest() if encoder.frozen else encoder.image_size, part, limit, *names)
        if key not in self.memory:
            self.memory[key] = (
                self.embeddings(part, limit)
                if encoder.frozen
                else self._pool(part, limit, "Reading", self._pixels)
            )
        return self.memory[key]

    def embeddings(self, part: Part, limit: int | None = None) -> Pool:
        read = self._cached if self.model.encoder.frozen else self._embed
        return self._pool(part, self.limit(limit), "Embedding", read)

    def quick_embeddings(self, part: Part, limit: int) -> Pool | None:
        """By the encoder of the model's `quick` stage, if it has one."""
        if (backbone := quick_backbone(self.model.architecture)) is None:
            return None
        read = functools.partial(self._cached_by, Encoder(backbone, self.model.device))
        images = ImageList.of(self.datasets, part, limit)
        return images.read(read, f"Embedding {part} images at half size", self.progress)

    def limit(self, asked: int | None) -> int | None:
        """The most images of a class that are embedded."""
        return asked or (FROZEN_IMAGES_PER_CLASS if self.model.encoder.frozen else None)

    def _pool(
        self, part: Part, limit: int | None, verb: str, read: Callable[[list[ImageFile]], Tensor]
    ) -> Pool:
        images = ImageList.of(self.datasets, part, limit)
        pool = images.read(read, f"{verb} {part} images", self.progress)
        if second := self.model.architecture.second:
            return replace(pool, names=embed_names(second, images.labels))
        return pool

    def _pixels(self, paths: list[ImageFile]) -> Tensor:
        return torch.from_numpy(np.stack([self._decode(path) for path in paths]))

    def _decode(self, path: ImageFile) -> Pixels:
        return read_frame(path, self._encoders[0].load).pixels

    def _embed(self, paths: list[ImageFile]) -> Tensor:
        return self.model.embed(self._pixels(paths))

    def _cached(self, paths: list[ImageFile]) -> Tensor:
        return torch.cat([self._cached_by(encoder, paths) for encoder in self._encoders], dim=1)

    def _cached_by(self, encoder: Encoder, paths: list[ImageFile]) -> Tensor:
        if self.embedding_cache:
            return self.embedding_cache(encoder.backbone, paths)
        keys = [cache_key(path.read_bytes()) for path in paths]
        by_key = dict(zip(keys, paths, strict=True))
        store = EmbeddingFolder(self.cache / "features", encoder.dimension)
        embedded = embed_cached(encoder, store, keys, lambda key: self._decode(by_key[key]))
        return torch.from_numpy(np.stack([embedded[key].vector for key in keys]))

    @functools.cached_property
    def _encoders(self) -> list[Encoder]:
        return [Encoder(part, self.model.device) for part in self.model.encoder.parts]
