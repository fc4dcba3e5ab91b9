"""A loaded model, which all classifiers that are fitted with it share."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Self

import torch

from hardshot_models.analysis.findings.evidence import DomainStatistics
from hardshot_models.analysis.hardness.reference import (
    ReferenceDistribution,
    canonical,
    nearest_shape,
    reference_key,
    reference_losses,
)
from hardshot_models.analysis.hardness.sharing import adjust, shared_shape
from hardshot_models.calibration.quick import worth_trying
from hardshot_models.calibration.serving import as_served
from hardshot_models.calibration.storage import read_assessor
from hardshot_models.data.banks import class_sizes, read_banks
from hardshot_models.data.episodes import Pool, Shape
from hardshot_models.encoders.backbones import quick_backbone
from hardshot_models.encoders.cache import EmbeddingMemory
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.names import embed_names
from hardshot_models.heads.base import Head
from hardshot_models.heads.site_map import Adapters
from hardshot_models.images import SampleRange
from hardshot_models.inputs import Input, embed_examples
from hardshot_models.network import restore_network
from hardshot_models.spec.card import (
    ModelCard,
    ModelFiles,
    StoredFile,
)
from hardshot_models.spec.catalogue import Effort, StageName
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.setup import Setup
from hardshot_models.stage import SecondEncoder, Stage
from hardshot_models.task import Example, features_by

_REFERENCES_IN_MEMORY = 256
_BANKS_IN_MEMORY = 2

LossCache = Callable[[str, Callable[[], list[float]]], list[float]]
"""Returns the reference losses cached under a key, or else computes and caches them."""


class Model:
    """One version of a model, loaded: its stages and its benchmarks.

    Attributes:
        source: The name or folder that it was loaded from, if any.
        stages: `standard`, and then `thorough` if it has that.
        quick: Its stage of that name, if it has one. That is `standard` on smaller images, and
            without the site maps, which know only the larger ones.
        encoder: That of `standard`.
    """

    def __init__(
        self,
        card: ModelCard,
        read: Callable[[StoredFile], bytes],
        device: torch.device,
        cache: LossCache | None = None,
        runtime: str | None = None,
        precision: str | None = None,
    ) -> None:
        self.card, self._read, self._cache = card, read, cache or _memory_cache()
        self.source = read.source if isinstance(read, ModelFiles) else None
        network = restore_network(card, read(card.weights))
        served = copy.deepcopy(network).double().requires_grad_(False)
        self._original: Model | None = None  # A copy for a region shares that one's banks.
        self._network, self._store = network.to(device), EmbeddingMemory()
        self._domains: dict[StageName, list[DomainStatistics]] = {}
        parts = zip(network.encoder.parts, card.architecture.trained_stages, strict=True)
        self.encoder, *more = (Encoder(each, device, runtime, precision, s) for each, s in parts)

        def stage(name: StageName, head: Head, second: SecondEncoder | None = None) -> Stage:
            general, site = card.served_assessor(name), card.assessors(name)[1]
            assessors = (
                read_assessor(read(general.file)),
                read_assessor(read(site.file)) if site else None,
            )
            return Stage(name, self.encoder, served.branches[0].adapters, head, *assessors, second)

        self.stages = [stage("standard", served.branches[0].head)]
        if pretrained := card.architecture.second:
            names = functools.partial(embed_names, pretrained)
            second = SecondEncoder(pretrained, more[0], served.branches[1].adapters, names)
            self.stages.append(stage("thorough", served.head, second))
        self.quick: Stage | None = None
        if backbone := quick_backbone(card.architecture):
            encoder, first = (
                Encoder(backbone, device, runtime, precision, "quick"),
                served.branches[0],
            )
            assessor = self.stages[0].assessor
            self.quick = Stage("quick", encoder, Adapters(first.adapter), first.head, assessor)

    def examples(
        self,
        images: Iterable[tuple[Input, str, str | None]],
        sample_range: SampleRange | None = None,
        encoder: Encoder | None = None,
        *,
        full_size: bool = False,
    ) -> list[Example]:
        """Embed each image, given with a name for it and its label, by default for `standard`.
        Recent ones are remembered."""
        encoder = encoder or self.encoder
        return embed_examples(encoder, self._store, images, sample_range, full_size=full_size)

    def is_same_as(self, other: "Model") -> bool:
        """Whether both come from one loaded model, and look at one region."""
        loaded, others = self._original or self, other._original or other
        return loaded is others and self.encoder.region == other.encoder.region

    def within(self, region: Sequence[float] | None) -> Self:
        """The same model, for a part of each frame. The rest is ignored.

        Args:
            region: Left, top, right and bottom, as fractions of the frame. None is the whole.

        Raises:
            ModelsError: The region is empty, or lies outside the frame.
        """
        box = Setup.checked(region=region).region
        if box == self.encoder.region:
            return self
        other = copy.copy(self)
        other._original = self._original or self
        other.stages = [stage.within(box) for stage in self.stages]
        other.encoder = other.stages[0].encoder
        other.quick = self.quick and self.quick.within(box)
        return other

    def first_stage(self, effort: Effort, shots: Iterable[int]) -> Stage:
        """The stage that a support set with so many images in each class tries first."""
        tries_quick = effort == "auto" and worth_trying(shots)
        return self.quick if self.quick and (tries_quick or effort == "quick") else self.stages[0]

    def site_map_knows(self, support: Sequence[Example]) -> bool:
        """Whether it was retrained on such images. A model with site maps needs them at full size
        to tell."""
        standard = self.stages[0]
        if not (standard.site_assessor and all(found := self.embedded_for(standard, support))):
            return False
        return standard.assessor_for(list(filter(None, found))) is standard.site_assessor

    def lasting_encoder(self, effort: Effort) -> Encoder:
        """The one whose features of the support a classifier needs, whatever its queries are."""
        return self.first_stage(effort, ()).encoder

    def stage_of(self, image: Example) -> Stage:
        """The stage whose encoder gave its features. Bare embeddings count as `standard`."""
        is_quick = self.quick and image.features.widths == self.quick.encoder.widths
        return self.quick if self.quick and is_quick else self.stages[0]

    def embedded_for(self, stage: Stage, images: Sequence[Example]) -> list[Example | None]:
        """These images with the features of a stage's first encoder, which their sources give if
        need be. None for one that has no source or is gone."""
        encoder, embedded = stage.encoder, list[Example | None](images)
        rows = [n for n, each in enumerate(images) if self.stage_of(each).encoder is not encoder]
        found = features_by(encoder, [images[row] for row in rows])
        for row, features in zip(rows, found, strict=True):
            named = features and replace(features, widths=encoder.widths)
            embedded[row] = replace(images[row], features=named) if named else None
        return embedded

    def check_effort(self, effort: str) -> None:
        if effort not in (choices := ["auto", *self.card.stages]):
            raise DataError(
                f"This model has no effort '{effort}'. Choose from: {', '.join(choices)}."
            )

    def check_benchmark(self, benchmark: str | None) -> str:
        """The benchmark of this name, or the default one for None."""
        if benchmark and benchmark not in self.card.benchmarks:
            choices = ", ".join(self.card.benchmarks)
            raise DataError(f"This model has no benchmark '{benchmark}'. Choose from: {choices}.")
        return benchmark or self.card.default_benchmark

    def reference(
        self, shape: Shape, benchmark: str, effort: Effort = "auto"
    ) -> ReferenceDistribution:
        """The benchmark's test episodes of this shape, or of one near it, solved at this effort."""
        bank = self._classes.only(self.card.benchmarks[benchmark])
        nearest = nearest_shape(shape, bank)
        bank = bank.only(bank.suppliers(nearest))
        site = self.card.site_assessor and set(bank.domains) <= set(self.card.site_assessor.domains)
        assessors = [(site and stage.site_assessor) or stage.assessor for stage in self.stages]
        effort = effort if len(self.stages) > 1 else "auto"
        shared = shared_shape(nearest, bank)
        first = self.first_stage(effort, shared.shots)
        quick = first.assessor if first is self.quick and not (site and effort == "auto") else None
        head = as_served(self._network.head, assessors, effort, quick)
        key = functools.partial(reference_key, benchmark, list(bank.domains), shared, effort=effort)

        def embedded() -> Pool:
            banks = _adapted_banks(self._original or self).only(bank.domains)
            trained = banks.items[:, : self._network.encoder.dimension]
            return banks if quick else replace(banks, items=trained)

        def drawn() -> list[float]:
            return self._cache(key(), lambda: reference_losses(head, embedded(), shared))

        def adjusted() -> list[float]:
            return self._cache(
                key(nearest), lambda: adjust(drawn(), head, embedded(), shared, nearest)
            )

        return ReferenceDistribution(
            benchmark=benchmark,
            domains=list(bank.domains),
            shape=shared,
            exact=shared == canonical(shape),
            losses=drawn() if shared == nearest else adjusted(),
            adjusted_to=None if shared == nearest else nearest,
            effort=effort,
        )

    def domains(self, encoder: Encoder) -> list[DomainStatistics]:
        """Its benchmarks' domains, as the encoder of `quick` or `standard` sees them."""
        if encoder.stage not in self._domains:
            banks, width = _adapted_banks(self._original or self), encoder.dimension
            own = banks.items[:, -width:] if encoder.stage == "quick" else banks.items[:, :width]
            self._domains[encoder.stage] = DomainStatistics.all_of(replace(banks, items=own))
        return self._domains[encoder.stage]

    @functools.cached_property
    def _classes(self) -> Pool:
        """The banks' classes, without their embeddings."""
        return replace(_adapted_banks(self._original or self), items=torch.empty(0), names=None)


