"""A backbone's patches, on a grid that keeps the frame's shape."""

import functools
import hashlib
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hardshot_models.encoders.backbones.base import Backbone, standardise
from hardshot_models.encoders.backbones.conv4 import Conv4
from hardshot_models.encoders.backbones.pretrained import PretrainedBackbone
from hardshot_models.encoders.backbones.pretrained.checkpoint import Checkpoint
from hardshot_models.encoders.backbones.pretrained.families import FAMILIES
from hardshot_models.encoders.backbones.pretrained.network import HubNetwork
from hardshot_models.spec.card import DEFAULT_MODEL, Pretrained
from hardshot_models.spec.errors import DataError

Grid = tuple[int, int]
"""Rows and columns of patches."""

_DEPTHS = (1 / 3, 1 / 2, 2 / 3)
BLOCKS = len(_DEPTHS)
_CENTRING = 0.5
_CONV4_STRIDE = 8
_CONV4_WIDTH = 64
_SHAPES_AN_OCTAVE = 3  # Each shape is compiled by itself, so there are few.
_MOST_OCTAVES = 3


def grid_for(aspect: float, patches: int) -> Grid:
    """About so many patches, for a frame that is `aspect` times as wide as it is high."""
    octaves = round(_SHAPES_AN_OCTAVE * math.log2(aspect)) / _SHAPES_AN_OCTAVE
    ratio = 2 ** min(max(octaves, -_MOST_OCTAVES), _MOST_OCTAVES)
    return round(math.sqrt(patches / ratio)), round(math.sqrt(patches * ratio))


def patch_backbone(backbone: Backbone, grid: Grid) -> Backbone:
    """Its embedding is (`BLOCKS`, patches, width), flattened. The patches go row by row."""
    if isinstance(backbone, PretrainedBackbone):
        return _TransformerPatches(backbone.image_size, backbone.pretrained, grid)
    if isinstance(backbone, Conv4):
        return _Conv4Patches(backbone, grid)
    raise _refusal(backbone.name)


def _describe(backbone: Backbone, grid: Grid, stride: int, width: int) -> None:
    rows, columns = grid
    backbone.shape, backbone.tiles = (rows * stride, columns * stride), False
    backbone.outputs, backbone.widths = ("patches",), [BLOCKS * rows * columns * width]
    backbone.dimension = backbone.widths[0]


def _centred(patches: Tensor) -> Tensor:
    """From (images, blocks, patches, width). A change of light moves all of a frame's patches, and
    a defect few, so part of the frame's own mean is taken off. The rest shows a change of all."""
    return (patches - _CENTRING * patches.mean(dim=2, keepdim=True)).flatten(1)


def _of_patches(digest: str, shape: tuple[int, int]) -> str:
    return hashlib.sha256(f"{digest}:patches:{_DEPTHS}:{_CENTRING}:{shape}".encode()).hexdigest()


def _refusal(name: str) -> DataError:
    return DataError(
        f"The encoder {name} gives no patches, which inspection needs. Use {DEFAULT_MODEL}."
    )


class _TransformerPatches(PretrainedBackbone):
    """The tokens of the middle blocks. The last ones say what a thing is more than how it looks,
    and a compiled runtime leaves them out."""

    def __init__(self, image_size: int, pretrained: Pretrained, grid: Grid) -> None:
        super().__init__(image_size, pretrained)
        stride, width, depth = _layout(pretrained)
        self._layers = [max(1, round(depth * share)) for share in _DEPTHS]
        _describe(self, grid, stride, width)

    def network(self) -> nn.Module:
        return _Tokens(self.hub_network(), self._layers)

    def identity(self, precision: str) -> str:
        return _of_patches(super().identity(precision), self.shape)


@functools.lru_cache(maxsize=8)
def _layout(pretrained: Pretrained) -> tuple[int, int, int]:
    """A vision transformer's patch size, width and depth."""
    config = Checkpoint.locate(pretrained.source, pretrained.revision).config()
    family = FAMILIES.get(config.model_type)
    if not (family and family.final_norm):
        raise _refusal(pretrained.source)
    return config.patch_size, config.hidden_size, config.num_hidden_layers


class _Tokens(nn.Module):
    def __init__(self, network: HubNetwork, layers: list[int]) -> None:
        super().__init__()
        self.network, self._layers = network, layers

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"patches": _centred(self.network.patches(images, self._layers))}


class _Conv4Patches(Backbone):
    def __init__(self, backbone: Conv4, grid: Grid) -> None:
        super().__init__(backbone.image_size, backbone.dimension)
        self.blocks, self._grid, self.name = backbone.blocks[:BLOCKS], grid, backbone.name
        _describe(self, grid, _CONV4_STRIDE, _CONV4_WIDTH)

    def forward(self, images: Tensor) -> Tensor:
        maps, found = standardise(images), []
        for block in self.blocks:
            maps = block(maps)
            found.append(functional.adaptive_avg_pool2d(maps, self._grid).flatten(2).mT)
        return _centred(torch.stack(found, dim=1))

    def identity(self, precision: str) -> str:
        return _of_patches(super().identity(precision), self.shape)
