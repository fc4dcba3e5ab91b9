"""The domains that benchmarks use, from a folder that holds a folder of classes for each."""

import json
from dataclasses import replace
from pathlib import Path

from hardshot_models import open_dataset
from hardshot_models.spec.datasets import ImageDataset
from hardshot_models.spec.splits import Split

SPLITS = Path(__file__).parent.parent / "scripts" / "splits"
CREDITS = SPLITS.with_name("credits.json")


# Domains of one source, or much alike, share a fold. The last is kept out of every design choice.
FOLDS = (
    ("aerial-landuse", "grocery-packages", "grocery-produce", "pcb-defects", "welds"),
    ("brick-cracks", "butterflies", "concrete-cracks", "plankton", "textures"),
    ("coffee-beans", "fashion-mnist", "gemstones", "leather-defects"),
    ("food", "maize-leaves", "sketches", "tile-defects"),
    ("flowers", "logos", "seedlings", "solar-cells", "weather"),
)
FIELD_DOMAINS = tuple(sorted(name for fold in FOLDS for name in fold))


def open_field_domain(data: Path, name: str) -> ImageDataset:
    """With all of its classes as test classes."""
    if (split := SPLITS / f"{name}.json").exists():
        return open_dataset(data / name, split)
    dataset, credit = open_dataset(data / name), json.loads(CREDITS.read_bytes())[name]
    return replace(dataset, split=Split(test=tuple(sorted(dataset.files)), **credit))


def open_domains(data: Path) -> list[ImageDataset]:
    """The nine of `mixed`."""
    published = [open_dataset(data / "cifar-100"), open_dataset(data / "mini-imagenet-subset")]
    return published + [open_dataset(data / s.stem, s) for s in sorted(SPLITS.glob("*.json"))]
