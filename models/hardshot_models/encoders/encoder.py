"""An encoder: a backbone with its preprocessing and its runtime."""

import copy
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeVar

import numpy as np
import torch

from hardshot_models.encoders.backbones.base import Backbone
from hardshot_models.encoders.features import Features
from hardshot_models.encoders.runtimes import REFERENCE, check_runtime, open_runtime
from hardshot_models.encoders.runtimes.base import Outputs, Runtime
from hardshot_models.images import (
    Decoded,
    Frame,
    ImageSource,
    Pixels,
    SampleRange,
    Size,
    detail_for,
    fingerprint,
    load_frame,
)
from hardshot_models.spec.catalogue import StageName
from hardshot_models.spec.errors import EncoderUnavailableError
from hardshot_models.spec.setup import Box

Key = TypeVar("Key")


class Encoder:
    """Turns images into features. Serving, heat maps and training all preprocess through it.

    Its runtime starts on first use. The default `choice` of runtime is that of HARDSHOT_RUNTIME, or
    else `auto`. A `precision` is for embeddings that must match earlier ones, and overrides a
    choice of another.

    Attributes:
        stage: The model's stage that brings it in.
        widths: The width of each block of its features, by a name such as
            `dinov2-small@224/last.class`.
        size: That of the frames that it takes.
    """

    region: Box | None = None
    """The part of each frame that it sees, or None for the whole."""
    inspects = False
    """Whether it gives patches, or what an inspector reads in them."""
    is_bulky = False
    """Whether its features are too large to be cached."""

    def __init__(
        self,
        backbone: Backbone,
        device: torch.device,
        choice: str | None = None,
        precision: str | None = None,
        stage: StageName = "standard",
    ) -> None:
        self.stage = stage
        self.backbone, self._device, self._precision = backbone, device, precision
        self._choice = choice or os.environ.get("HARDSHOT_RUNTIME") or "auto"
        check_runtime(self._choice)
        self.image_size, self.dimension = backbone.image_size, backbone.dimension
        self.tiles = backbone.tiles
        self.size: Size = self.image_size if self.tiles else backbone.shape
        names = (f"{backbone.name}@{backbone.input_size}/{output}" for output in backbone.outputs)
        self.widths = dict(zip(names, backbone.widths, strict=True))

    @functools.cached_property
    def runtime(self) -> Runtime:
        return open_runtime(self.backbone, self._device, self._choice, self._precision)

    @property
    def precision(self) -> str:
        """The precision that its embeddings count as: the required one, or else its runtime's."""
        return self._precision or self.runtime.precision

    @functools.cached_property
    def digest(self) -> str:
        """The identity of its embeddings, under which they are cached."""
        identity = self.backbone.identity(self.precision)
        if self.region:
            return hashlib.sha256(f"{identity}:{self.region}".encode()).hexdigest()
        return identity

    @property
    def detail(self) -> int:
        """The side at which an image must be decoded for it."""
        return detail_for(self.size, self.region)

    def within(self, region: Box | None) -> Self:
        """The same encoder, for this part of each frame."""
        other = copy.copy(self)
        other.region = region
        vars(other).pop("digest", None)
        return other

    def frame(self, image: Decoded) -> Frame:
        """The pixels that the backbone sees of a decoded image."""
        return image.within(self.region).frame(self.size, tile=self.tiles)

    def load(
        self, source: ImageSource, sample_range: SampleRange | None = None, *, lenient: bool = False
    ) -> Frame:
        """The same, of an image in any form. The options are those of `load_frame`."""
        return load_frame(
            source,
            self.size,
            tile=self.tiles,
            sample_range=sample_range,
            lenient=lenient,
            region=self.region,
        )

    def __call__(self, images: Sequence[Pixels]) -> list[Features]:
        return [each for batch in self.batches(enumerate(images)) for each in batch.values()]

    def batches(self, images: Iterable[tuple[Key, Pixels]]) -> Iterator[dict[Key, Features]]:
        """The features of keyed images, batch by batch. Each batch is started before the last is
        waited for, so the runtime never idles."""
        remaining, started = iter(images), []
        while batch := dict(itertools.islice(remaining, self.runtime.batch_size)):
            started.append((batch, self.runtime.start(np.stack(list(batch.values())))))
            if len(started) > 1:
                yield self._collect(*started.pop(0))
        if started:
            yield self._collect(*started.pop())

    def _collect(
        self, batch: dict[Key, Pixels], finish: Callable[[], Outputs]
    ) -> dict[Key, Features]:
        vectors = np.concatenate(list(finish().values()), axis=1)
        if not np.isfinite(vectors).all():
            raise EncoderUnavailableError(
                f"The encoder overflowed on the runtime {self.runtime.name}. "
                f"Set HARDSHOT_RUNTIME={REFERENCE}."
            )
        # Copied: a long-lived view among the encoder's freed blocks fragments the heap, and
        # wastes a hundred times its size.
        rows = zip(batch.items(), vectors, strict=True)
        return {
            key: Features(vector.copy(), fingerprint(pixels), widths=self.widths)
            for (key, pixels), vector in rows
        }
