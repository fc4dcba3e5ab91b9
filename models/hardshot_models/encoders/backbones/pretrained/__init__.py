"""A frozen Hugging Face vision encoder, by name or folder."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from hardshot_models.encoders.backbones.base import Backbone
from hardshot_models.encoders.backbones.pretrained.checkpoint import Checkpoint
from hardshot_models.encoders.backbones.pretrained.network import Format1Network, HubNetwork
from hardshot_models.spec.card import Pretrained, Readout, calibration_file
from hardshot_models.spec.errors import EncoderUnavailableError, ModelsError

DEFAULT_SOURCE = "facebook/dinov2-small"
_PINNED_REVISIONS = {
    DEFAULT_SOURCE: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}


class PretrainedBackbone(Backbone):
    """Holds no weights of its own: they are loaded on first use, once for all models."""

    frozen = True

    def __init__(self, image_size: int, pretrained: Pretrained) -> None:
        super().__init__(image_size, pretrained.dimension)
        self.pretrained, self.tiles = pretrained, pretrained.tiles
        self.name, self.input_size = Path(pretrained.source).name, pretrained.input_size(image_size)
        self.outputs = pretrained.readout.outputs if pretrained.readout else ("last",)
        count = len(self.outputs)
        self.widths = list(pretrained.widths) or [self.dimension // count] * count
        if pretrained.readout and pretrained.readout.int8_calibration:
            self.precision = "int8"

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        outputs = _shared_network(self.pretrained, images.device)(images)
        return torch.cat(list(outputs.values()), dim=1)

    def network(self) -> nn.Module:
        return self.hub_network()

    def hub_network(self) -> HubNetwork:
        return _load_network(self.pretrained)

    def digest(self) -> str:
        if self.pretrained.readout is None:
            return self._hash(self.pretrained.sha256, self.precision)
        return super().digest()

    def identity(self, precision: str) -> str:
        if precision == "int8":
            pinned = self.pretrained.readout and self.pretrained.readout.int8_calibration
            precision += f":{pinned or hashlib.sha256(self.calibration()).hexdigest()}"
        return super().identity(precision)

    def calibration(self) -> bytes:
        """The content of its int8 calibration file."""
        path = calibration_file(self.pretrained.sha256, self.input_size)
        pinned = self.pretrained.readout and self.pretrained.readout.int8_calibration
        if not path.is_file() or (pinned and pinned != _sha256_of(path)):
            raise ModelsError(
                f"The encoder {self.pretrained.source} has no int8 calibration for "
                f"{self.input_size} pixels."
            )
        return path.read_bytes()

    def _weights_digest(self) -> str:
        pretrained = self.pretrained
        if readout := pretrained.readout:
            return f"{pretrained.sha256}:{readout.model_dump_json(exclude={'int8_calibration'})}"
        if (
            pretrained.source == DEFAULT_SOURCE
            and pretrained.revision == _PINNED_REVISIONS[DEFAULT_SOURCE]
        ):
            return pretrained.sha256
        # A card without a readout pins only the weights. The rest is told apart by where it lies.
        return f"{pretrained.sha256}:{pretrained.source}:{pretrained.revision}"


def absolute_source(source: str) -> str:
    """A folder's absolute path, or else the Hub name as it is."""
    return str(Path(source).resolve()) if Path(source).is_dir() else source


def describe_pretrained(
    source: str, image_size: int | None = None, outputs: Sequence[str] | None = None
) -> tuple[Pretrained, int]:
    """Fetch the encoder `source`, a Hub name or a folder, and pin it for a model's card.

    Also gives the image size, which by default is that of the encoder's image processor.
    """
    source = absolute_source(source)
    checkpoint = Checkpoint.locate(source, _PINNED_REVISIONS.get(source))
    sha256, processing = checkpoint.weights_sha256(), checkpoint.processing()
    size = image_size or processing.size
    network = HubNetwork(checkpoint, processing.mean, processing.std, outputs)
    calibration = calibration_file(sha256, size)
    readout = Readout(
        config_sha256=checkpoint.config_sha256(),
        mean=processing.mean,
        std=processing.std,
        outputs=network.outputs,
        int8_calibration=_sha256_of(calibration) if calibration.is_file() else None,
    )
    widths = network.widths(size)
    pretrained = Pretrained(
        source=source,
        revision=checkpoint.revision,
        sha256=sha256,
        dimension=sum(widths),
        readout=readout,
        widths=widths if len(set(widths)) > 1 else (),
    )
    return pretrained, size


def at_half_size(pretrained: Pretrained, image_size: int) -> Pretrained:
    """The same encoder on frames that are shrunk to half their side, for the `quick` stage."""
    assert pretrained.readout
    calibration = calibration_file(pretrained.sha256, image_size // 2)
    pinned = _sha256_of(calibration) if calibration.is_file() else None
    readout = pretrained.readout.model_copy(update={"shrink": 2, "int8_calibration": pinned})
    return pretrained.model_copy(update={"readout": readout})


def _load_network(pretrained: Pretrained) -> HubNetwork:
    checkpoint, readout = (
        Checkpoint.locate(pretrained.source, pretrained.revision),
        pretrained.readout,
    )
    changed = "weights" if checkpoint.weights_sha256() != pretrained.sha256 else None
    if readout and checkpoint.config_sha256() != readout.config_sha256:
        changed = "settings in config.json"
    if changed:
        raise EncoderUnavailableError(
            f"The {changed} of the encoder {pretrained.source} are not the ones that this "
            "model was trained on. Restore them, or train the model again."
        )
    if readout is None:
        return Format1Network(checkpoint)
    return HubNetwork(checkpoint, readout.mean, readout.std, readout.outputs, readout.shrink)


@functools.lru_cache(maxsize=2)
def _shared_network(pretrained: Pretrained, device: torch.device) -> HubNetwork:
    return _load_network(pretrained).to(device)


def _sha256_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
