"""Which stage serves a task, and a model's calibrated logits for a batch of episodes so served."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from hardshot_models.calibration.assessor import Assessor
from hardshot_models.calibration.cascade import FittedCascade
from hardshot_models.calibration.meta_features import FittedHead, HeadOutput, query_features
from hardshot_models.calibration.quick import doubts
from hardshot_models.data.measures import LogitsFunction
from hardshot_models.heads.base import Head
from hardshot_models.heads.fusion import Cascade
from hardshot_models.spec.catalogue import Effort, StageName

Verdict = TypeVar("Verdict", bool, Tensor)


def stops_at(stage: StageName, effort: Effort, suffices: Callable[[], Verdict]) -> Verdict | bool:
    """Whether a task that has reached this stage stays there. Only the effort `auto` asks whether
    the stage `suffices`, for one support set or for each of a batch."""
    return suffices() if effort == "auto" else effort == stage


def as_served(
    head: Head,
    assessors: Sequence[Assessor],
    effort: Effort = "auto",
    quick: Assessor | None = None,
) -> LogitsFunction:
    """`assessors` has one for each trained stage. With the assessor of a `quick` stage, that stage
    is tried first, and an embedding ends with that stage's."""
    standard, thorough = assessors[0], assessors[-1]
    if not isinstance(head, Cascade):
        return lambda support, labels, query: standard.temperature(
            FittedHead.of(head, support, labels)(query)
        )
    first, width, both = head.fusion.first, head.fusion.widths[0], sum(head.fusion.widths)
    cascade = head.never_sure() if effort == "thorough" else head

    def go_on(fitted: FittedHead, support: Tensor, query: Tensor, names: Tensor) -> Tensor:
        fused = FittedCascade.after(fitted, cascade, support[..., :both], names)
        output, assessor = fused(query[..., :both]), thorough.after(standard, fused.features)
        return assessor.logits(fused.features, query_features(output), output.scores)

    def classify(support: Tensor, labels: Tensor, query: Tensor, names: Tensor) -> Tensor:
        dtype = torch.promote_types(support.dtype, torch.float32)  # Banks may be in half precision.
        support, labels, query = (each.to(dtype) for each in (support, labels, query))
        names = names.to(support)
        easy = torch.zeros(len(support), dtype=torch.bool, device=support.device)
        if quick:
            small = FittedHead.of(first, support[..., both:], labels)
            easy |= stops_at("quick", effort, lambda: quick.good_enough(small.features))
            if effort == "quick":  # No query goes on.
                return quick.temperature(small(query[..., both:]))
        fitted = FittedHead.of(first, support[..., :width], labels)
        hard = ~(easy | stops_at("standard", effort, lambda: standard.good_enough(fitted.features)))
        if hard.all():
            return go_on(fitted, support, query, names)
        logits = standard.temperature(fitted(query[..., :width]))
        if quick and easy.any():
            own, goes_on = quick_answers(quick, small(query[..., both:]))
            logits = own.where((easy[:, None] & ~goes_on)[..., None], logits)
        if hard.any():
            fitted = FittedHead.of(first, support[hard, :, :width], labels)
            logits[hard] = go_on(fitted, support[hard], query[hard], names[hard])
        return logits

    return classify


def quick_answers(assessor: Assessor, output: HeadOutput) -> tuple[Tensor, Tensor]:
    """The `quick` stage's calibrated logits (E, Q, W), and which queries (E, Q) it doubts."""
    support, queries = output.head.features, query_features(output)
    logits = assessor.logits(support, queries, output.scores)
    return logits, doubts(logits, assessor.novelty(support, queries))
