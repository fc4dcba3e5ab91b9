"""What a product's good patches are like: a Gaussian for each of a few blocks of the encoder.

A patch strays by its squared Mahalanobis distance, as in PaDiM (Defard et al., 2021). Here each
place has its own mean, but all places share one covariance, so a few images are enough to fit it.
If parts lie anywhere in the frame, the means differ little and the covariance takes up the rest.
Neither its size nor its cost depends on the number of images.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

_SHRINKAGE = 0.05
"""Added to each variance, as a share of their mean."""
_LEAST_VARIANCE = 1e-8
_HOTTEST_SHARE = 0.01
_WEIGHT_OF_A_PLACE = 0.5
"""Even with many images, since a part never lies in quite the same place."""
_TINY = 1e-12


class Readings(NamedTuple):
    """All that is kept of images' patches, with one row for each image."""

    distances: Tensor
    """Of each patch, averaged over the blocks and their channels."""
    whole: Tensor
    """The mean of the whitened patches. It shows a slight change that is spread over many."""
    hottest: Tensor
    """The same, of the patches that stray most. It describes the defect."""

    @classmethod
    def of(cls, vectors: Tensor, patches: int) -> Self:
        """From rows that `GoodPatches.read` gave."""
        width = (vectors.shape[1] - patches) // 2
        return cls(*vectors.double().split([patches, width, width], dim=1))

    def evidence(self, weight_of_the_whole: float) -> Tensor:
        """Of a defect of any kind, as a logarithm."""
        peak = _hottest(self.distances).values.mean(dim=1)
        shift = self.whole.square().mean(dim=1)
        return (peak + _TINY).log() + weight_of_the_whole * (shift + _TINY).log()


class Sums(NamedTuple):
    """Over some images, of which each is (blocks, patches, width)."""

    images: int
    patches: Tensor
    products: Tensor
    """(blocks, width, width): of each image's mean outer product."""

    @classmethod
    def of(cls, images: Sequence[Tensor]) -> Self:
        patches, products = images[0].clone(), _mean_product(images[0])
        for image in images[1:]:
            patches += image
            products += _mean_product(image)
        return cls(len(images), patches, products)

    def without(self, part: "Sums") -> "Sums":
        patches, products = self.patches - part.patches, self.products - part.products
        return Sums(self.images - part.images, patches, products)


@dataclass(frozen=True)
class GoodPatches:
    means: Tensor
    """(blocks, patches, width)."""
    whitening: Tensor
    """(blocks, width, width)."""

    @classmethod
    def fit(cls, sums: Sums) -> Self:
        """Each place's mean is pulled towards that of all places, by more with fewer images."""
        by_place = sums.patches / sums.images
        overall = by_place.mean(dim=1, keepdim=True)
        own = _WEIGHT_OF_A_PLACE * trust_in(sums.images)
        total = sums.products / sums.images - overall.double().mT @ overall.double()
        covariance = total - own * (2 - own) * _mean_product(by_place - overall)
        ridge = _SHRINKAGE * covariance.diagonal(dim1=1, dim2=2).mean(dim=1) + _LEAST_VARIANCE
        identity = torch.eye(covariance.shape[1])
        factor = torch.linalg.cholesky(covariance + ridge[:, None, None] * identity).float()
        whitening = torch.linalg.solve_triangular(factor, identity, upper=False).mT.contiguous()
        return cls(overall + own * (by_place - overall), whitening)

    def whiten(self, patches: Tensor) -> Tensor:
        """(blocks, patches, width), in which good patches have about a unit variance."""
        return (patches.reshape(self.means.shape) - self.means) @ self.whitening

    def read(self, patches: Tensor) -> Tensor:
        """One image's row of `Readings`."""
        return _summary(self.whiten(patches))


def trust_in(images: int) -> float:
    """From 0 to 1: how far the means of so many images are believed."""
    return (images - 1) / (images + 1)


def fit_and_hold_out(images: Sequence[Tensor], scenes: Sequence[int]) -> tuple[GoodPatches, Tensor]:
    """The Gaussians of good images, and each image's reading by those of the others. Near copies
    share a number in `scenes`, and are held out together unless there are no others. A lone
    image's even patches are read by its odd ones, and the other way round."""
    sums, held_out = Sums.of(images), dict[int, Tensor]()
    if len(images) > 1:
        folds = scenes if len(set(scenes)) > 1 else range(len(images))
        for fold in set(folds):
            own = {row: images[row] for row, each in enumerate(folds) if each == fold}
            others = GoodPatches.fit(sums.without(Sums.of(list(own.values()))))
            held_out |= {row: others.read(image) for row, image in own.items()}
        return GoodPatches.fit(sums), torch.stack([held_out[row] for row in range(len(images))])
    whitened = torch.empty_like(image := images[0])
    for first, other in ((0, 1), (1, 0)):
        half = GoodPatches.fit(Sums.of([image[:, other::2]]))
        whitened[:, first::2] = (image[:, first::2] - half.means[:, :1]) @ half.whitening
    return GoodPatches.fit(sums), _summary(whitened)[None]


def _mean_product(patches: Tensor) -> Tensor:
    """The mean outer product in double precision, though its bulk is computed in single."""
    mean = patches.mean(dim=1, keepdim=True)
    centred = patches - mean
    return (centred.mT @ centred).double() / patches.shape[1] + mean.double().mT @ mean.double()


def _hottest(distances: Tensor) -> torch.return_types.topk:
    return distances.topk(max(1, round(_HOTTEST_SHARE * distances.shape[-1])))


def _summary(whitened: Tensor) -> Tensor:
    distances = whitened.square().mean(dim=2).mean(dim=0)
    hottest = whitened.index_select(1, _hottest(distances).indices)
    return torch.cat([distances, whitened.mean(dim=1).flatten(), hottest.mean(dim=1).flatten()])
