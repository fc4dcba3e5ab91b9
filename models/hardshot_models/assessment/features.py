"""Features: the numbers from which an assessor judges an episode's reliability.

Stored assessors look their inputs up by name, so a feature's meaning may never change. To change
one, add another.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.assessment.geometry import TINY, Geometry, mean_where, min_where
from hardshot_models.learners.base import Head

Features = dict[str, Tensor]

_LEAST_LOGIT_UNIT = 1e-9
_LOG_OFFSET = 0.02
_SOFT_ACCURACY_SLOPE = 8
_HALF_KNOWN_IMAGES = 4
"""With this many images beyond one a class, the same-class features count as half known."""


@dataclass(frozen=True)
class HeadOutput:
    """What a head makes of a batch of episodes. No query's entries depend on another query."""

    geometry: Geometry
    logits: Tensor
    """(E, Q, W), not calibrated."""
    scores: Tensor
    """The logits less the winner's, in units of the head's margin on its own support."""
    distances: Tensor
    """(E, Q, S)."""

    @classmethod
    def of(cls, head: Head, support: Tensor, labels: Tensor, query: Tensor) -> Self:
        geometry = Geometry(support, labels)
        fitted, logits = map(head.fit(support, labels), (support, query))
        usual_margin = fitted.amax(dim=-1).mean(dim=1) - fitted.mean(dim=(1, 2))
        unit = usual_margin + TINY * fitted.abs().mean(dim=(1, 2)) + _LEAST_LOGIT_UNIT
        scores = (logits - logits.amax(dim=-1, keepdim=True)) / unit[:, None, None]
        return cls(geometry, logits, scores, geometry.distances_from(query))

    def only(self, queries: Tensor) -> Self:
        rows = (each[:, queries] for each in (self.logits, self.scores, self.distances))
        return type(self)(self.geometry, *rows)

    @property
    def chosen(self) -> Tensor:
        """(E, Q, W): each query's predicted class, as a mask."""
        return functional.one_hot(self.logits.argmax(dim=-1), self.logits.shape[-1]) > 0


def with_support(support: Features, rows: Features) -> Features:
    """The features of each query or image, with those of its episode's support set."""
    like = next(iter(rows.values()))
    return {name: values[:, None].expand_as(like) for name, values in support.items()} | rows


def columns(features: Features, which: Tensor | slice) -> Features:
    """The features of only some queries or images."""
    return {name: values[:, which] for name, values in features.items()}


def scale_free(features: Features) -> Features:
    """Without the one feature that tells how alike a domain's images look to the encoder. It is
    low in easy domains and hard ones, so what is learned from it is wrong in a new domain."""
    return {name: values for name, values in features.items() if name != "spread"}


def log(values: Tensor) -> Tensor:
    """A logarithm that levels off near zero, where copies of an image lie."""
    return (values + _LOG_OFFSET).log()


