"""Why a fitted head gave an image one class, and not another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from hardshot_models.analysis.heat_maps.occlusion import Floats, occlusion_map
from hardshot_models.calibration.cascade import FittedCascade
from hardshot_models.images import Frame, Pixels, paint, tile_count
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.results import Prediction
from hardshot_models.task import examples_of

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Explanation:
    """Which regions of an image spoke for one class and against another.

    Attributes:
        label: The class that is explained.
        against: The class that it is compared with.
        heat_map: 16 rows of 16 cells that cover the whole image, from its top left. A cell is
            positive if it spoke for `label`, so that hiding it costs that class, and negative if it
            spoke for `against`. The strongest is scaled to 1 or −1, unless it is worth under a
            tenth of the margin between the two classes.
        prediction: What `predict` says of the image, with its nearest support images.
        pixels: The whole image, as the map covers it: bytes of shape (size, size, 3).
    """

    label: str
    against: str
    heat_map: Floats = field(repr=False)
    prediction: Prediction
    pixels: Pixels = field(repr=False)

    def overlay(self) -> Image.Image:
        """The image in grey, 448 pixels a side: orange for `label`, and blue for `against`."""
        return paint(self.pixels, self.heat_map)


def explain_frame(
    classifier: "FittedClassifier", frame: Frame, label: str | None, against: str | None
) -> Explanation:
    """Explain a frame as the classifier's encoder made it. The classes default to the likeliest."""
    prediction = classifier.predict(examples_of(classifier.encoder, [frame.pixels])[0])
    if prediction.stage == "standard":
        classifier = classifier.standard or classifier
    encoder, ways = classifier.encoder, classifier.task.ways
    label, against = _contrasted(prediction, label, against)

    def margins(images: Sequence[Pixels]) -> Floats:
        """By the stage that answered, however sure the first is once a region is hidden."""
        head, examples = classifier.head, examples_of(encoder, images)
        if isinstance(head, FittedCascade) and prediction.stage == "thorough":
            logits = head.thorough.adaptation(classifier.adapt(examples, all_go_on=True)[None])[0]
        else:
            logits = head.adaptation(classifier.stage.adapt(examples)[None])[0]
        return (logits[:, ways.index(label)] - logits[:, ways.index(against)]).numpy()

    heat_map, pixels = occlusion_map(margins, frame.pixels), frame.pixels
    if encoder.tiles and tile_count(frame.original_size) > 1:
        whole = _untiled(heat_map, frame.original_size)
        heat_map = whole * np.abs(heat_map).max() / max(np.abs(whole).max(), _ROUNDING)
        pixels = _untiled(pixels, frame.original_size).round().astype(np.uint8)
    return Explanation(label, against, heat_map, prediction, pixels)


def _untiled(square: Floats | Pixels, original_size: tuple[int, int]) -> Floats:
    """Join the tiles of a long frame into the whole frame, squeezed into the same square."""
    if original_size[1] > original_size[0]:
        return _untiled(square.swapaxes(0, 1), original_size[::-1]).swapaxes(0, 1)
    count, size = tile_count(original_size), len(square)
    frame = np.hstack(np.split(square.repeat(count, axis=0), count))
    squeezed: Floats = frame.reshape(size, size, count, *square.shape[2:]).mean(axis=2)
    return squeezed


def _contrasted(prediction: Prediction, label: str | None, against: str | None) -> tuple[str, str]:
    chances = prediction.probabilities
    for name in (label, against):
        if name is not None and name not in chances:
            raise DataError(f"There is no class {name!r}. Choose from: {', '.join(chances)}.")
    if label is not None and label == against:
        raise DataError(f"The class {label!r} cannot be explained against itself. Name another.")
    ranked = sorted(chances, key=lambda name: (name != prediction.label, -chances[name], name))
    rest = (name for name in ranked if name not in (label, against))
    return next(rest) if label is None else label, next(rest) if against is None else against
