"""How often the paired comparison's 95% intervals hold the true difference, by simulation.

    python -m benchmarks.comparison_coverage [TRIALS]

Two models see the same Gaussian classes through noise that is partly their own. The truth is their
comparison on many images a class, and for a split by classes on many classes too.
"""

import sys
from unittest import mock

import torch

from hardshot_models import build_head
from hardshot_models.data.episodes import Pool
from hardshot_models.evaluation import comparison
from hardshot_models.evaluation.comparison import ComparedModel, PairedComparison, compare

DIMENSION = 16
NOISE = (0.5, 0.8)  # Of the candidate and of the baseline.
SHARED_NOISE = 0.6
MANY = 300
TRUE_EPISODES = 20_000
CASES = ((True, 2, 10), (True, 6, 5), (True, 6, 20), (False, 5, 30), (False, 20, 30))
"""Whether the split is by images, and its test classes and their images."""


def compared(centres: torch.Tensor, images: int, *, by_images: bool) -> PairedComparison:
    shape = (len(centres), images, DIMENSION)
    shared, sizes = centres + SHARED_NOISE * torch.randn(shape), {"site": [images] * len(centres)}
    candidate, baseline = (
        ComparedModel(build_head("protonet"), Pool.of(items.flatten(0, 1), sizes))
        for items in (shared + noise * torch.randn(shape) for noise in NOISE)
    )
    return compare(candidate, baseline, [1], same_classes=by_images)


def main(trials: str = "100") -> None:
    torch.manual_seed(0)
    for by_images, classes, images in CASES:
        centres = 0.6 * torch.randn(classes if by_images else MANY, 1, DIMENSION)
        # With as many queries as the trials, on which the hard tail depends.
        with mock.patch.multiple(comparison, EPISODES=TRUE_EPISODES, QUERIES=min(15, images // 2)):
            truth = compared(centres, MANY, by_images=by_images)
        covered = torch.zeros(2)
        for _ in range(int(trials)):
            some = centres[torch.randperm(len(centres))[:classes]]
            result = compared(some, images, by_images=by_images)
            pairs = ((result.mean, truth.mean), (result.hard_tail, truth.hard_tail))
            covered += torch.tensor(
                [a.interval[0] <= b.difference <= a.interval[1] for a, b in pairs]
            )
        mean, tail = (covered / int(trials)).tolist()
        split = "images" if by_images else "classes"
        print(f"By {split}, {classes} classes of {images}: {mean:.0%}, and the tail's {tail:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
