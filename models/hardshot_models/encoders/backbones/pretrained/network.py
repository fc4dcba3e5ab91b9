"""A transformers model as a module from images to named outputs.

An output is named `LAYER.POOLING`. The layer is `last`, or the number of a block from 1 (of a
stage, in a hierarchical model). The pooling is `class`, `pooler` (the model's own, of the last
layer), or a statistic of the patches: `mean`, `max`, `min` or `std`.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hardshot_models.encoders.backbones.base import IMAGENET_MEAN, IMAGENET_STD, standardise
from hardshot_models.encoders.backbones.pretrained.checkpoint import Checkpoint
from hardshot_models.encoders.backbones.pretrained.families import FAMILIES, FEATURE_MAPS
from hardshot_models.spec.errors import EncoderUnavailableError

_STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda patches: patches.mean(dim=1),
    "max": lambda patches: patches.amax(dim=1),
    "min": lambda patches: patches.amin(dim=1),
    "std": lambda patches: patches.std(dim=1, correction=0),
}
_OUTPUT = re.compile(rf"last\.pooler|(last|[1-9]\d*)\.(class|{'|'.join(_STATISTICS)})")
_NAMED_WEIGHTS = 3


class HubNetwork(nn.Module):
    """Maps images with values in [0, 1] to outputs (batch, width) by name."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        mean: Sequence[float],
        std: Sequence[float],
        outputs: Sequence[str] | None,
        shrink: int = 1,
    ) -> None:
        super().__init__()
        self._shrink = shrink
        self._source, self._mean, self._std = checkpoint.source, tuple(mean), tuple(std)
        self.module, lacking = checkpoint.module()
        self._family = FAMILIES.get(self.module.config.model_type, FEATURE_MAPS)
        self.module.config.update(dict(self._family.settings))
        self._parameters_taken = inspect.signature(self.module.forward).parameters
        self.outputs = tuple(outputs or self._family.outputs)
        self._check_weights(lacking)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        result = self._run(images)
        return {name: self._output(result, *name.split(".")) for name in self.outputs}

    def patches(self, images: Tensor, layers: Sequence[int]) -> Tensor:
        """(batch, layers, patches, width)."""
        result = self._run(images, every_layer=True)
        tokens = torch.stack([self._tokens(result, str(layer)) for layer in layers], dim=1)
        return tokens[:, :, self._family.leading_tokens(self.module.config) :]

    @torch.no_grad()
    def widths(self, image_size: int) -> tuple[int, ...]:
        """The width of each output. Refuses a model or an output that cannot be read."""
        kind = self.module.config.model_type
        try:
            result = self._run(torch.zeros(1, 3, image_size, image_size))
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise self._refusal(
                f"cannot embed an image of {image_size} pixels ({error}). Choose another image "
                "size, or another encoder."
            ) from error
        shape: Sequence[int] = getattr(result.get("last_hidden_state"), "shape", ())
        if kind not in FAMILIES and not (len(shape) == 4 and shape[2] == shape[3] != shape[1]):
            raise self._refusal(
                f"is of the type '{kind}', whose output Hardshot cannot read. Choose a "
                f"convolutional model, or one of these types: {', '.join(FAMILIES)}."
            )
        for name in self.outputs:
            if not self._has(result, name):
                raise self._refusal(f"has no output '{name}'.")
        return tuple(self._output(result, *name.split(".")).shape[1] for name in self.outputs)

    def _run(self, images: Tensor, *, every_layer: bool = False) -> Any:
        images = standardise(images, self._mean, self._std)
        if self._shrink > 1:
            images = functional.avg_pool2d(images, self._shrink)
        only_last = all(name.startswith("last.") for name in self.outputs)
        options: dict[str, Any] = {"output_hidden_states": every_layer or not only_last}
        if "interpolate_pos_encoding" in self._parameters_taken:
            options["interpolate_pos_encoding"] = True
        if "noise" in self._parameters_taken:  # ViT-MAE shuffles its patches by it, even unmasked.
            patches = images.shape[-2] * images.shape[-1] // self.module.config.patch_size**2
            options["noise"] = torch.arange(patches, device=images.device).expand(len(images), -1)
        return self.module(images, **options)

    def _output(self, result: Any, layer: str, pooling: str) -> Tensor:
        if pooling == "pooler":
            pooled: Tensor = result.pooler_output
            return pooled.flatten(1)
        tokens = self._tokens(result, layer)
        if pooling == "class":
            return tokens[:, 0]
        return _STATISTICS[pooling](tokens[:, self._family.leading_tokens(self.module.config) :])

    def _tokens(self, result: Any, layer: str) -> Tensor:
        """(batch, tokens, width), through the final norm."""
        last = layer == "last"
        states: Tensor = result.last_hidden_state if last else result.hidden_states[int(layer)]
        if states.ndim == 4:
            return states.flatten(2).transpose(1, 2)  # OpenVINO cannot convert `mT`.
        if self._family.final_norm and not (last and self._family.last_state_is_normalised):
            states = self.module.get_submodule(self._family.final_norm)(states)
        return states

    def _has(self, result: Any, name: str) -> bool:
        if not _OUTPUT.fullmatch(name):
            return False
        layer, pooling = name.split(".")
        if pooling == "pooler":
            return result.get("pooler_output") is not None
        exists = layer == "last" or int(layer) < len(result.hidden_states)
        return exists and (pooling != "class" or self._family.class_token)

    def _check_weights(self, lacking: set[str]) -> None:
        """transformers fills them in at random. Checkpoints often lack the parts that go unused."""
        unused = ("mask_token",) if "last.pooler" in self.outputs else ("mask_token", "pooler.")
        if needed := sorted(name for name in lacking if not any(part in name for part in unused)):
            raise self._refusal(
                f"lacks {len(needed)} of the weights that its config.json calls for, or has them "
                f"in other shapes: {', '.join(needed[:_NAMED_WEIGHTS])}. Convert it with "
                "transformers' `save_pretrained`."
            )

    def _refusal(self, reason: str) -> EncoderUnavailableError:
        return EncoderUnavailableError(f"The encoder {self._source} {reason}")


class Format1Network(HubNetwork):
    """Reads every family alike, as the models whose cards have no readout were trained: the first
    token beside the mean of the rest, or the mean of a feature map."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        settings = checkpoint.processor_settings()
        mean = settings.get("image_mean", IMAGENET_MEAN)
        super().__init__(checkpoint, mean, settings.get("image_std", IMAGENET_STD), ["last.mean"])

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        states = self._run(images).last_hidden_state
        if states.ndim == 4:
            return {"last.mean": states.mean(dim=(2, 3))}
        return {"last.class": states[:, 0], "last.mean": states[:, 1:].mean(dim=1)}
