"""What a product's good patches are like: a Gaussian for each of a few blocks of the encoder.

A patch strays by its squared Mahalanobis distance, as in PaDiM (Defard et al., 2021). Here each
place has its own mean, but all places share one covariance, so a few images are enough to fit it.
If parts lie anywhere in the frame, the means differ little and the covariance takes up the rest.

A Gaussian takes rare things for defects, such as an edge or a glint that every good part has. So
each good image's most unusual patches are kept too, and a patch that strays as they do counts less.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

_SHRINKAGE = 0.2
"""Added to each variance, as a share of their mean."""
_LEAST_VARIANCE = 1e-8
_HOTTEST_SHARE = 0.01
_LOOKED_UP_SHARE = 0.03
_UNUSUAL_AN_IMAGE = 64
_WITNESSES = 2
"""So many good images must share a direction, so that one hidden defect excuses no other."""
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
class Gaussians:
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


@dataclass(frozen=True)
class GoodPatches:
    """Saved inspectors hold these, and readings by them. So what `read` gives for them may never
    change: another way of reading needs a tensor of its own, which tells the two apart."""

    gaussians: Gaussians
    unusual: Tensor
    """(blocks, images, patches, width): the directions in which each good image's most unusual
    patches stray. They have unit length."""

    def read(self, patches: Tensor) -> Tensor:
        """One image's row of `Readings`."""
        whitened = self.gaussians.whiten(patches)
        distances = whitened.square().mean(dim=2)
        if self.unusual.shape[1] >= _WITNESSES:
            distances = distances * self._unexplained(whitened, distances.mean(dim=0))
        return _summary(whitened, distances.mean(dim=0))

    def _unexplained(self, whitened: Tensor, distances: Tensor) -> Tensor:
        """(blocks, patches): the share of each distance that lies in no direction which good images
        have too. Only the furthest patches are looked up, and the others get their mean."""
        places = _furthest(distances, _LOOKED_UP_SHARE).indices
        directions = functional.normalize(whitened.index_select(1, places), dim=2)
        cosines = self.unusual.flatten(1, 2) @ directions.mT
        by_image = cosines.unflatten(1, self.unusual.shape[1:3]).amax(dim=2)
        shares: Tensor = 1 - by_image.topk(_WITNESSES, dim=1).values[:, -1].clamp(0, 1).square()
        usual = shares.mean(dim=1, keepdim=True).expand(-1, len(distances))
        return usual.scatter(1, places.expand_as(shares), shares)


def trust_in(images: int) -> float:
    """From 0 to 1: how far the means of so many images are believed."""
    return (images - 1) / (images + 1)


def fit_and_hold_out(images: Sequence[Tensor], scenes: Sequence[int]) -> tuple[GoodPatches, Tensor]:
    """What good images' patches are like, and each image's reading by the others. Near copies share
    a number in `scenes`, and are held out together unless there are no others."""
    sums = Sums.of(images)
    overall = Gaussians.fit(sums)
    distances = torch.stack([overall.whiten(each).square().mean(dim=(0, 2)) for each in images])
    places = distances.topk(min(_UNUSUAL_AN_IMAGE, distances.shape[1])).indices
    unusual = torch.stack([each[:, own] for each, own in zip(images, places, strict=True)], dim=1)

    def good_patches(gaussians: Gaussians, rows: list[int]) -> GoodPatches:
        centred = unusual[:, rows] - gaussians.means[:, places[rows]]
        directions = functional.normalize(centred.flatten(1, 2) @ gaussians.whitening, dim=2)
        return GoodPatches(gaussians, directions.view_as(centred))

    rows = list(range(len(images)))
    if len(images) == 1:
        return good_patches(overall, rows), _read_by_halves(images[0])[None]
    folds, held_out = scenes if len(set(scenes)) > 1 else rows, dict[int, Tensor]()
    for fold in set(folds):
        own = {row: images[row] for row in rows if folds[row] == fold}
        gaussians = Gaussians.fit(sums.without(Sums.of(list(own.values()))))
        others = good_patches(gaussians, [row for row in rows if row not in own])
        held_out |= {row: others.read(image) for row, image in own.items()}
    return good_patches(overall, rows), torch.stack([held_out[row] for row in rows])


def _read_by_halves(image: Tensor) -> Tensor:
    """A lone image's reading: its even patches by its odd ones, and the other way round."""
    whitened = torch.empty_like(image)
    for first, other in ((0, 1), (1, 0)):
        half = Gaussians.fit(Sums.of([image[:, other::2]]))
        whitened[:, first::2] = (image[:, first::2] - half.means[:, :1]) @ half.whitening
    return _summary(whitened, whitened.square().mean(dim=(0, 2)))


def _mean_product(patches: Tensor) -> Tensor:
    """The mean outer product in double precision, though its bulk is computed in single."""
    mean = patches.mean(dim=1, keepdim=True)
    centred = patches - mean
    return (centred.mT @ centred).double() / patches.shape[1] + mean.double().mT @ mean.double()


def _furthest(distances: Tensor, share: float) -> torch.return_types.topk:
    return distances.topk(max(1, round(share * distances.shape[-1])))


def _summary(whitened: Tensor, distances: Tensor) -> Tensor:
    hottest = whitened.index_select(1, _furthest(distances, _HOTTEST_SHARE).indices)
    return torch.cat([distances, whitened.mean(dim=1).flatten(), hottest.mean(dim=1).flatten()])
