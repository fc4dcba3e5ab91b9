"""The encoders of inspection, and the resolution at which they look."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

import torch

from hardshot_models.encoders.backbones.patches import BLOCKS, Grid, grid_for, patch_backbone
from hardshot_models.encoders.encoder import Encoder, Key
from hardshot_models.encoders.features import Features
from hardshot_models.encoders.runtimes.base import Outputs
from hardshot_models.images import Pixels
from hardshot_models.inspection.patches import GoodPatches
from hardshot_models.spec.catalogue import Effort, StageName
from hardshot_models.spec.inspection import PATCHES

READINGS = "readings-"
"""The start of every reader's digest."""

_FINE_DETAIL = 0.6
"""The sharpness of a frame with a grain or with small components, which shrinking would lose."""
_SMALL_FRAME = 280**2
_LARGE_FINE_FRAME = 800**2
_LARGE_SMOOTH_FRAME = 1200**2


def choose_grid(good: Sequence[Features], effort: Effort) -> Grid:
    """Patches in the shape of the usual frame. Under `auto`, frames get more of them the larger
    they are and the more fine detail they hold."""
    if not (frames := [each.measurements for each in good if each.measurements]):
        return grid_for(1, PATCHES["standard" if effort == "auto" else effort])
    aspect = median(each.width / each.height for each in frames)
    if effort != "auto":
        return grid_for(aspect, PATCHES[effort])
    if (pixels := median(each.width * each.height for each in frames)) < _SMALL_FRAME:
        return grid_for(aspect, PATCHES["quick"])
    is_fine = median(each.sharpness for each in frames) >= _FINE_DETAIL
    is_large = pixels >= (_LARGE_FINE_FRAME if is_fine else _LARGE_SMOOTH_FRAME)
    return grid_for(aspect, PATCHES["thorough" if is_large else "standard"])


def stage_of(grid: Grid) -> StageName:
    """The one that looks at about so many patches."""
    rows, columns = grid
    return min(PATCHES, key=lambda stage: abs(PATCHES[stage] - rows * columns))


class PatchEncoder(Encoder):
    """A model's encoder, giving all of an image's patches."""

    inspects = True
    is_bulky = True

    def __init__(self, base: Encoder, grid: Grid) -> None:
        backbone = patch_backbone(base.backbone, grid)
        super().__init__(backbone, base._device, base._choice, base._precision)
        self.grid, self.region = grid, base.region

    def patches(self, features: Features) -> torch.Tensor:
        """(blocks, patches, width)."""
        return torch.from_numpy(features.vector).view(BLOCKS, self.grid[0] * self.grid[1], -1)


class Reader(PatchEncoder):
    """Its features are a row of `Readings`: how an image's patches stray from the good ones.

    Args:
        fitted_to: What tells these good patches from any others.
    """

    is_bulky = False

    def __init__(self, base: Encoder, grid: Grid, good: GoodPatches, fitted_to: bytes) -> None:
        super().__init__(base, grid)
        self.good, self._fitted_to = good, fitted_to
        blocks, patches, width = good.gaussians.means.shape
        widths = {"distances": patches, "whole": blocks * width, "hottest": blocks * width}
        name = f"{self.backbone.name}@{grid[0]}x{grid[1]}"
        self.widths = {f"{name}/{block}": each for block, each in widths.items()}
        self.dimension = sum(widths.values())

    @functools.cached_property
    def digest(self) -> str:
        return READINGS + hashlib.sha256(super().digest.encode() + self._fitted_to).hexdigest()

    def _collect(
        self, batch: dict[Key, Pixels], finish: Callable[[], Outputs]
    ) -> dict[Key, Features]:
        return {
            key: replace(each, vector=self.good.read(self.patches(each)).numpy())
            for key, each in super()._collect(batch, finish).items()
        }
