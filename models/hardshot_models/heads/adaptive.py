"""A task-adaptive metric over an encoder's outputs, in which any head can classify."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hardshot_models.heads.algebra import by_output, joined_outputs, squared_lengths
from hardshot_models.heads.balance import size_offsets
from hardshot_models.heads.base import Adaptation, Head, State
from hardshot_models.heads.fit_cache import LARGE_SUPPORT, NO_CACHE, FitCache
from hardshot_models.heads.kernels import KERNEL_FEATURES, first_of_each_class, kernel_features
from hardshot_models.heads.protonet import ProtoNet, prototypes

SHAPE_FEATURES = 3

_WIDTH = 16
_CODE_LENGTH = 4
_MOST_WAYS = 10  # More count as this many, since training has no more.
_USUAL_WAYS = 4
_USUAL_SHOTS = 3
_MOST_SHOTS = 25
_FIRST_OUTPUT_LEAD = 2.0
_FIRST_LENGTH = 13.0  # The heads' published constants suit embeddings about this long.
_ABSOLUTE_UNIT = 0.3
_RELATIVE_UNIT = 2.0
_INPUT_NOISE = 0.3  # Keeps the network from telling the training domains apart by fine detail.
_LEAST_LENGTH = 1e-3
_SHAPE_STEP = 1 / 64


class AdaptiveHead(Head):
    """Weighs the outputs anew for each support set, and lets `head` classify in their sum.

    Each output is centred on the support and brought to length one, which makes it a cosine
    kernel. A small network sets its weight from that kernel's features on the support and a code
    for the output. Another sets the sum's length, which is how much the head regularises, the
    logits' scale, and an offset that takes back the advantage of a class with more images.

    A large support is centred on the first images of each class, and its shape is rounded. Most
    changes to it then leave the metric as it is, so that its fit can be updated.

    `widths` are those of the outputs, which follow one another in an embedding.
    """

    def __init__(self, head: Head, widths: Sequence[int]) -> None:
        super().__init__()
        self.head, self.widths, outputs = head, list(widths), len(widths)
        head.scale.requires_grad_(False)
        self.codes = nn.Parameter(torch.randn(outputs, _CODE_LENGTH) / 10)
        self.usual_logits = nn.Parameter(_FIRST_OUTPUT_LEAD * torch.eye(outputs)[0])
        self.weigh = small_network(2 * KERNEL_FEATURES + SHAPE_FEATURES + _CODE_LENGTH, 1)
        self.tune = small_network(KERNEL_FEATURES + SHAPE_FEATURES, 4)

    def fit(
        self,
        support: Tensor,
        labels: Tensor,
        names: Tensor | None = None,
        cache: FitCache = NO_CACHE,
    ) -> Adaptation:
        labels = labels.to(support.dtype)
        features = kernel_features(support, self.widths, labels)
        shots = labels.sum(dim=0)
        shape = shape_features(shots).expand(len(support), -1)
        rows: Tensor | slice = slice(None)
        if len(labels) > LARGE_SUPPORT:
            rows = first_of_each_class(labels, LARGE_SUPPORT)
            shape = (shape / _SHAPE_STEP).round() * _SHAPE_STEP
        weights = self._weights(features, shape)
        overall = _ABSOLUTE_UNIT * (features * weights.detach()[..., None]).sum(dim=1)
        log_length, log_scale, *slopes = self.tune(torch.cat([overall, shape], -1)).unbind(-1)

        state = {
            "evidence": overall,
            "centre": prototypes(support[:, rows], labels[rows]).mean(dim=1, keepdim=True),
            "lengths": _FIRST_LENGTH * log_length.exp()[:, None] * weights.sqrt(),
            "scale": (self.scale * log_scale.exp())[:, None, None],
        }
        projected = self.to_task_space(state, support)
        state |= self.head.solve(projected, labels, cache)
        # Past the most lopsided episode of training, the slope would hand a small class all.
        sizes = torch.stack([shots.clamp_min(shots.max() / _MOST_SHOTS).log(), 1 / shots])
        offsets = torch.stack(slopes, dim=-1)[:, None] @ (sizes - sizes.mean(1, keepdim=True))
        # The learned offsets give way to computed ones for classes larger than those of training.
        # ProtoNet's bias grows with the classes' spread, which learned slopes cannot follow at all.
        trust = 0.0 if isinstance(self.head, ProtoNet) else _MOST_SHOTS / int(shots.max())
        if trust < 1:
            offsets = torch.lerp(self._computed_offsets(state, support, labels), offsets, trust)
        return Adaptation(self, state | {"offsets": offsets}, projected)

    def to_task_space(self, state: State, embeddings: Tensor) -> Tensor:
        centred = by_output(embeddings - state["centre"], self.widths)
        own = torch.linalg.vector_norm(centred, dim=-1).clamp_min(_LEAST_LENGTH)
        return self._scaled(centred, state["lengths"][:, None] / own)

    def classify(self, state: State, query: Tensor) -> Tensor:
        return state["scale"] * self.head.scores(state, query) + state["offsets"]

    def _computed_offsets(self, state: State, support: Tensor, labels: Tensor) -> Tensor:
        """`size_offsets` needs a linear map, so every image gets its output's usual length."""
        centred = by_output(support - state["centre"], self.widths)
        usual = squared_lengths(centred).mean(dim=1, keepdim=True)
        factors = state["lengths"][:, None] / usual.clamp_min(_LEAST_LENGTH**2).sqrt()
        scores = functools.partial(self.head.scores, state)
        return state["scale"] * size_offsets(scores, self._scaled(centred, factors), labels)

    def _scaled(self, outputs: Tensor, factors: Tensor) -> Tensor:
        """Whole embeddings again, with each output multiplied by its column of `factors`. Copying
        costs more than the arithmetic, so `outputs` is overwritten unless a gradient needs it."""
        multiply = Tensor.mul if factors.requires_grad else Tensor.mul_
        return joined_outputs(multiply(outputs, factors[..., None]), self.widths)

    def _weights(self, features: Tensor, shape: Tensor) -> Tensor:
        """(episodes, outputs), which sum to one."""
        relative = features - features.mean(dim=1, keepdim=True)
        evidence = torch.cat([_ABSOLUTE_UNIT * features, _RELATIVE_UNIT * relative], dim=-1)
        if self.training:
            evidence = evidence + _INPUT_NOISE * torch.randn_like(evidence)
        shapes = shape[:, None].expand(-1, len(self.widths), -1)
        inputs = torch.cat([evidence, shapes, self.codes.expand(len(features), -1, -1)], dim=-1)
        return functional.softmax(self.usual_logits + 2 * self.weigh(inputs)[..., 0], dim=-1)


def shape_features(shots: Tensor) -> Tensor:
    ways = math.log(min(len(shots), _MOST_WAYS) / _USUAL_WAYS)
    usual = (shots.clamp_max(_MOST_SHOTS) / _USUAL_SHOTS).log().mean()
    return torch.stack([shots.reciprocal().mean(), usual, torch.full_like(usual, ways)])


def small_network(inputs: int, outputs: int) -> nn.Sequential:
    """A small network whose outputs start at zero."""
    last = nn.Linear(_WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, _WIDTH), nn.SiLU(), last)
