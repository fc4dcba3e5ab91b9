"""A heat map, laid over its image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hardshot_models.images.frames import Decoded, Pixels

PICTURE_SIZE = 448
_SQUARE = (PICTURE_SIZE, PICTURE_SIZE)
_GAP = 8

# Orange and blue stay apart in every common colour blindness. The page's legend has the same.
_FOR = (255, 110, 0)
_AGAINST = (0, 130, 255)
_MOST_OPACITY = 0.75


def paint(
    pixels: Pixels, heat_map: NDArray[np.float64], size: tuple[int, int] = _SQUARE
) -> Image.Image:
    """Lay a heat map over its image, which is made grey so that none of its colours is taken for
    heat."""
    bicubic = Image.Resampling.BICUBIC
    grey = np.array(Image.fromarray(pixels).convert("L").resize(size, bicubic))[..., None]
    heat = np.array(Image.fromarray(heat_map.astype(np.float32)).resize(size, bicubic))[..., None]
    opacity, colour = _MOST_OPACITY * np.abs(heat).clip(max=1), np.where(heat > 0, _FOR, _AGAINST)
    return Image.fromarray(((1 - opacity) * grey + opacity * colour).round().astype(np.uint8))


def paint_defect(
    image: Decoded, anomaly_map: Sequence[Sequence[float]], good: Decoded | None
) -> Image.Image:
    """A flagged image, the same under its map, and a good part, all in the first one's shape. They
    stand in a row, or in a column if they are wide."""
    scale = PICTURE_SIZE / max(image.original_size)
    width, height = (max(1, round(side * scale)) for side in image.original_size)
    pixels = image.pixels((height, width))
    panels = [Image.fromarray(pixels), paint(pixels, np.array(anomaly_map), (width, height))]
    panels += [Image.fromarray(good.pixels((height, width)))] if good else []
    across, down = (0, height + _GAP) if width > 2 * height else (width + _GAP, 0)
    last = len(panels) - 1
    sheet = Image.new("RGB", (width + last * across, height + last * down), "white")
    for place, panel in enumerate(panels):
        sheet.paste(panel, (place * across, place * down))
    return sheet
