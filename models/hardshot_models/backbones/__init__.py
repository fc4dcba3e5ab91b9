"""Backbones: networks that turn images into embeddings."""

import pkgutil

from hardshot_models.backbones.base import Encoder
from hardshot_models.backbones.pretrained import PretrainedEncoder
from hardshot_models.spec.card import Architecture
from hardshot_models.spec.catalogue import BACKBONES, check_backbone


def build_encoder(architecture: Architecture) -> Encoder:
    if architecture.pretrained:
        return PretrainedEncoder(architecture.image_size, architecture.pretrained)
    check_backbone(architecture.backbone)
    kind = pkgutil.resolve_name(f"{__name__}.{BACKBONES[architecture.backbone]}")
    encoder: Encoder = kind(architecture.image_size)
    return encoder
