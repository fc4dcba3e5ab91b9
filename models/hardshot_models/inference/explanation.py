"""Why a fitted head gave an image one class, and not another."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from PIL import Image

from hardshot_models.assessment.features import FittedHead
from hardshot_models.explanation.occlusion import Floats, occlusion_map
from hardshot_models.explanation.painting import paint
from hardshot_models.images import ImageSource, Pixels
from hardshot_models.inference.examples import Example, _identify, _pixels
from hardshot_models.inference.outcome import Prediction
from hardshot_models.inference.version import LoadedVersion
from hardshot_models.spec.errors import DataError

_NAME = "The image"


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
        pixels: The image as the model saw it: bytes of shape (size, size, 3).
    """

    label: str
    against: str
    heat_map: Floats = field(repr=False)
    prediction: Prediction
    pixels: Pixels = field(repr=False)

    def overlay(self) -> Image.Image:
        """The image in grey, 448 pixels a side: orange for `label`, and blue for `against`."""
        return paint(self.pixels, self.heat_map)


def explain_prediction(
    version: LoadedVersion,
    head: FittedHead,
    ways: Sequence[str],
    predict: Callable[[Pixels], Prediction],
    image: ImageSource,
    classes: tuple[str | None, str | None],
) -> Explanation:
    """`ways` names the head's classes. The two `classes` default to the likeliest."""
    size = version.embedder.image_size
    file = str(image) if isinstance(image, str | os.PathLike) else _NAME
    pixels = _pixels(_identify(image, file, size)[1], file, size)
    prediction = predict(pixels)
    label, against = _contrasted(prediction, *classes)

    def margins(images: Sequence[Pixels]) -> Floats:
        embeddings = version.adapt([Example(file, each) for each in version.embedder(images)])
        with torch.inference_mode():
            logits = head(embeddings[None]).logits[0]
        return (logits[:, ways.index(label)] - logits[:, ways.index(against)]).numpy()

    return Explanation(label, against, occlusion_map(margins, pixels), prediction, pixels)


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
