"""An episode's images, as a predictor works with them."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from hardshot_models.embedding.cache import EmbeddingStore, embed_cached
from hardshot_models.embedding.embedder import Embedded, Embedder
from hardshot_models.images import ImageSource, Pixels, load_image
from hardshot_models.spec.errors import DataError, ImageError

Input = ImageSource | Embedded
"""An image in any form that `load_image` takes, or already embedded."""


@dataclass(frozen=True)
class Example:
    """Every support image has a label, and a query may."""

    file: str
    embedded: Embedded
    label: str | None = None


def is_one_image(value: object) -> bool:
    """As against a sequence of them. An array of four dimensions is a sequence."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf" and value.ndim != 4
    return isinstance(value, str | bytes | os.PathLike | Image.Image | Embedded) or hasattr(
        value, "read"
    )


def embed_examples(
    embedder: Embedder, store: EmbeddingStore, images: Iterable[tuple[Input, str, str | None]]
) -> list[Example]:
    """From each image, the name that it gets unless it is a path, and its label."""
    listed = [
        (image, str(image) if isinstance(image, str | os.PathLike) else name, label)
        for image, name, label in images
    ]
    keys, sources = dict[int, str](), dict[str, tuple[ImageSource, str]]()
    for row, (image, file, _) in enumerate(listed):
        if not isinstance(image, Embedded):
            keys[row], source = _identify(image, file, embedder.image_size)
            sources.setdefault(keys[row], (source, file))

    def decode(key: str) -> Pixels:
        return _pixels(*sources[key], embedder.image_size)

    embedded = embed_cached(embedder, store, sources, decode) if sources else {}
    return [
        Example(file, image if isinstance(image, Embedded) else embedded[keys[row]], label)
        for row, (image, file, label) in enumerate(listed)
    ]


def _identify(image: ImageSource, file: str, size: int) -> tuple[str, ImageSource]:
    """A key that the image's content decides, and what to decode if that is not in the cache."""
    if isinstance(image, str | os.PathLike):
        try:
            with Path(image).open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest(), Path(image)
        except OSError as error:
            raise DataError(f"{file} cannot be read ({error.strerror}).") from error
    if isinstance(image, Image.Image | np.ndarray):
        pixels = _pixels(image, file, size)
        return f"pixels-{hashlib.sha256(pixels.tobytes()).hexdigest()}", pixels
    if not isinstance(image, bytes):
        if not hasattr(image, "read"):
            raise DataError(
                f"{file} is of the type {type(image).__name__}. Give a path, a file's bytes, an "
                "open binary file, a PIL image or a NumPy array."
            )
        image.seek(0)
        image = image.read()
    return hashlib.sha256(image).hexdigest(), image


def _pixels(image: ImageSource, file: str, size: int) -> Pixels:
    try:
        return load_image(image, size)
    except ImageError as error:
        raise DataError(f"{file} {error}.") from error
