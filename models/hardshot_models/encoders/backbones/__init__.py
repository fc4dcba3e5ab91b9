"""Backbones: networks that turn images into embeddings."""

import pkgutil

from hardshot_models.encoders.backbones.base import Backbone
from hardshot_models.encoders.backbones.pair import Pair
from hardshot_models.encoders.backbones.pretrained import PretrainedBackbone
from hardshot_models.spec.card import Architecture
from hardshot_models.spec.catalogue import BACKBONES, check_backbone


def build_backbone(architecture: Architecture) -> Backbone:
    if parts := [PretrainedBackbone(architecture.image_size, p) for p in architecture.encoders]:
        return Pair(*parts) if architecture.second else parts[0]
    check_backbone(architecture.backbone)
    kind = pkgutil.resolve_name(f"{__name__}.{BACKBONES[architecture.backbone]}")
    encoder: Backbone = kind(architecture.image_size)
    return encoder


def quick_backbone(architecture: Architecture) -> Backbone | None:
    """That of its `quick` stage, which training does not use."""
    quick = architecture.quick
    return PretrainedBackbone(architecture.image_size, quick) if quick else None
