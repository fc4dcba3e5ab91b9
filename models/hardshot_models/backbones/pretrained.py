"""A frozen Hugging Face vision encoder, by name or folder."""

import functools
import hashlib
import inspect
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor

from hardshot_models.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Encoder, standardise
from hardshot_models.spec.card import Pretrained
from hardshot_models.spec.errors import EncoderUnavailableError

DEFAULT_SOURCE = "facebook/dinov2-small"
_PINNED_REVISIONS = {DEFAULT_SOURCE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")


class PretrainedEncoder(Encoder):
    """Holds no weights of its own: they are loaded on first use, once for all models."""

    frozen = True

    def __init__(self, image_size: int, pretrained: Pretrained) -> None:
        super().__init__(image_size, pretrained.dimension)
        self.pretrained = pretrained

    def forward(self, images: Tensor) -> Tensor:
        network = _load(self.pretrained.source, self.pretrained.revision, images.device)
        if network.sha256 != self.pretrained.sha256:
            raise EncoderUnavailableError(
                f"The weights of the encoder {self.pretrained.source} are not the ones that this "
                "model was trained on. Restore them, or train the model again."
            )
        return network.embed(images)

    def _weights_digest(self) -> str:
        return self.pretrained.sha256


def describe_pretrained(source: str, image_size: int) -> Pretrained:
    """Fetch the encoder `source`, a Hub name or a folder, and pin it for a model's card."""
    if Path(source).is_dir():
        source, revision = str(Path(source).resolve()), None
    else:
        revision = _PINNED_REVISIONS.get(source) or _locate(source, None).name
    network = _load(source, revision, torch.device("cpu"))
    dimension = network.embed(torch.zeros(1, 3, image_size, image_size)).shape[1]
    return Pretrained(source=source, revision=revision, sha256=network.sha256, dimension=dimension)


@dataclass(frozen=True)
class _Network:
    module: torch.nn.Module
    options: dict[str, Any]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    sha256: str

    @torch.no_grad()
    def embed(self, images: Tensor) -> Tensor:
        """A transformer's first token beside the mean of the rest, or the mean of a feature map."""
        output = self.module(standardise(images, self.mean, self.std), **self.options)
        states: Tensor = output.last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return torch.cat([states[:, 0], states[:, 1:].mean(dim=1)], dim=1)


@functools.lru_cache(maxsize=2)
def _load(source: str, revision: str | None, device: torch.device) -> _Network:
    folder = _locate(source, revision)
    # Importing transformers takes seconds, which the convolutional models should not pay.
    import transformers  # noqa: PLC0415

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        module = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
        preprocessor = json.loads((folder / "preprocessor_config.json").read_bytes())
        with (folder / "model.safetensors").open("rb") as weights:
            sha256 = hashlib.file_digest(weights, "sha256").hexdigest()
    except (OSError, ValueError) as error:
        raise EncoderUnavailableError(
            f"The encoder {source} cannot be loaded ({error}). It needs {', '.join(_FILES)}."
        ) from error
    module = getattr(module, "vision_model", module)  # The image half of a CLIP-like model.
    resizable = "interpolate_pos_encoding" in inspect.signature(module.forward).parameters
    return _Network(
        module=module.to(device).eval(),
        options={"interpolate_pos_encoding": True} if resizable else {},
        mean=tuple(preprocessor.get("image_mean", IMAGENET_MEAN)),
        std=tuple(preprocessor.get("image_std", IMAGENET_STD)),
        sha256=sha256,
    )


def _locate(source: str, revision: str | None) -> Path:
    """The folder with the encoder's files. A pinned revision in the cache needs no network."""
    if Path(source).is_absolute():
        return Path(source)
    try:
        paths = [hf_hub_download(source, name, revision=revision) for name in _FILES]
    except Exception as error:  # The Hub's client passes on its HTTP library's errors too.
        reason = str(error.__cause__ or error).strip().split("\n")[0] or type(error).__name__
        raise EncoderUnavailableError(
            f"The encoder {source} could not be downloaded from huggingface.co. Check the "
            "connection, or use a model that needs no download: conv4-protonet, conv4-r2d2 or "
            f"conv4-metaoptnet. The cause: {reason}"
        ) from error
    return Path(paths[0]).parent
