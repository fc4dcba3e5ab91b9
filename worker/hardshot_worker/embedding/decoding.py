"""Stored images as pixels, decoded on several cores, and their thumbnails."""

import contextlib
import functools
import io
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from hardshot.storage.blobs import thumbnail_key
from hardshot_models.images import Pixels, decode_image, decodes_reduced
from hardshot_models.inference.embedding import Embedder
from hardshot_models.spec.errors import ImageError
from hardshot_worker.attempt import Attempt

_MAX_THREADS = 4
_IMAGES_A_THREAD = 4
# An image that is decoded at its full size may take gigabytes, so those take turns.
_at_full_size = threading.Lock()


def decoded(
    attempt: Attempt, embedder: Embedder, keys: list[str], faults: dict[str, ImageError]
) -> Iterator[dict[str, Pixels]]:
    """Batches of pixels by key. Stores each image's thumbnail, or else its fault in `faults`."""
    decode = functools.partial(_decode, attempt, embedder.image_size)
    threads = min(torch.get_num_threads(), _MAX_THREADS)
    for group in _batched(keys, max(embedder.batch_size, threads * _IMAGES_A_THREAD)):
        with ThreadPoolExecutor(threads) as pool:
            results = dict(zip(group, pool.map(decode, group), strict=True))
        faults |= {key: each for key, each in results.items() if isinstance(each, ImageError)}
        for batch in _batched(group, embedder.batch_size):
            attempt.stop_if_asked()
            yield {key: each for key in batch if not isinstance(each := results[key], ImageError)}


def _decode(attempt: Attempt, size: int, key: str) -> Pixels | ImageError:
    backend = attempt.backend
    with (
        backend.blobs.open(key) as file,
        contextlib.nullcontext() if decodes_reduced(file) else _at_full_size,
    ):
        attempt.stop_if_asked()
        try:
            image = decode_image(file, size, backend.settings.pixel_limits)
        except ImageError as error:
            return ImageError(str(error))  # Without the frames that hold its pixels.
        pixels, thumbnail = image.pixels(size), image.thumbnail()
        del image
    backend.blobs.put(thumbnail_key(key), io.BytesIO(thumbnail))
    return pixels


def _batched(keys: list[str], size: int) -> Iterator[list[str]]:
    return (keys[start : start + size] for start in range(0, len(keys), size))
