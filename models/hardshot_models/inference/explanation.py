"""Explaining one prediction of a fitted head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hardshot_models.assessment.features import FittedHead
from hardshot_models.explanation.occlusion import occlusion
from hardshot_models.images import ImageSource, Pixels
from hardshot_models.inference.examples import Example, _identify, _pixels
from hardshot_models.inference.outcome import Prediction
from hardshot_models.inference.version import LoadedVersion


@dataclass(frozen=True)
class Explanation:
    label: str
    against: str
    heat_map: NDArray[np.float64]
    prediction: Prediction


def explain_prediction(
    version: LoadedVersion,
    head: FittedHead,
    ways: Sequence[str],
    predict: Callable[[Pixels], Prediction],
    image: ImageSource,
    classes: tuple[str | None, str | None],
) -> Explanation:
    size = version.embedder.image_size
    pixels = _pixels(_identify(image, "The image", size)[1], "The image", size)
    prediction = predict(pixels)
    ranked = sorted(ways, key=lambda name: -prediction.probabilities[name])
    label = classes[0] or next(name for name in ranked if name != classes[1])
    against = classes[1] or next(name for name in ranked if name != label)

    def margins(images: Sequence[Pixels]) -> NDArray[np.float64]:
        embeddings = version.adapt([Example("", each) for each in version.embedder(images)])
        logits = head(embeddings[None]).logits[0]
        return (logits[:, ways.index(label)] - logits[:, ways.index(against)]).numpy()

    return Explanation(label, against, occlusion(margins, pixels), prediction)
