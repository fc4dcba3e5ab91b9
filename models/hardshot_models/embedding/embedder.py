"""Embedding images, after which their pixels are no longer needed."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hardshot_models.images import Pixels
from hardshot_models.model import Model
from hardshot_models.runtimes import REFERENCE, check_runtime, open_runtime
from hardshot_models.runtimes.base import Outputs, Runtime
from hardshot_models.spec.errors import EncoderUnavailableError

Key = TypeVar("Key")

_FINGERPRINT_SIZE = 12
FINGERPRINT_BYTES = 3 * _FINGERPRINT_SIZE**2


@dataclass(frozen=True)
class Embedded:
    vector: NDArray[np.float32]
    fingerprint: bytes = b""
    """A tiny copy of the pixels. An encoder can see a small image and its JPEG as quite unlike."""


class Embedder:
    """A model's encoder on its runtime, which starts on first use.

    The default `choice` of runtime is that of HARDSHOT_RUNTIME, or else `auto`.
    """

    def __init__(self, model: Model, choice: str | None = None) -> None:
        self._encoder, self._device = model.encoder, model.device
        self._choice = choice or os.environ.get("HARDSHOT_RUNTIME") or "auto"
        check_runtime(self._choice)
        self.image_size, self.dimension = model.encoder.image_size, model.encoder.dimension

    @functools.cached_property
    def runtime(self) -> Runtime:
        return open_runtime(self._encoder, self._device, self._choice)

    @functools.cached_property
    def digest(self) -> str:
        """The identity of its embeddings, by which they are cached."""
        return self._encoder.identity(self.runtime.precision)

    def __call__(self, images: Sequence[Pixels]) -> list[Embedded]:
        return [embedded for _, embedded in self.stream(enumerate(images))]

    def stream(self, images: Iterable[tuple[Key, Pixels]]) -> Iterator[tuple[Key, Embedded]]:
        """Each batch is started before the last one is waited for, so the runtime never idles."""
        remaining = iter(images)
        started: Iterable[tuple[Key, Embedded]] = ()
        while batch := dict(itertools.islice(remaining, self.runtime.batch_size)):
            waiting = self._collect(batch, self.runtime.start(np.stack(list(batch.values()))))
            yield from started
            started = waiting
        yield from started

    def _collect(
        self, batch: dict[Key, Pixels], finish: Callable[[], Outputs]
    ) -> Iterator[tuple[Key, Embedded]]:
        vectors = np.concatenate(list(finish().values()), axis=1)
        if not np.isfinite(vectors).all():
            raise EncoderUnavailableError(
                f"The encoder overflowed on the runtime {self.runtime.name}. "
                f"Set HARDSHOT_RUNTIME={REFERENCE}."
            )
        # Copied: a long-lived view among the encoder's freed blocks fragments the heap, and
        # wastes a hundred times its size.
        for (key, pixels), vector in zip(batch.items(), vectors, strict=True):
            yield key, Embedded(vector.copy(), fingerprint(pixels))


def fingerprint(pixels: Pixels) -> bytes:
    size = (_FINGERPRINT_SIZE, _FINGERPRINT_SIZE)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).tobytes()