def pick(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's value at its one-hot mask."""
    return (values * mask).sum(dim=-1)


def margin(scores: Tensor, mask: Tensor) -> Tensor:
    """How far each row's masked class scores above the best other."""
    return pick(scores, mask) - scores.masked_fill(mask, -torch.inf).amax(dim=-1)


def deviation(values: Tensor, mask: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    mean = mean_where(values, mask, dim)
    return (mean_where(values.square(), mask, dim) - mean.square()).clamp_min(0).sqrt()


def support_features(g: Geometry) -> Features:
    """(E,) each. Those that need two images of a class are 0 without them."""
    count, ways = g.labels.shape
    one, known = torch.ones_like(g.length), g.multi_shot
    margins = margin(g.held_out, g.own)
    nearest_same = min_where(g.distances, g.same_class)
    nearest_other = min_where(g.distances, g.other_class)
    class_pairs = g.by_class(g.by_class(g.distances).mT)
    nearest_class = min_where(class_pairs, ~torch.eye(ways, dtype=torch.bool, device=one.device))
    to_same_class = log(mean_where(g.distances, g.same_class))
    return {
        "ways": (one * ways).log(),
        "shots": (one * count / ways).log(),
        "inverse_shots": one * g.shots.reciprocal().mean(),
        "unequal_shots": one * g.shots.log().std(correction=0),
        "single_shots": one * (g.shots == 1).sum() / ways,
        "same_class_known": one * (count - ways) / (count - ways + _HALF_KNOWN_IMAGES),
        "spread": (g.unit.flatten() / g.length).log(),
        "unevenness": deviation(log(g.distances), g.other_class, (-2, -1)),
        "class_gap": log(nearest_class).mean(dim=1),
        "least_class_gap": log(nearest_class).amin(dim=1),
        "to_same_class": mean_where(to_same_class, known),
        "to_same_class_deviation": deviation(to_same_class, known),
        "to_nearest_same_class": mean_where(log(nearest_same), known),
        "to_nearest_same_class_deviation": deviation(log(nearest_same), known),
        "to_nearest_other_class": log(nearest_other).mean(dim=1),
        "neighbour_accuracy": mean_where((nearest_same < nearest_other).to(one), known),
        "held_out_accuracy": mean_where((margins > 0).to(one), known),
        "held_out_soft_accuracy": mean_where((_SOFT_ACCURACY_SLOPE * margins).sigmoid(), known),
        "held_out_margin": mean_where(margins, known),
        "held_out_margin_deviation": deviation(margins, known),
        "held_out_novelty": log(g.held_out_novelty).mean(dim=1),
        "held_out_novelty_deviation": log(g.held_out_novelty).std(dim=1, correction=0),
    }


def query_features(output: HeadOutput) -> Features:
    """(E, Q) each, from the query and the support set alone."""
    g, distances, chosen = output.geometry, output.distances, output.chosen
    probed, novelty = g.probe(distances)
    to_class = g.by_class(distances)
    in_chosen = chosen.to(distances) @ g.labels.T > 0

    def of_chosen(by_image: Tensor) -> Tensor:
        return pick(g.by_class(by_image[:, None]), chosen)

    to_same_class = log(mean_where(g.distances, g.same_class))
    return {
        "margin": margin(output.scores, chosen),
        "margin_over_all": -output.scores.mean(dim=-1),
        "others_deviation": deviation(output.scores, ~chosen),
        "probe_score": pick(probed, chosen),
        "probe_margin": margin(probed, chosen),
        "novelty": log(novelty),
        "to_all": log(distances.mean(dim=-1)),
        "to_chosen": log(pick(to_class, chosen)),
        "to_next": log(min_where(to_class, ~chosen)),
        "to_nearest_chosen": log(min_where(distances, in_chosen)),
        "to_nearest_other": log(min_where(distances, ~in_chosen)),
        "chosen_inverse_shots": pick(g.shots.reciprocal(), chosen),
        "chosen_to_same_class": of_chosen(to_same_class * g.multi_shot),
        "chosen_to_other_class": of_chosen(log(mean_where(g.distances, g.other_class))),
        "chosen_to_nearest_other_class": of_chosen(log(min_where(g.distances, g.other_class))),
        "chosen_novelty": of_chosen(log(g.held_out_novelty)),
        "chosen_held_out_margin": of_chosen(margin(g.held_out, g.own) * g.multi_shot),
    }


def label_features(g: Geometry) -> Features:
    """(E, S) each: how well a support image fits its label, and the features of the whole set."""
    margins = margin(g.held_out, g.own)
    to_same_class = mean_where(g.distances, g.same_class)
    others = g.multi_shot & ~torch.eye(len(g.labels), dtype=torch.bool, device=margins.device)
    others_margins = margins[:, None].expand_as(g.distances)
    others_to_same_class = to_same_class[:, None].expand_as(g.distances)
    features = {
        "image_margin": margins,
        "image_score": pick(g.held_out, g.own),
        "image_novelty": log(g.held_out_novelty),
        "image_inverse_shots": (g.labels @ g.shots.reciprocal()).expand_as(margins),
        "image_to_same_class": log(to_same_class),
        "image_to_nearest_same_class": log(min_where(g.distances, g.same_class)),
        "image_to_nearest_other_class": log(min_where(g.distances, g.other_class)),
        "image_to_next": log(min_where(g.by_class(g.distances), ~g.own)),
        "image_same_class_spread": log(mean_where(others_to_same_class, g.same_class)),
        "image_same_class_margin": mean_where(others_margins, g.same_class),
        "image_others_margin": mean_where(others_margins, others),
        "image_others_least_margin": min_where(others_margins, others, otherwise=0),
    }
    return with_support(support_features(g), features)
