"""A fitted classifier as one ONNX graph, traced from the code that serves it."""

import copy
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from hardshot_models.calibration.cascade import FittedCascade
from hardshot_models.calibration.meta_features import FittedHead, MetaFeatures
from hardshot_models.calibration.probe import PrimalProbe
from hardshot_models.calibration.quick import doubts
from hardshot_models.classifier import FittedClassifier
from hardshot_models.encoders.backbones.base import to_images
from hardshot_models.encoders.runtimes.base import probe_image
from hardshot_models.encoders.static import is_static
from hardshot_models.export.branching import go_on_if_in_doubt
from hardshot_models.images.frames import FINGERPRINT_FILTER, FINGERPRINT_SIZE
from hardshot_models.inspection.judge import PLAUSIBLE
from hardshot_models.inspector import Inspector
from hardshot_models.spec.acceptance import Acceptance

if TYPE_CHECKING:
    from onnx import ModelProto

_OUTPUTS = ["label", "probabilities", "novelty", "unknown", "accepted"]
_OPSET = 18


@torch.no_grad()
def onnx_graph(classifier: FittedClassifier | Inspector, acceptance: Acceptance) -> bytes:
    model = _traced(classifier, acceptance)
    if isinstance(classifier, FittedClassifier) and classifier.standard:
        go_on_if_in_doubt(model.graph, _traced(classifier.standard, acceptance).graph)
    content: bytes = model.SerializeToString()
    return content


def _traced(classifier: FittedClassifier | Inspector, acceptance: Acceptance) -> "ModelProto":
    """If doubtful images go on from `quick`, a last output says whether this one does."""
    thresholds = [acceptance.threshold_for(name) or torch.inf for name in classifier.classes]
    if isinstance(classifier, Inspector):
        module: nn.Module = _Inspecting(classifier, thresholds).eval()
        outputs = [*_OUTPUTS, "anomaly_score", "anomaly_map"]
    else:
        module = _FromPixels(classifier, thresholds).eval()
        outputs = [*_OUTPUTS, "in_doubt"] if classifier.standard else _OUTPUTS
    pixels = torch.from_numpy(probe_image(classifier.encoder.backbone)[0])
    module(pixels)  # Fills the caches of what needs no query, which tracing would fill with fakes.
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (pixels,),
            input_names=["pixels"],
            output_names=outputs,
            opset_version=_OPSET,
            optimize=False,  # That takes longer than tracing, and onnxruntime does it anyway.
            verbose=False,
        )
    assert program is not None
    # Importing this takes over a second, which every worker would pay as it starts.
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass  # noqa: PLC0415

    ClearMetadataAndDocStringPass()(program.model)  # Its stack traces hold the server's paths.
    return program.model_proto


class _FromPixels(nn.Module):
    """The encoder runs in single precision and the rest in double, as in the service."""

    def __init__(self, classifier: FittedClassifier, thresholds: list[float]) -> None:
        super().__init__()
        model = classifier.model
        stage = classifier.stage
        self.networks = nn.ModuleList(each.backbone.network().cpu() for each in stage.encoders)
        adapters = [stage.adapter, stage.second.adapter] if stage.second else [stage.adapter]
        self.adapters = copy.deepcopy(nn.ModuleList(adapters))
        self._head, self._assessor = _without_solves(classifier.head), classifier.assessor
        self._blank_detector, self._knows_static = (
            classifier.blank_detector,
            classifier.knows_static,
        )
        self._fingerprint = _Fingerprint(model.encoder.backbone.shape)
        self._columns = torch.tensor(classifier.task.columns)
        self._may_go_on = classifier.standard is not None
        self._thresholds = torch.tensor(thresholds, dtype=torch.float64)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        parts = [
            adapter(torch.cat(list(network(to_images(pixels[None])).values()), dim=1).double())
            for network, adapter in zip(self.networks, self.adapters, strict=True)
        ]
        blank = self._blank_detector(self._fingerprint(pixels)) if self._blank_detector else None
        if blank is not None and not self._knows_static:
            blank = blank | is_static(pixels[..., 1].float())
        seen = self._assessor.predict(self._head, torch.cat(parts, dim=1), blank)
        label = self._columns.argsort()[seen.predicted][0]
        probabilities = seen.logits[0].softmax(dim=0)[self._columns]
        accepted = (seen.acceptance_score >= self._thresholds[label[None]])[0]
        outputs = label, probabilities, seen.novelty[0], seen.unknown[0], accepted
        return (*outputs, doubts(seen.logits, seen.novelty)[0]) if self._may_go_on else outputs


class _Inspecting(nn.Module):
    def __init__(self, inspector: Inspector, thresholds: list[float]) -> None:
        super().__init__()
        self._inspector, self.network = inspector, inspector.encoder.backbone.network().cpu()
        self._fingerprint = _Fingerprint(inspector.encoder.backbone.shape)
        self._thresholds = torch.tensor(thresholds, dtype=torch.float64)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        inspector = self._inspector
        (patches,) = self.network(to_images(pixels[None])).values()
        readings = inspector.readings(inspector.encoder.good.read(patches)[None])
        verdicts = inspector.judge(readings, inspector.blank_detector(self._fingerprint(pixels)))
        label, chances = verdicts.logits[0].argmax(dim=0), verdicts.logits[0].softmax(dim=0)
        unknown = label == len(inspector.classes) - 1
        is_sure = (chances.amax(dim=0) >= self._thresholds[label[None]])[0]
        accepted = is_sure & (chances.topk(2).values[1] < PLAUSIBLE) & ~unknown
        score, cells = verdicts.margins[0].exp(), inspector.judge.maps(readings)
        cells = cells.view(inspector.encoder.grid)
        return label, chances, verdicts.novelty[0], unknown, accepted, score, cells


class _Fingerprint:
    """As Pillow shrinks: across and then down, rounding to bytes each time."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._down, self._across = map(self._shrinking, shape)

    def __call__(self, pixels: Tensor) -> Tensor:
        narrow = (self._across @ pixels.float() + 0.5).floor()
        return (self._down @ narrow.flatten(1) + 0.5).floor().reshape(1, -1)

    @staticmethod
    def _shrinking(size: int) -> Tensor:
        identity = Image.fromarray(np.eye(size, dtype=np.float32))
        shrunk = identity.resize((size, FINGERPRINT_SIZE), FINGERPRINT_FILTER)
        return torch.from_numpy(np.array(shrunk))


class _InvertedProbe(PrimalProbe):
    """ONNX has no triangular solve, so this multiplies by the inverse."""

    def __init__(self, probe: PrimalProbe) -> None:
        vars(self).update(vars(probe))
        self._inverse: Tensor = torch.linalg.inv(probe._factor)

    def _whitened(self, z: Tensor) -> Tensor:
        return z @ self._inverse


class _Unbranched(FittedCascade):
    """A traced graph cannot branch, so both stages look at every image."""

    def _look_at(self, embeddings: Tensor, went_on: Tensor) -> MetaFeatures:
        return self.look(embeddings)


def _without_solves(head: FittedHead) -> FittedHead:
    if isinstance(head, FittedCascade):
        head = replace(_Unbranched(**vars(head)), thorough=_without_solves(head.thorough))
    geometry = copy.copy(head.geometry)
    if isinstance(geometry.probe, PrimalProbe):
        vars(geometry)["probe"] = _InvertedProbe(geometry.probe)
    return replace(head, geometry=geometry)
