"""Signs: the numbers from which reliability is judged.

Stored assessors look their inputs up by these names, so a sign's meaning may never change. To
change one, add another.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.assessment.geometry import TINY, Geometry, mean_where, min_where
from hardshot_models.learners.base import Head

Signs = dict[str, Tensor]


@dataclass(frozen=True)
class Solved:
    """Episodes as the head solved them. No query's entries depend on another query."""

    geometry: Geometry
    logits: Tensor
    """(E, Q, W): the head's own."""
    scores: Tensor
    """The logits less the winner's, in units of the head's margin on its own support."""
    distances: Tensor
    """(E, Q, S)."""

    @classmethod
    def by(cls, head: Head, support: Tensor, labels: Tensor, query: Tensor) -> Self:
        geometry = Geometry(support, labels)
        fitted, logits = map(head.fit(support, labels), (support, query))
        margin = fitted.amax(dim=-1).mean(dim=1) - fitted.mean(dim=(1, 2))
        unit = margin + TINY * fitted.abs().mean(dim=(1, 2)) + 1e-9
        scores = (logits - logits.amax(dim=-1, keepdim=True)) / unit[:, None, None]
        return cls(geometry, logits, scores, geometry.distances_from(query))

    def only(self, queries: Tensor) -> Self:
        rows = (each[:, queries] for each in (self.logits, self.scores, self.distances))
        return type(self)(self.geometry, *rows)

    @property
    def chosen(self) -> Tensor:
        """(E, Q, W): each query's predicted class, as a mask."""
        return functional.one_hot(self.logits.argmax(dim=-1), self.logits.shape[-1]) > 0


def beside(support: Signs, rows: Signs) -> Signs:
    """The signs of each query or image, with those of its episode's support set."""
    like = next(iter(rows.values()))
    return {name: values[:, None].expand_as(like) for name, values in support.items()} | rows


def columns(signs: Signs, which: Tensor | slice) -> Signs:
    """The signs of only some queries or images."""
    return {name: values[:, which] for name, values in signs.items()}


def scale_free(signs: Signs) -> Signs:
    """Without the one sign that tells how alike a domain's images look to the encoder. It is low
    in easy domains and hard ones, so what is learned from it is wrong in a new domain."""
    return {name: values for name, values in signs.items() if name != "spread"}


def log(values: Tensor) -> Tensor:
    """A logarithm that levels off near zero, where copies of an image lie."""
    return (values + 0.02).log()


