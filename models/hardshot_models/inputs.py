"""From the images that a caller of the library gives, in any form, to examples."""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from hardshot_models.encoders.cache import EmbeddingStore, embed_cached
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.images import Frame, ImageSource, SampleRange, common_range, deep_extent
from hardshot_models.spec.errors import DataError, ImageError
from hardshot_models.task import Example, Source

Input = ImageSource | Features | Example
"""An image in any form that `load_image` takes, or already embedded."""


def is_one_image(value: object) -> bool:
    """Whether a value is one image, and not a list of them or an array of four dimensions."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf" and value.ndim != 4
    whole = isinstance(value, str | bytes | bytearray | Tensor) or hasattr(value, "read")
    return whole or not isinstance(value, Iterable)


def listed(images: Iterable[Input], what: str) -> list[Input]:
    if is_one_image(images):
        raise DataError(f"{what} must be a list of images, even of one.")
    return list(images)


def labelled_queries(
    query: Iterable[Input], true_labels: Sequence[str | None] | None
) -> list[tuple[Input, str, str | None]]:
    """Each query with a name for it and its label."""
    images = listed(query, "The queries")
    given = [] if true_labels is None else [None if t is None else str(t) for t in true_labels]
    truth = given or [None] * len(images)
    if len(truth) != len(images):
        raise DataError(f"There are {len(images)} queries but {len(truth)} true labels.")
    return [(image, f"query/{n}", truth[n]) for n, image in enumerate(images)]


def guess_range(images: Iterable[Input]) -> SampleRange | None:
    """One range for the deep images that state none, so that they keep their brightness."""
    extents = [extent for image in images if (extent := deep_extent(image))]
    return common_range(extents) if extents else None


def embed_examples(
    encoder: Encoder,
    store: EmbeddingStore,
    images: Iterable[tuple[Input, str, str | None]],
    sample_range: SampleRange | None = None,
    *,
    full_size: bool = False,
) -> list[Example]:
    """Embed images that each come with a name and a label. A path is its own name. The examples
    keep their images, for a later stage. Of a PIL image or an array they keep only the encoder's
    frame, unless the `full_size` is asked for."""
    named, keys, sources = (
        list(images),
        dict[int, str](),
        dict[str, tuple[ImageSource | Frame, str]](),
    )
    files = [str(each) if isinstance(each, str | os.PathLike) else name for each, name, _ in named]
    for row, (image, _, _) in enumerate(named):
        if not isinstance(image, Features | Example):
            content, source = _identify(image, files[row], encoder, sample_range)
            keys[row] = f"{content} {sample_range}"
            if full_size and isinstance(source, Frame):
                source = image
            sources.setdefault(keys[row], (source, files[row]))

    def embed(by: Encoder, wanted: Iterable[str]) -> dict[str, Features]:
        return embed_cached(by, store, wanted, lambda key: _frame(*sources[key], by, sample_range))

    embedded = embed(encoder, sources) if sources else {}

    def example(row: int, image: Input, label: str | None) -> Example:
        if isinstance(image, Example):
            return image
        if isinstance(image, Features):
            return Example(files[row], image, label)
        return Example(files[row], embedded[keys[row]], label, Source(keys[row], embed))

    return [example(row, image, label) for row, (image, _, label) in enumerate(named)]


def frame_of(image: ImageSource, encoder: Encoder, sample_range: SampleRange | None) -> Frame:
    file = str(image) if isinstance(image, str | os.PathLike) else "The image"
    return _frame(_identify(image, file, encoder, sample_range)[1], file, encoder, sample_range)


def _identify(
    image: ImageSource, file: str, encoder: Encoder, sample_range: SampleRange | None
) -> tuple[str, ImageSource | Frame]:
    """A key that the image's content decides, and what to decode if that is not in the cache."""
    if isinstance(image, Image.Image | np.ndarray):
        frame = _frame(image, file, encoder, sample_range)
        return f"{frame.original_size}-{hashlib.sha256(frame.pixels.tobytes()).hexdigest()}", frame
    try:
        if isinstance(image, str | os.PathLike):
            with Path(image).open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest(), Path(image)
        content: object = image
        if not isinstance(image, bytes | io.TextIOBase) and hasattr(image, "read"):
            if image.seekable():
                image.seek(0)
            content = image.read()
    except (OSError, ValueError) as error:
        raise DataError(f"{file} cannot be read ({getattr(error, 'strerror', error)}).") from error
    if not isinstance(content, bytes | bytearray):
        raise DataError(
            f"{file} is of the type {type(image).__name__}. Give a path, a file's bytes, an open "
            "binary file, a PIL image or a NumPy array."
        )
    return hashlib.sha256(content).hexdigest(), bytes(content)


def _frame(
    image: ImageSource | Frame, file: str, encoder: Encoder, sample_range: SampleRange | None
) -> Frame:
    try:
        return image if isinstance(image, Frame) else encoder.load(image, sample_range)
    except ImageError as error:
        raise DataError(f"{file} {error}.") from error
