"""The nine domains of `mixed`, from the folder that scripts/ship.sh reads."""

from pathlib import Path

from hardshot_models import open_dataset
from hardshot_models.spec.datasets import ImageDataset

SPLITS = Path(__file__).parent.parent / "scripts" / "splits"


def open_domains(data: Path) -> list[ImageDataset]:
    published = [open_dataset(data / "cifar-100"), open_dataset(data / "mini-imagenet-subset")]
    return published + [open_dataset(data / s.stem, s) for s in sorted(SPLITS.glob("*.json"))]
