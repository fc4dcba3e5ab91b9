"""Updating a fit when a few labelled images are added, relabelled or removed.

The costly parts of a fit have a row for each support image: its embedding, its products with the
others, and the inverses of kernels. A cache keeps them from one fit to the next, which computes
only the rows of new images. The result is that of a fresh fit, up to rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from hardshot_models.heads import algebra

LARGE_SUPPORT = 256
"""A support set of more images is fitted so that one more seldom moves the others: the adaptive
metric and the geometry's unit then change in steps. No episode of training is so large."""

_MOST_CHANGED = 0.25
"""With a larger share of its rows changed, a matrix is quicker to compute anew."""
_TOLERANCE = 1e-9


class _Entry(NamedTuple):
    images: Sequence[object]
    value: Tensor


class _Change(NamedTuple):
    """From an earlier entry's rows to the present ones."""

    earlier: Tensor
    """Each row's earlier place. That of an added one means nothing."""
    added: Tensor
    removed: Tensor
    """By their earlier places."""

    def moved(self, matrix: Tensor) -> Tensor:
        """A square matrix in the present order, with zeros for the added rows and columns."""
        moved = matrix[self.earlier[:, None], self.earlier]
        return moved.index_fill_(0, self.added, 0).index_fill_(1, self.added, 0)


@dataclass(frozen=True)
class FitCache:
    """What successive fits of one model share. It takes one support set at a time, in double
    precision. A matrix is updated, and then checked against a random vector (Freivalds, 1977). If
    the metric has changed, or rounding errors have added up, it is computed anew.

    Fits may use it from several threads: an entry holds its images with its value, and neither is
    ever changed. Holding the images also keeps their `id`s from being reused."""

    _entries: dict[str, _Entry] | None = field(default_factory=dict, repr=False)
    _part: str = ""
    _images: Sequence[object] = field(default=(), repr=False)

    def part(self, name: str, images: Sequence[object] | None = None) -> Self:
        """For a part of the fit, such as one stage. `images` stand for the support's rows, and an
        image counts as the same for as long as it is the very same object."""
        images = self._images if images is None else images
        return replace(self, _part=f"{self._part}{name}.", _images=images)

    def clear(self) -> None:
        """Forget this part, and the parts within it."""
        if self._entries is not None:
            for name in list(self._entries):  # A copy, since another thread may be fitting.
                if name.startswith(self._part):
                    self._entries.pop(name, None)

    def embeddings(self, compute: Callable[[list[int]], Tensor]) -> Tensor:
        """(support, dimension), where `compute` gives those of some rows."""

        def update(earlier: Tensor, change: _Change) -> Tensor:
            new = compute(change.added.tolist())
            return earlier.index_select(0, change.earlier).index_copy_(0, change.added, new)

        count = len(self._images)
        return self._get("embeddings", count, lambda: compute([*range(count)]), update)

    def share_embeddings(self, same: Tensor) -> None:
        """Keep this tensor of the same values in place of the cache's own, to save memory."""
        if self._entries is not None:
            self._entries[f"{self._part}embeddings"] = _Entry(self._images, same)

    def products(self, support: Tensor) -> Tensor:
        """(episodes, support, support): S Sᵀ, which must not be overwritten."""
        rows = support[0]

        def update(earlier: Tensor, change: _Change) -> Tensor:
            products, new = change.moved(earlier[0]), rows[change.added] @ rows.T
            products[change.added], products[:, change.added] = new, new.T
            return products[None]

        def is_right(products: Tensor) -> bool:
            return _agree(lambda v: products[0] @ v, lambda v: rows @ (v @ rows), len(rows))

        return self._get("products", len(rows), lambda: support @ support.mT, update, is_right)

    def inverse(self, name: str, matrix: Tensor) -> Tensor:
        """Of a matrix (episodes, n, n) whose first rows are the images'. It must not be
        overwritten."""

        def update(earlier: Tensor, change: _Change) -> Tensor:
            return _updated_inverse(earlier[0], change, matrix[0])[None]

        def is_right(inverse: Tensor) -> bool:
            return _agree(lambda v: matrix[0] @ (inverse[0] @ v), lambda v: v, matrix.shape[1])

        return self._get(name, matrix.shape[1], lambda: algebra.inverse(matrix), update, is_right)

    def solve(self, name: str, matrix: Tensor, right: Tensor) -> Tensor:
        """matrix⁻¹ right. The whole inverse is only worth computing if it is kept."""
        if self._entries is None:
            return algebra.solve(matrix, right)
        return self.inverse(name, matrix) @ right

    def _get(
        self,
        name: str,
        count: int,
        compute: Callable[[], Tensor],
        update: Callable[[Tensor, _Change], Tensor],
        is_right: Callable[[Tensor], bool] = lambda _: True,
    ) -> Tensor:
        if self._entries is None:
            return compute()
        images, value = [*self._images, *[None] * (count - len(self._images))], None
        if entry := self._entries.pop(self._part + name, None):
            change = _change(entry.images, images)
            if [*map(id, entry.images)] == [*map(id, images)]:
                value = entry.value
            elif len(change.added) + len(change.removed) <= _MOST_CHANGED * count:
                value = update(entry.value, change)
        del entry
        if value is None or not is_right(value):
            value = compute()
        self._entries[self._part + name] = _Entry(images, value)
        return value


NO_CACHE = FitCache(None)
"""Keeps nothing. It takes batches of episodes in any precision, and passes gradients."""


def _change(before: Sequence[object], images: Sequence[object]) -> _Change:
    places = {id(image): row for row, image in enumerate(before)}
    earlier = torch.tensor([places.pop(id(image), -1) for image in images])
    is_kept = torch.isin(torch.arange(len(before)), earlier)
    return _Change(earlier.clamp_min(0), (earlier < 0).nonzero()[:, 0], (~is_kept).nonzero()[:, 0])


def _updated_inverse(earlier: Tensor, change: _Change, matrix: Tensor) -> Tensor:
    """By the block inverse: one term of low rank takes out the removed rows, and one puts in the
    added ones, through their Schur complement."""
    inverse, added, removed = change.moved(earlier), change.added, change.removed
    left = earlier[:, removed][change.earlier].index_fill_(0, added, 0)
    right = earlier[removed][:, change.earlier].index_fill_(1, added, 0)
    inverse.addmm_(left, _solved(earlier[removed][:, removed], right), alpha=-1)

    left, right = inverse @ matrix[:, added], matrix[added] @ inverse
    left[added] = right[:, added] = -torch.eye(len(added), dtype=matrix.dtype)
    return inverse.addmm_(left, _solved(matrix[added] @ left, right), alpha=-1)


def _solved(matrix: Tensor, right: Tensor) -> Tensor:
    """A singular matrix raises no error, since the result is checked."""
    solution: Tensor = torch.linalg.solve_ex(matrix, right).result
    return solution


def _agree(first: Callable[[Tensor], Tensor], second: Callable[[Tensor], Tensor], n: int) -> bool:
    """Whether two linear maps are the same, up to rounding."""
    vector = torch.randn(n, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = second(vector)
    return bool((first(vector) - expected).norm() <= _TOLERANCE * expected.norm())
