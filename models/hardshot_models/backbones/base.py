"""What every backbone offers."""

import hashlib

import torch
from torch import Tensor, nn

from hardshot_models.images import PREPROCESSING_VERSION
from hardshot_models.spec.errors import ModelsError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_FOUR_POOLS_STRIDE = 2**4


class Encoder(nn.Module):
    """Maps images (batch, 3, size, size) with values in [0, 1] to (batch, dimension)."""

    frozen = False

    def __init__(self, image_size: int, dimension: int) -> None:
        super().__init__()
        self.image_size = image_size
        self.dimension = dimension

    def rescale(self, factor: float) -> None:
        """Change the weights so that every embedding is multiplied by `factor`."""
        raise NotImplementedError

    def digest(self) -> str:
        """Equal for two encoders only if they give every file the same embedding."""
        recipe = f"{PREPROCESSING_VERSION}:{self.image_size}:{self._weights_digest()}"
        return hashlib.sha256(recipe.encode()).hexdigest()

    def _weights_digest(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.state_dict().items()):
            digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()


@torch.no_grad()
def multiply_weights(layer: nn.Module, factor: float) -> None:
    for parameter in layer.parameters():
        parameter.mul_(factor)


def standardise(
    images: Tensor, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD
) -> Tensor:
    return (images - images.new_tensor(mean)[:, None, None]) / images.new_tensor(std)[:, None, None]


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
