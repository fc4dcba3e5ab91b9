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
from hardshot_models.calibration.serving import as_served
from hardshot_models.calibration.storage import read_assessor
from hardshot_models.data.banks import read_banks
from hardshot_models.data.episodes import Pool, Shape
from hardshot_models.encoders.cache import EmbeddingMemory
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.names import embed_names
from hardshot_models.heads.base import Head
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
from hardshot_models.task import Example

_REFERENCES_IN_MEMORY = 256
_BANKS_IN_MEMORY = 2
_ROWS_AT_ONCE = 128

LossCache = Callable[[str, Callable[[], list[float]]], list[float]]
"""Returns the reference losses cached under a key, or else computes and caches them."""


class Model:
    """One version of a model, loaded: its stages and its benchmarks.

    Attributes:
        source: The name or folder that it was loaded from, if any.
        stages: From the cheapest.
        encoder: The one that embeds every image.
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
        self.encoder, *more = (
            Encoder(each, device, runtime, precision) for each in network.encoder.parts
        )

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

    def examples(
        self,
        images: Iterable[tuple[Input, str, str | None]],
        sample_range: SampleRange | None = None,
        encoder: Encoder | None = None,
        *,
        full_size: bool = False,
    ) -> list[Example]:
        """Embed each image, given with a name for it and its label. Recent ones are remembered."""
        encoder = encoder or self.encoder
        return embed_examples(encoder, self._store, images, sample_range, full_size=full_size)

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
        return other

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
        shared, head = shared_shape(nearest, bank), as_served(self._network.head, assessors, effort)
        key = functools.partial(reference_key, benchmark, list(bank.domains), shared, effort=effort)

        def embedded() -> Pool:
            return _adapted_banks(self._original or self).only(bank.domains)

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

    @functools.cached_property
    def domains(self) -> list[DomainStatistics]:
        """As the first encoder sees them."""
        banks = _adapted_banks(self._original or self)
        return DomainStatistics.all_of(
            replace(banks, items=banks.items[:, : self.encoder.dimension])
        )

    @functools.cached_property
    def _classes(self) -> Pool:
        """The banks' classes, without their embeddings."""
        return replace(_adapted_banks(self._original or self), items=torch.empty(0), names=None)


@functools.lru_cache(maxsize=_BANKS_IN_MEMORY)
def _adapted_banks(model: Model) -> Pool:
    """A model's banks, as its head sees them. One small cache serves all models, since an adaptive
    model's take over 100 MB."""
    banks = read_banks(
        {name: [*map(model._read, model.card.bank(name))] for name in model.card.banks}
    )
    items = banks.items.to(model._network.device)
    for part in items.split(_ROWS_AT_ONCE):
        part.copy_(model._network.adapt(part))
    return replace(banks, items=items)


def _memory_cache() -> LossCache:
    @functools.lru_cache(maxsize=_REFERENCES_IN_MEMORY)
    def entry(key: str) -> list[float]:
        return []

    def cached(key: str, compute: Callable[[], list[float]]) -> list[float]:
        if not (losses := entry(key)):
            losses[:] = compute()
        return losses

    return cached