@functools.lru_cache(maxsize=_BANKS_IN_MEMORY)
def _adapted_banks(model: Model) -> Pool:
    """A model's banks, as its head sees them, followed by what its `quick` stage sees. One small
    cache serves all models, since an adaptive model's take over 100 MB. A cascade's are in half
    precision, which is still far finer than the four bits that they are stored in."""
    network, card = model._network, model.card
    files = {name: [*map(model._read, card.bank(name))] for name in card.banks}
    sizes = {name: class_sizes(own[0]) for name, own in files.items()}
    width = network.encoder.dimension
    shape = (
        sum(map(sum, sizes.values())),
        width + (model.quick.encoder.dimension if model.quick else 0),
    )
    dtype = torch.float16 if card.architecture.second else torch.float32
    banks, names = Pool.of(torch.empty(shape, dtype=dtype, device=network.device), sizes), []
    for name, own in files.items():  # One at a time, so that no second copy of all is made.
        items, bank = banks.items_of(name), read_banks({name: own})
        items[:, :width] = network.adapt(bank.items)
        if model.quick:
            quick = read_banks({name: own}, quick=True).items.to(network.device)
            items[:, width:] = network.branches[0].adapter(quick)
        names += [] if bank.names is None else [bank.names]
    return replace(banks, names=torch.cat(names) if names else None)


def _memory_cache() -> LossCache:
    @functools.lru_cache(maxsize=_REFERENCES_IN_MEMORY)
    def entry(key: str) -> list[float]:
        return []

    def cached(key: str, compute: Callable[[], list[float]]) -> list[float]:
        if not (losses := entry(key)):
            losses[:] = compute()
        return losses

    return cached
