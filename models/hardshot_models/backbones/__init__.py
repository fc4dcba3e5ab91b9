"""Backbones: networks that turn images into embeddings."""

from collections.abc import Callable

from hardshot_models.backbones.base import Encoder
from hardshot_models.backbones.conv4 import Conv4, Conv4Wide
from hardshot_models.backbones.pretrained import PretrainedEncoder
from hardshot_models.backbones.resnet12 import ResNet12
from hardshot_models.card import Architecture
from hardshot_models.errors import ModelsError

PRETRAINED = "pretrained"

BACKBONES: dict[str, Callable[[int], Encoder]] = {
    "conv4": Conv4,
    "conv4-wide": Conv4Wide,
    "resnet12": ResNet12,
}


def build_encoder(architecture: Architecture) -> Encoder:
    if architecture.pretrained:
        return PretrainedEncoder(architecture.image_size, architecture.pretrained)
    if architecture.backbone not in BACKBONES:
        raise ModelsError(
            f"There is no backbone '{architecture.backbone}'. "
            f"Choose from: {', '.join([*BACKBONES, PRETRAINED])}."
        )
    return BACKBONES[architecture.backbone](architecture.image_size)
