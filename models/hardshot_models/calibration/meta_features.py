"""Meta-features: the numbers from which an assessor judges an episode's reliability.

Stored assessors look their inputs up by name, so a feature's meaning may never change. To change
one, add another.
"""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.calibration.geometry import TINY, Geometry, mean_where, min_where
from hardshot_models.calibration.outputs import OutputPrototypes
from hardshot_models.heads.adaptive import AdaptiveHead
from hardshot_models.heads.base import Adaptation, Head, State, nested, part_of
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.heads.fusion import Fusion

MetaFeatures = dict[str, Tensor]

QUERIES_AT_ONCE = 128

_LEAST_LOGIT_UNIT = 1e-9
_LOG_OFFSET = 0.02
_SOFT_ACCURACY_SLOPE = 8
_HALF_KNOWN_IMAGES = 4
"""With this many images beyond one a class, the same-class features count as half known."""


@dataclass(frozen=True)
class FittedHead:
    """A head that is fitted to a batch of support sets, with all that needs no query."""

    geometry: Geometry
    adaptation: Adaptation
    logit_unit: Tensor
    """(E, 1, 1): the head's margin on its own support."""
    by_output: OutputPrototypes | None
    """For an adaptive head, or a fusion's second one."""
    features: MetaFeatures
    """(E,) each: those of the support set."""
    class_features: MetaFeatures
    """(E, 1, W) each: means over a class's images, which a query takes from its class."""

    @classmethod
    def of(cls, head: Head, support: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> Self:
        return cls.around(head.fit(support, labels, cache=cache), support, labels, cache)

    @classmethod
    def around(
        cls, adaptation: Adaptation, support: Tensor, labels: Tensor, cache: FitCache
    ) -> Self:
        head = adaptation.head
        own = head.classify(adaptation.state, adaptation.support)
        usual_margin = own.amax(dim=-1).mean(dim=1) - own.mean(dim=(1, 2))
        unit = usual_margin + TINY * own.abs().mean(dim=(1, 2)) + _LEAST_LOGIT_UNIT
        geometry = Geometry(adaptation.support, labels, cache=cache)
        return cls(
            geometry,
            adaptation,
            unit[:, None, None],
            _output_prototypes(head, support, labels),
            support_features(geometry),
            class_features(geometry),
        )

    def state(self) -> State:
        """All that `restore` needs beside the support set, under names such as `head.weights`."""
        return {"logit_unit": self.logit_unit} | nested(
            head=self.adaptation.state,
            geometry=self.geometry.state(),
            features=self.features,
            class_features=self.class_features,
        )

    @classmethod
    def restore(cls, head: Head, support: Tensor, labels: Tensor, state: State) -> Self:
        """What `of` gave for this head and support set, without solving anything."""
        own = part_of(state, "head")
        adaptation = Adaptation(head, own, head.to_task_space(own, support))
        return cls(
            Geometry(adaptation.support, labels, part_of(state, "geometry")),
            adaptation,
            state["logit_unit"],
            _output_prototypes(head, support, labels),
            part_of(state, "features"),
            part_of(state, "class_features"),
        )

    def label_features(self) -> MetaFeatures:
        """(E, S) each: how well a support image fits its label, and the whole set's features."""
        return with_support(self.features, image_features(self.geometry))

    def __call__(self, embeddings: Tensor) -> "HeadOutput":
        head, state = self.adaptation.head, self.adaptation.state
        query = self._to_task_space(embeddings)
        logits = head.classify(state, query)
        scores = (logits - logits.amax(dim=-1, keepdim=True)) / self.logit_unit
        by_output = self.by_output.distances(embeddings).transpose(1, 2) if self.by_output else None
        return HeadOutput(
            self, query, logits, scores, self.geometry.distances_from(query), by_output
        )

    def _to_task_space(self, embeddings: Tensor) -> Tensor:
        """Many are taken a part at a time, since a head may make several copies."""
        head, state = self.adaptation.head, self.adaptation.state
        if embeddings.shape[1] <= QUERIES_AT_ONCE:
            return head.to_task_space(state, embeddings)
        query = embeddings.new_empty(embeddings.shape)
        parts = (each.split(QUERIES_AT_ONCE, dim=1) for each in (embeddings, query))
        for given, mapped in zip(*parts, strict=True):
            mapped.copy_(head.to_task_space(state, given))
        return query


def _output_prototypes(head: Head, support: Tensor, labels: Tensor) -> OutputPrototypes | None:
    head = head.second if isinstance(head, Fusion) else head
    if not isinstance(head, AdaptiveHead):
        return None
    return OutputPrototypes.of(support, labels, head.widths)


@dataclass(frozen=True)
class HeadOutput:
    """What a head makes of a batch of episodes. No query's entries depend on another query."""

    head: FittedHead
    query: Tensor
    """(E, Q, dimension), in the space of the geometry."""
    logits: Tensor
    """(E, Q, W), not calibrated."""
    scores: Tensor
    """The logits less the winner's, in the head's unit."""
    distances: Tensor
    """(E, Q, S)."""
    by_output: Tensor | None
    """(E, Q, outputs, W): an adaptive model's distances to the classes' means, by each output."""
    went_on: Tensor | None = None
    """(E, Q), in a cascade: whether the later stage answered, and so gave the logits."""
    thorough: MetaFeatures = field(default_factory=dict)
    """(E, Q) each: that stage's own features of those queries."""

    def only(self, queries: Tensor) -> Self:
        rows = (each[:, queries] for each in (self.query, self.logits, self.scores, self.distances))
        query, logits, scores, distances = rows
        by_output = None if self.by_output is None else self.by_output[:, queries]
        went_on = None if self.went_on is None else self.went_on[:, queries]
        thorough = columns(self.thorough, queries)
        return type(self)(self.head, query, logits, scores, distances, by_output, went_on, thorough)

    @property
    def geometry(self) -> Geometry:
        return self.head.geometry

    @property
    def chosen(self) -> Tensor:
        """(E, Q, W): each query's predicted class, as a mask."""
        return functional.one_hot(self.logits.argmax(dim=-1), self.logits.shape[-1]) > 0


def with_support(support: MetaFeatures, rows: MetaFeatures) -> MetaFeatures:
    """The features of each query or image, with those of its episode's support set."""
    like = next(iter(rows.values()))
    return {name: values[:, None].expand_as(like) for name, values in support.items()} | rows


def columns(features: MetaFeatures, which: Tensor | slice) -> MetaFeatures:
    """The features of only some queries or images."""
    return {name: values[:, which] for name, values in features.items()}


def scale_free(features: MetaFeatures) -> MetaFeatures:
    """These features without `spread`, which tells how alike a domain's images look to the encoder.
    It is low in easy domains and hard ones, so what is learned from it is wrong in a new domain."""
    return {name: values for name, values in features.items() if name != "spread"}


def log(values: Tensor) -> Tensor:
    """A logarithm that levels off near zero, where copies of an image lie."""
    return (values + _LOG_OFFSET).log_()


def squash(logits: Tensor) -> Tensor:
    """About the same near zero, and logarithmic far from it."""
    return logits.sign() * (logits.abs() + 1).log()


def pick(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's value at its one-hot mask."""
    return (values * mask).sum(dim=-1)


def margin(scores: Tensor, mask: Tensor) -> Tensor:
    """How far each row's masked class scores above the best other."""
    return pick(scores, mask) - scores.masked_fill(mask, -torch.inf).amax(dim=-1)


def deviation(values: Tensor, mask: Tensor) -> Tensor:
    mean = mean_where(values, mask)
    return (mean_where(values.square(), mask) - mean.square()).clamp_min(0).sqrt()


def support_features(g: Geometry) -> MetaFeatures:
    """(E,) each. Those that need two images of a class are 0 without them."""
    count, ways = g.labels.shape
    one, known = torch.ones_like(g.length), g.multi_shot
    margins, novelty = margin(g.probe.held_out, g.own), log(g.probe.held_out_novelty)
    nearest_same, nearest_other = g.nearest_same_class, g.nearest_other_class
    class_pairs = g.by_class(g.to_class.mT)
    nearest_class = min_where(class_pairs, ~torch.eye(ways, dtype=torch.bool, device=one.device))
    to_same_class, logs = log(g.to_same_class), log(g.distances)
    usual_log = g.between_classes(logs)
    return {
        "ways": (one * ways).log(),
        "shots": (one * count / ways).log(),
        "inverse_shots": one * g.shots.reciprocal().mean(),
        "unequal_shots": one * g.shots.log().std(correction=0),
        "single_shots": one * (g.shots == 1).sum() / ways,
        "same_class_known": one * (count - ways) / (count - ways + _HALF_KNOWN_IMAGES),
        "spread": (g.unit.flatten() / g.length).log(),
        "unevenness": g.between_classes(logs.sub_(usual_log[:, None, None]).square_()).sqrt(),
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
        "held_out_novelty": novelty.mean(dim=1),
        "held_out_novelty_deviation": novelty.std(dim=1, correction=0),
    }


def class_features(g: Geometry) -> MetaFeatures:
    """(E, 1, W) each."""
    by_image = {
        "chosen_to_same_class": log(g.to_same_class) * g.multi_shot,
        "chosen_to_other_class": log(g.to_other_classes),
        "chosen_to_nearest_other_class": log(g.nearest_other_class),
        "chosen_novelty": log(g.probe.held_out_novelty),
        "chosen_held_out_margin": margin(g.probe.held_out, g.own) * g.multi_shot,
    }
    return {name: g.by_class(values[:, None]) for name, values in by_image.items()}


def query_features(output: HeadOutput) -> MetaFeatures:
    """(E, Q) each, from the query and the support set alone."""
    g, distances, chosen = output.geometry, output.distances, output.chosen
    parts = map(g.probe, *(each.split(QUERIES_AT_ONCE, 1) for each in (output.query, distances)))
    probed, novelty = (torch.cat(each, dim=1) for each in zip(*parts, strict=True))
    to_class, to_nearest = g.by_class(distances), g.least_by_class(distances)
    features = (
        {
            "margin": margin(output.scores, chosen),
            "margin_over_all": -output.scores.mean(dim=-1),
            "others_deviation": deviation(output.scores, ~chosen),
            "probe_score": pick(probed, chosen),
            "probe_margin": margin(probed, chosen),
            "novelty": log(novelty),
            "to_all": log(distances.mean(dim=-1)),
            "to_chosen": log(pick(to_class, chosen)),
            "to_next": log(min_where(to_class, ~chosen)),
            "to_nearest_chosen": log(pick(to_nearest, chosen)),
            "to_nearest_other": log(min_where(to_nearest, ~chosen)),
            "chosen_inverse_shots": pick(g.shots.reciprocal(), chosen),
        }
        | {name: pick(values, chosen) for name, values in output.head.class_features.items()}
        | _second_opinions(output)
    )
    return features | _thorough_features(output, features)


def _thorough_features(output: HeadOutput, standard: MetaFeatures) -> MetaFeatures:
    """(E, Q) each, for a cascade. A query that did not go on repeats its standard features."""
    if output.went_on is None:
        return {}
    zeros = torch.zeros_like(standard["margin"])
    return {
        f"thorough_{name}": values.where(output.went_on, standard.get(name, zeros))
        for name, values in output.thorough.items()
    } | {
        "went_on": output.went_on.to(zeros),
        "logit_margin": squash(margin(output.logits, output.chosen)),
    }


def _second_opinions(output: HeadOutput) -> MetaFeatures:
    """(E, Q) each, for an adaptive model. Its first output is the encoder's own summary."""
    if output.by_output is None:
        return {}
    distances, chosen = log(output.by_output), output.chosen[:, :, None]
    margins, to_chosen = margin(-distances, chosen), pick(distances, chosen)
    pooled = distances[:, :, 1:].mean(dim=2)
    return {
        "outputs_agree": (margins > 0).to(margins).mean(dim=-1),
        "outputs_margin": margin(-pooled, output.chosen),
        "outputs_margin_deviation": margins.std(dim=-1) if margins.numel() else margins[..., 0],
        "outputs_least_margin": margins.amin(dim=-1),
        "outputs_to_chosen": pick(pooled, output.chosen),
        "outputs_most_to_chosen": to_chosen.amax(dim=-1),
        "outputs_to_all": pooled.mean(dim=-1),
        "summary_margin": margins[..., 0],
        "summary_to_chosen": to_chosen[..., 0],
        "summary_to_all": distances[:, :, 0].mean(dim=-1),
    }


def image_features(g: Geometry) -> MetaFeatures:
    """(E, S) each: how well a support image fits its label."""
    margins, known = margin(g.probe.held_out, g.own), g.multi_shot
    others = (known.sum() - known.long()).clamp_min(1)
    # The least of the others' margins is the least of all, except for the image that has it.
    least, rows = margins.masked_fill(~known, torch.inf).topk(2, largest=False)
    others_least = least[:, :1].expand_as(margins).scatter(1, rows[:, :1], least[:, 1:])
    return {
        "image_margin": margins,
        "image_score": pick(g.probe.held_out, g.own),
        "image_novelty": log(g.probe.held_out_novelty),
        "image_inverse_shots": (g.labels @ g.shots.reciprocal()).expand_as(margins),
        "image_to_same_class": log(g.to_same_class),
        "image_to_nearest_same_class": log(g.nearest_same_class),
        "image_to_nearest_other_class": log(g.nearest_other_class),
        "image_to_next": log(min_where(g.to_class, ~g.own)),
        "image_same_class_spread": log(g.over_same_class(g.to_same_class)),
        "image_same_class_margin": g.over_same_class(margins),
        "image_others_margin": ((margins * known).sum(1, keepdim=True) - margins * known) / others,
        "image_others_least_margin": others_least.nan_to_num(posinf=0),
    }
