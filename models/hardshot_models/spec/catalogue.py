"""The learners and backbones by name, so that a request can be checked without loading them."""

from typing import Literal

from hardshot_models.spec.errors import ModelsError

PRETRAINED = "pretrained"
MAML = "maml"
"""It adapts every weight to each episode, so it is trained and evaluated, but not served."""

LEARNERS = {
    "protonet": "protonet:ProtoNet",
    "protonet-cosine": "protonet:CosineProtoNet",
    "r2d2": "r2d2:R2D2",
    "metaoptnet": "metaoptnet:MetaOptNet",
    "anil": "anil:Anil",
    "feat": "feat:Feat",
    MAML: "maml:Maml",
}
"""Each is a module of `learners`, and a class in it."""

BACKBONES = {
    "conv4": "conv4:Conv4",
    "conv4-wide": "conv4:Conv4Wide",
    "resnet12": "resnet12:ResNet12",
}
"""Likewise of `backbones`."""

DeviceChoice = Literal["auto", "cpu", "cuda", "mps"]

StageName = Literal["quick", "standard", "thorough"]
"""A model's stages, from the cheapest."""

Effort = Literal["auto", StageName]
"""A stage for every image, or `auto`, under which an image goes on only while it is in doubt."""

Precision = Literal["float32", "float16", "int8"]

RuntimeChoice = Literal[
    "auto", "torch-float32", "torch-float16", "openvino-float32", "openvino-int8"
]
"""What runs an encoder, and in which precision."""


def check_learner(learner: str) -> None:
    if learner not in LEARNERS:
        raise ModelsError(f"There is no learner '{learner}'. Choose from: {', '.join(LEARNERS)}.")


def check_backbone(backbone: str) -> None:
    if backbone not in (choices := [*BACKBONES, PRETRAINED]):
        raise ModelsError(f"There is no backbone '{backbone}'. Choose from: {', '.join(choices)}.")
