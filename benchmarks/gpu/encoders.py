"""The default model's two encoders on the device, against transformers' bare float32 ones.

They have random weights of the real shapes. That shows their speed, but not whether the real
weights overflow in half precision.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.gpu.parts import Setup
from benchmarks.timing import in_turn
from hardshot_models.devices import choose_device
from hardshot_models.encoders.backbones.base import to_images
from hardshot_models.encoders.backbones.pretrained import PretrainedBackbone, describe_pretrained
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.spec.card import DEFAULT_MODEL, find_model, read_card

SHAPES: dict[str, tuple[str, dict[str, int]]] = {
    "facebook/dinov2-small": (
        "Dinov2Model", {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518},
    ),
    "google/siglip2-base-patch16-224": ("SiglipVisionModel", {}),
}  # fmt: skip
"""Each one's class in transformers, and where its configuration differs from the default."""
_TINY_SIZE = 32
_TINY_SHAPE = {"hidden_size": 16, "num_attention_heads": 2, "image_size": _TINY_SIZE}
_IMAGES = 1024
_TINY_IMAGES = 4
_ROUNDS = 5
_ONE_BY_ONE = 50


def run(setup: Setup) -> Iterator[str]:
    architecture = read_card(find_model(DEFAULT_MODEL)).architecture
    size = _TINY_SIZE if setup.tiny else architecture.image_size
    for pretrained in (architecture.pretrained, architecture.second):
        assert pretrained is not None
        assert pretrained.readout is not None
        with tempfile.TemporaryDirectory() as folder:
            bare = _save_random(pretrained.source, Path(folder), size, setup)
            described, _ = describe_pretrained(folder, size, pretrained.readout.outputs)
            backbone = PretrainedBackbone(size, described)
            yield f"{pretrained.source}: {_compare(backbone, bare, setup)}"


def _save_random(source: str, folder: Path, size: int, setup: Setup) -> Any:
    kind, shape = SHAPES[source]
    model_class = getattr(transformers, kind)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**shape | (_TINY_SHAPE if setup.tiny else {})))
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": size}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model.eval()


def _compare(backbone: PretrainedBackbone, bare: Any, setup: Setup) -> str:
    device, size = choose_device(setup.device), backbone.image_size
    count, rounds = (_TINY_IMAGES, 1) if setup.tiny else (_IMAGES, _ROUNDS)
    pixels = np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)
    encoder, bare = Encoder(backbone, device), bare.to(device)
    batch_size = encoder.runtime.batch_size  # A runtime starts only if it gives the CPU's outputs.

    @torch.no_grad()
    def forward(_: int) -> None:
        batches = torch.from_numpy(pixels).split(batch_size)
        torch.cat([bare(to_images(each.to(device))).pooler_output for each in batches]).cpu()

    few = pixels[:_ONE_BY_ONE]
    workloads = (forward, lambda _: encoder(list(pixels)), lambda _: [encoder([p]) for p in few])
    in_turn(1, *workloads)
    peer, batched, one_by_one = in_turn(rounds, *workloads)
    return (
        f"{count / batched:,.0f} images a second on {encoder.runtime.name} in batches of "
        f"{batch_size}, {peer / batched:.2f}× as fast as bare; "
        f"one alone takes {1000 * one_by_one / len(few):.1f} ms"
    )
