"""Random crop, flip and colour jitter, for a whole batch at once on its own device."""

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.backbones.base import to_images

_JITTER = 0.4
_LUMA = (0.299, 0.587, 0.114)


def augment(pixels: Tensor) -> Tensor:
    """Bytes (batch, size, size, 3) to an encoder's input, each image changed in its own way."""
    return _jitter(to_images(_crop_and_flip(pixels)))


def _crop_and_flip(pixels: Tensor) -> Tensor:
    count, size, device = len(pixels), pixels.shape[1], pixels.device
    padding = 4 if size <= 48 else 8
    padded = functional.pad(pixels, (0, 0, padding, padding, padding, padding))
    offsets = torch.randint(2 * padding + 1, (2, count, 1), device=device)
    rows, columns = offsets + torch.arange(size, device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    batch = torch.arange(count, device=device)
    return padded[batch[:, None, None], rows[:, :, None], columns[:, None, :]]


def _jitter(images: Tensor) -> Tensor:
    factors = images.new_empty(3, len(images), 1, 1, 1).uniform_(1 - _JITTER, 1 + _JITTER)
    brightness, contrast, saturation = factors
    images = (images * brightness).clamp(0, 1)
    images = torch.lerp(_grey(images).mean(dim=(2, 3), keepdim=True), images, contrast).clamp(0, 1)
    images = torch.lerp(_grey(images), images, saturation).clamp(0, 1)
    return images.contiguous(memory_format=torch.channels_last)


def _grey(images: Tensor) -> Tensor:
    return (images.movedim(1, -1) @ images.new_tensor(_LUMA)).unsqueeze(1)