def pick(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's value at its one-hot mask."""
    return (values * mask).sum(dim=-1)


def lead(scores: Tensor, mask: Tensor) -> Tensor:
    """How far each row's masked class scores above the best other."""
    return pick(scores, mask) - scores.masked_fill(mask, -torch.inf).amax(dim=-1)


def deviation(values: Tensor, mask: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    mean = mean_where(values, mask, dim)
    return (mean_where(values.square(), mask, dim) - mean.square()).clamp_min(0).sqrt()


def support_signs(g: Geometry) -> Signs:
    """(E,) each. Those that need two images of a class are 0 without them."""
    count, ways = g.labels.shape
    one, known = torch.ones_like(g.length), g.has_mates
    margins = lead(g.held_out, g.own)
    to_mate, to_rival = min_where(g.distances, g.mates), min_where(g.distances, g.rivals)
    class_pairs = g.by_class(g.by_class(g.distances).mT)
    nearest_class = min_where(class_pairs, ~torch.eye(ways, dtype=torch.bool, device=one.device))
    to_mates = log(mean_where(g.distances, g.mates))
    return {
        "ways": (one * ways).log(),
        "shots": (one * count / ways).log(),
        "inverse_shots": one * g.shots.reciprocal().mean(),
        "unequal_shots": one * g.shots.log().std(correction=0),
        "single_shots": one * (g.shots == 1).sum() / ways,
        "mates_known": one * (count - ways) / (count - ways + 4),
        "spread": (g.unit.flatten() / g.length).log(),
        "unevenness": deviation(log(g.distances), g.rivals, (-2, -1)),
        "class_gap": log(nearest_class).mean(dim=1),
        "least_class_gap": log(nearest_class).amin(dim=1),
        "to_mates": mean_where(to_mates, known),
        "to_mates_deviation": deviation(to_mates, known),
        "to_nearest_mate": mean_where(log(to_mate), known),
        "to_nearest_mate_deviation": deviation(log(to_mate), known),
        "to_nearest_rival": log(to_rival).mean(dim=1),
        "neighbour_accuracy": mean_where((to_mate < to_rival).to(one), known),
        "held_out_accuracy": mean_where((margins > 0).to(one), known),
        "held_out_soft_accuracy": mean_where((8 * margins).sigmoid(), known),
        "held_out_margin": mean_where(margins, known),
        "held_out_margin_deviation": deviation(margins, known),
        "held_out_novelty": log(g.held_out_novelty).mean(dim=1),
        "held_out_novelty_deviation": log(g.held_out_novelty).std(dim=1, correction=0),
    }


def query_signs(solved: Solved) -> Signs:
    """(E, Q) each, from the query and the support set alone."""
    g, distances, chosen = solved.geometry, solved.distances, solved.chosen
    probed, novelty = g.probe(distances)
    to_class = g.by_class(distances)
    in_chosen = chosen.to(distances) @ g.labels.T > 0

    def of_chosen(by_image: Tensor) -> Tensor:
        return pick(g.by_class(by_image[:, None]), chosen)

    return {
        "lead": lead(solved.scores, chosen),
        "lead_over_all": -solved.scores.mean(dim=-1),
        "others_deviation": deviation(solved.scores, ~chosen),
        "probe_score": pick(probed, chosen),
        "probe_lead": lead(probed, chosen),
        "novelty": log(novelty),
        "to_all": log(distances.mean(dim=-1)),
        "to_chosen": log(pick(to_class, chosen)),
        "to_next": log(min_where(to_class, ~chosen)),
        "to_nearest_chosen": log(min_where(distances, in_chosen)),
        "to_nearest_other": log(min_where(distances, ~in_chosen)),
        "chosen_inverse_shots": pick(g.shots.reciprocal(), chosen),
        "chosen_to_mates": of_chosen(log(mean_where(g.distances, g.mates)) * g.has_mates),
        "chosen_to_rivals": of_chosen(log(mean_where(g.distances, g.rivals))),
        "chosen_to_nearest_rival": of_chosen(log(min_where(g.distances, g.rivals))),
        "chosen_novelty": of_chosen(log(g.held_out_novelty)),
        "chosen_held_out_margin": of_chosen(lead(g.held_out, g.own) * g.has_mates),
    }


def label_signs(g: Geometry) -> Signs:
    """(E, S) each: how well a support image fits its label, and the signs of the whole set."""
    margins = lead(g.held_out, g.own)
    to_mates = mean_where(g.distances, g.mates)
    others = g.has_mates & ~torch.eye(len(g.labels), dtype=torch.bool, device=margins.device)
    others_margins = margins[:, None].expand_as(g.distances)
    signs = {
        "image_margin": margins,
        "image_score": pick(g.held_out, g.own),
        "image_novelty": log(g.held_out_novelty),
        "image_inverse_shots": (g.labels @ g.shots.reciprocal()).expand_as(margins),
        "image_to_mates": log(to_mates),
        "image_to_nearest_mate": log(min_where(g.distances, g.mates)),
        "image_to_nearest_rival": log(min_where(g.distances, g.rivals)),
        "image_to_next": log(min_where(g.by_class(g.distances), ~g.own)),
        "image_mates_to_mates": log(mean_where(to_mates[:, None].expand_as(g.distances), g.mates)),
        "image_mates_margin": mean_where(others_margins, g.mates),
        "image_others_margin": mean_where(others_margins, others),
        "image_others_least_margin": min_where(others_margins, others, otherwise=0),
    }
    return beside(support_signs(g), signs)
