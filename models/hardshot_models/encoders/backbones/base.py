"""What every backbone offers."""

import copy
import functools
import hashlib

import torch
from torch import Tensor, nn

from hardshot_models.images import PREPROCESSING_VERSION
from hardshot_models.spec.errors import ModelsError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_FOUR_POOLS_STRIDE = 2**4
_FLATTENED = "last.flattened"


class Backbone(nn.Module):
    """Maps images (batch, 3, size, size) in [0, 1], or of `uint8`, to (batch, dimension).

    An embedding is its named `outputs`, one after another, which have these `widths`. Its
    layers see `input_size` pixels a side, which is less than `image_size` if it shrinks images.
    """

    frozen = False
    tiles = False
    """Whether a long frame is cut into tiles for it, instead of being squeezed."""
    precision = "float32"

    def __init__(self, image_size: int, dimension: int) -> None:
        super().__init__()
        self.image_size = self.input_size = image_size
        self.shape = (image_size, image_size)
        """The height and width of its input."""
        self.dimension = dimension
        self.name = type(self).__name__.lower()
        self.outputs: tuple[str, ...] = (_FLATTENED,)
        self.widths = [dimension]

    @property
    def parts(self) -> "list[Backbone]":
        """The backbones that each run, and are cached, by themselves."""
        return [self]

    def rescale(self, factor: float) -> None:
        """Change the weights so that every embedding is multiplied by `factor`."""
        raise NotImplementedError

    def network(self) -> nn.Module:
        """A module of its own, which a runtime may move, cast or quantise: from the same images to
        named outputs (batch, width), which together are the embedding."""
        return _OneOutput(copy.deepcopy(self))

    def digest(self) -> str:
        """What a model's card pins: the identity in the precision that the model is meant for."""
        return self.identity(self.precision)

    def identity(self, precision: str) -> str:
        """A hash that two backbones share only if they give every file the same embedding, to
        rounding."""
        return self._hash(self._weights_digest(), precision)

    def _hash(self, weights: str, precision: str) -> str:
        recipe = f"{PREPROCESSING_VERSION}:{self.image_size}:{weights}"
        if precision != "float32":
            recipe += f":{precision}"
        return hashlib.sha256(recipe.encode()).hexdigest()

    def _weights_digest(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.state_dict().items()):
            digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()


class _OneOutput(nn.Module):
    def __init__(self, encoder: Backbone) -> None:
        super().__init__()
        self.encoder = encoder.eval()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {_FLATTENED: self.encoder(images)}


@torch.no_grad()
def multiply_weights(layer: nn.Module, factor: float) -> None:
    for parameter in layer.parameters():
        parameter.mul_(factor)


def standardise(
    images: Tensor, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD
) -> Tensor:
    """Standardise each channel of images with values in [0, 1], or of `uint8` ones."""
    if images.dtype == torch.uint8:
        images = images / 255
    elif not images.is_floating_point():
        raise ModelsError(
            f"An encoder takes floats from 0 to 1, or uint8 from 0 to 255, not {images.dtype}."
        )
    centre, scale = (_by_channel(each, images.device, images.dtype) for each in (mean, std))
    return (images - centre) / scale


@functools.cache
@torch.inference_mode(False)
def _by_channel(values: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """These values as a tensor (3, 1, 1). It is cached, because a copy to a GPU waits for all the
    work that is queued there."""
    return torch.tensor(values, device=device, dtype=dtype)[:, None, None]


def to_images(pixels: Tensor) -> Tensor:
    """Bytes (batch, size, size, 3) to an encoder's input, which is then channels-last."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32) / 255


def after_four_pools(image_size: int) -> int:
    """The side of the feature map that four 2x2 poolings leave."""
    if image_size < _FOUR_POOLS_STRIDE:
        raise ModelsError(
            f"Images of {image_size} pixels are too small: use {_FOUR_POOLS_STRIDE} or more."
        )
    return image_size // _FOUR_POOLS_STRIDE
