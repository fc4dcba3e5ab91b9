"""A fitted cascade, as an assessor sees it.

Every query has a place in the first encoder's geometry, so all that compares queries works there.
One that goes on also gets the fusion's logits and features.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from hardshot_models.calibration.geometry import Geometry
from hardshot_models.calibration.meta_features import (
    QUERIES_AT_ONCE,
    FittedHead,
    HeadOutput,
    MetaFeatures,
    image_features,
    margin,
    pick,
    query_features,
    scale_free,
    squash,
)
from hardshot_models.heads.base import Head, State, nested, part_of
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.heads.fusion import Cascade
from hardshot_models.heads.names import name_evidence

_OF_THE_SHAPE = (
    "ways",
    "shots",
    "inverse_shots",
    "unequal_shots",
    "single_shots",
    "same_class_known",
)


def fit_head(head: Head, support: Tensor, labels: Tensor, names: Tensor | None) -> FittedHead:
    """Fit any head, a cascade included, to a batch of support sets."""
    if not isinstance(head, Cascade):
        return FittedHead.of(head, support, labels)
    first = FittedHead.of(head.fusion.first, support[..., : head.fusion.widths[0]], labels)
    return FittedCascade.after(first, head, support, names)


def restore_head(head: Head, support: Tensor, labels: Tensor, state: State) -> FittedHead:
    """What `fit_head` gave, from its state."""
    if not isinstance(head, Cascade):
        return FittedHead.restore(head, support, labels, state)
    fusion = head.fusion
    first = FittedHead.restore(fusion.first, support[..., : fusion.widths[0]], labels, state)
    thorough = FittedHead.restore(fusion, support, labels, part_of(state, "thorough"))
    return FittedCascade(**vars(first), cascade=head, thorough=thorough)


@dataclass(frozen=True)
class FittedCascade(FittedHead):
    """The first encoder's fitted head, with the fusion's beside it. It takes both encoders'
    embeddings. A query whose second one is all zeros stays at the first stage."""

    cascade: Cascade
    thorough: FittedHead

    @classmethod
    def after(
        cls,
        first: FittedHead,
        cascade: Cascade,
        support: Tensor,
        names: Tensor | None,
        cache: FitCache = NO_CACHE,
    ) -> Self:
        labels = first.geometry.labels
        fused = cascade.fusion.extend(first.adaptation, support, labels, names, cache)
        thorough = FittedHead.around(fused, support, labels, cache.part("fused"))
        own = {k: v for k, v in scale_free(thorough.features).items() if k not in _OF_THE_SHAPE}
        evidence = name_evidence(cascade.fusion.by_names(fused.state, fused.support), labels)
        features = (
            first.features
            | _of_thorough(own)
            | {
                "names_evidence": squash(evidence),
                "names_weight": fused.state["weights"][:, 2],
            }
        )
        return cls(**vars(replace(first, features=features)), cascade=cascade, thorough=thorough)

    def state(self) -> State:
        return super().state() | nested(thorough=self.thorough.state())

    @property
    def support_by_names(self) -> Tensor:
        """(E, S, W): the names' logits for the support, before they are weighted."""
        fused = self.thorough.adaptation
        return self.cascade.fusion.by_names(fused.state, fused.support)

    def doubts(self, embeddings: Tensor) -> Tensor:
        """(E, Q): which queries need the second encoder, from the first one's embeddings."""
        parts = embeddings.split(QUERIES_AT_ONCE, dim=1)
        return torch.cat([self.cascade.doubts(self.adaptation(each)) for each in parts], dim=1)

    def label_features(self) -> MetaFeatures:
        g, both = self.geometry, self.thorough.geometry
        second = Geometry(both.support[..., g.support.shape[-1] :], g.labels).probe.held_out
        liked, also_liked = g.probe.held_out.argmax(dim=-1), second.argmax(dim=-1)
        agree_on_another = (liked == also_liked) & (liked != g.labels.argmax(dim=-1))
        return (
            super().label_features()
            | _of_thorough(image_features(both))
            | {
                "image_second_margin": margin(second, g.own),
                "image_names_margin": squash(margin(self.support_by_names, g.own)),
                "image_encoders_agree_on_another": agree_on_another.to(second),
            }
        )

    def __call__(self, embeddings: Tensor) -> HeadOutput:
        narrow, second = embeddings.split(self.cascade.fusion.widths, dim=-1)
        first = super().__call__(narrow)
        went_on = self.cascade.doubts(first.logits) & (second != 0).any(dim=-1)
        seen = self._look_at(embeddings, went_on)
        logits = seen.pop("logits").where(went_on[..., None], first.logits)
        scores = seen.pop("scores").where(went_on[..., None], first.scores)
        return replace(first, logits=logits, scores=scores, went_on=went_on, thorough=seen)

    def _look_at(self, embeddings: Tensor, went_on: Tensor) -> MetaFeatures:
        """What `look` gives, but computed only for the queries that went on, a few at a time."""
        places = went_on.any(dim=0).nonzero().flatten()
        parts = [self.look(embeddings[:, some]) for some in places.split(QUERIES_AT_ONCE)]
        seen = {name: torch.cat([part[name] for part in parts], dim=1) for name in parts[0]}
        return {
            name: each.new_zeros(*went_on.shape, *each.shape[2:]).index_copy_(1, places, each)
            for name, each in seen.items()
        }

    def look(self, embeddings: Tensor) -> MetaFeatures:
        """The fusion's `logits` and `scores` for these queries, and its features of them."""
        output = self.thorough(embeddings)
        first, second, names = self.cascade.fusion.opinions(
            self.thorough.adaptation.state, output.query
        )
        chosen, unnamed = output.chosen, (first + second).argmax(dim=-1)
        return query_features(output) | {
            "logits": output.logits,
            "scores": output.scores,
            "encoders_disagree": (first.argmax(dim=-1) != second.argmax(dim=-1)).to(first),
            "names_decided": (unnamed != output.logits.argmax(dim=-1)).to(first),
            "first_margin": squash(margin(first, chosen)),
            "second_margin": squash(margin(second, chosen)),
            "names_margin": squash(margin(names, chosen)),
            "names_score": squash(pick(names, chosen)),
        }


def _of_thorough(features: MetaFeatures) -> MetaFeatures:
    return {f"thorough_{name}": values for name, values in features.items()}
