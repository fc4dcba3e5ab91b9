"""Augmented copies of a photo, as labelling tools export them."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

Augmentation = Callable[[Image.Image, np.random.Generator], Image.Image]
QUALITY = 85


def _either_way(rng: np.random.Generator, least: float, most: float) -> float:
    return float(rng.choice([-1, 1]) * rng.uniform(least, most))


def mirror(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    ways = (Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM)
    return image.transpose(ways[rng.integers(len(ways))])


def orientation(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Any of the seven other mirrors and quarter turns."""
    return image.transpose(Image.Transpose(int(rng.integers(len(Image.Transpose)))))


def brightness(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(1 + _either_way(rng, 0.25, 0.5))


def contrast(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Contrast(image).enhance(1 + _either_way(rng, 0.25, 0.5))


def colour(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Grey, or with hues turned by 10 to 30 degrees."""
    if rng.integers(2):
        return image.convert("L")
    hue, *others = image.convert("HSV").split()
    steps = round(_either_way(rng, 10, 30) / 360 * 256)
    return Image.merge("HSV", [hue.point(lambda value: (value + steps) % 256), *others])


def blur(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.003, 0.01) * max(image.size)))


def noise(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Salt and pepper, in up to 3% of the pixels."""
    pixels = np.array(image)
    hit = rng.random(pixels.shape[:2]) < rng.uniform(0.005, 0.03)
    pixels[hit] = 255 * rng.integers(2, size=(hit.sum(), 1))
    return Image.fromarray(pixels)


def rotation(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """By up to 15 degrees, with black corners."""
    return image.rotate(_either_way(rng, 2, 15), Image.Resampling.BICUBIC)


def crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Up to a fifth is cut from the width and from the height."""
    size, cut = np.array(image.size), rng.uniform(0.03, 0.2)
    corner = rng.uniform(0, cut, 2) * size
    box = (*corner, *(corner + (1 - cut) * size))
    return image.resize(image.size, Image.Resampling.BICUBIC, box)


def several(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Each of four, half of the time."""
    for change in (orientation, crop, rotation, brightness):
        image = change(image, rng) if rng.integers(2) else image
    return image


AUGMENTATIONS: tuple[Augmentation, ...] = (
    mirror, orientation, brightness, contrast, colour, blur, noise, rotation, crop, several
)  # fmt: skip


def augmented(image: Image.Image, change: Augmentation, rng: np.random.Generator) -> bytes:
    """One copy, as a JPEG."""
    changed = change(image.convert("RGB"), rng).convert("RGB")
    changed.save(file := io.BytesIO(), "JPEG", quality=QUALITY)
    return file.getvalue()
