"""The kinds of corruption of ImageNet-C (Hendrycks and Dietterich, 2019), at one middling strength.

They are made here from noise, so frost is no photograph, and no figure equals ImageNet-C's.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from hardshot_models.images import Pixels, decode_image

Floats = NDArray[np.float64]
Rng = np.random.Generator

_LARGEST_SIDE = 224


def _clouds(side: int, scale: float, rng: Rng) -> Floats:
    """Smooth noise from 0 to 1, whose features span about `scale` of the side."""
    noise: Floats = ndimage.gaussian_filter(rng.normal(size=(side, side)), scale * side)
    return np.interp(noise, (noise.min(), noise.max()), (0, 1))


def _impulses(image: Floats, rng: Rng) -> Floats:
    return np.where(rng.random(image.shape) < 0.05, rng.integers(2, size=image.shape), image)


def _blur(image: Floats, rng: Rng) -> Floats:
    blurred: Floats = ndimage.gaussian_filter(image, 0.025 * len(image), axes=(0, 1))
    return blurred


def _frost(image: Floats, rng: Rng) -> Floats:
    veins = (1 - np.abs(2 * _clouds(len(image), 0.03, rng) - 1)) ** 4
    ice: Floats = veins[..., None] * np.array([0.85, 0.92, 1.0])
    return 0.7 * image + 0.5 * ice


def _fog(image: Floats, rng: Rng) -> Floats:
    return 0.45 * image + 0.55 * _clouds(len(image), 0.12, rng)[..., None]


def _contrast(image: Floats, rng: Rng) -> Floats:
    mean: Floats = image.mean(axis=(0, 1))
    return mean + 0.3 * (image - mean)


def _elastic(image: Floats, rng: Rng) -> Floats:
    side, places = len(image), np.indices(image.shape, dtype=float)
    for axis in (0, 1):
        places[axis] += 0.16 * side * (_clouds(side, 0.06, rng)[..., None] - 0.5)
    warped: Floats = ndimage.map_coordinates(image, places, order=1, mode="reflect")
    return warped


CORRUPTIONS: dict[str, Callable[[Floats, Rng], Floats]] = {
    "none": lambda image, rng: image,
    "gaussian": lambda image, rng: image + rng.normal(0, 0.1, image.shape),
    "shot": lambda image, rng: np.asarray(rng.poisson(50 * image)) / 50,
    "impulse": _impulses,
    "blur": _blur,
    "frost": _frost,
    "fog": _fog,
    "brightness": lambda image, rng: image + 0.25,
    "contrast": _contrast,
    "elastic": _elastic,
}


def load_corrupted(content: bytes, size: int, rng: Rng) -> Pixels:
    """With one kind, chosen at random. It is applied at the image's own size, so that every model
    gets the same damage."""
    decoded = decode_image(content, max(size, _LARGEST_SIDE))
    corrupt = list(CORRUPTIONS.values())[rng.integers(len(CORRUPTIONS))]
    image = corrupt(decoded.pixels(min(*decoded.image.size, _LARGEST_SIDE)) / 255, rng)
    damaged = Image.fromarray((255 * image.clip(0, 1)).round().astype(np.uint8))
    return np.array(damaged.resize((size, size), Image.Resampling.BICUBIC))
