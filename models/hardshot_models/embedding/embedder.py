"""Embedding images, after which their pixels are no longer needed."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hardshot_models.embedding.measurements import Measurements
from hardshot_models.images import Pixels, fingerprint
from hardshot_models.model import Model
from hardshot_models.runtimes import COMPILED_FLOAT32, REFERENCE, check_runtime, open_runtime
from hardshot_models.runtimes.base import Outputs, Runtime
from hardshot_models.spec.card import Architecture
from hardshot_models.spec.errors import EncoderUnavailableError

Key = TypeVar("Key")


@dataclass(frozen=True)
class Embedded:
    vector: NDArray[np.float32]
    fingerprint: bytes = b""
    """A tiny copy of the pixels. An encoder can see a small image and its JPEG as quite unlike."""
    measurements: Measurements | None = None
    """None if it was embedded from bare pixels, or cached by version 0.1."""


class Embedder:
    """A model's encoder on its runtime, which starts on first use.

    The default `choice` of runtime is that of HARDSHOT_RUNTIME, or else `auto`. A `precision` is
    for embeddings that must match earlier ones, and overrides a choice of another.
    """

    def __init__(
        self, model: Model, choice: str | None = None, precision: str | None = None
    ) -> None:
        self._model, self._precision = model, precision
        self._choice = choice or os.environ.get("HARDSHOT_RUNTIME") or "auto"
        check_runtime(self._choice)
        self.image_size, self.dimension = model.encoder.image_size, model.encoder.dimension
        self.folds = folds_long_frames(model.architecture)

    @functools.cached_property
    def runtime(self) -> Runtime:
        return open_runtime(self._model.encoder, self._model.device, self._choice, self._precision)

    @functools.cached_property
    def digests(self) -> list[str]:
        """The identities of the cached embeddings that it may use. Its own is the last.

        Compiled float32 may use the reference's. It is cached apart, so that `bit_exact` holds.
        """
        identity = self._model.encoder.identity
        own = [identity(self.runtime.precision)]
        return [*own, identity(COMPILED_FLOAT32)] if self.runtime.name == COMPILED_FLOAT32 else own

    @property
    def digest(self) -> str:
        return self.digests[-1]

    @functools.cached_property
    def bit_exact(self) -> "Embedder":
        """The reference in place of a compiled float32 graph, unless that was asked for by name."""
        chosen = self._choice == "auto" and self.runtime.name == COMPILED_FLOAT32
        return Embedder(self._model, REFERENCE) if chosen else self

    def __call__(self, images: Sequence[Pixels]) -> list[Embedded]:
        return [each for batch in self.batches(enumerate(images)) for each in batch.values()]

    def batches(self, images: Iterable[tuple[Key, Pixels]]) -> Iterator[dict[Key, Embedded]]:
        """Each is started before the last one is waited for, so the runtime never idles."""
        remaining, started = iter(images), []
        while batch := dict(itertools.islice(remaining, self.runtime.batch_size)):
            started.append((batch, self.runtime.start(np.stack(list(batch.values())))))
            if len(started) > 1:
                yield self._collect(*started.pop(0))
        if started:
            yield self._collect(*started.pop())

    def _collect(
        self, batch: dict[Key, Pixels], finish: Callable[[], Outputs]
    ) -> dict[Key, Embedded]:
        vectors = np.concatenate(list(finish().values()), axis=1)
        if not np.isfinite(vectors).all():
            raise EncoderUnavailableError(
                f"The encoder overflowed on the runtime {self.runtime.name}. "
                f"Set HARDSHOT_RUNTIME={REFERENCE}."
            )
        # Copied: a long-lived view among the encoder's freed blocks fragments the heap, and
        # wastes a hundred times its size.
        rows = zip(batch.items(), vectors, strict=True)
        return {key: Embedded(vector.copy(), fingerprint(pixels)) for (key, pixels), vector in rows}


def folds_long_frames(architecture: Architecture) -> bool:
    """Pretrained encoders of format 2 do. The others squeeze, as when they were released."""
    return bool(architecture.pretrained and architecture.pretrained.readout)
