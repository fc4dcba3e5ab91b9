"""CIFAR-FS as class folders, through torchvision's CIFAR-100 download."""

from collections import Counter
from pathlib import Path

from torchvision.datasets import CIFAR100

from hardshot_models.spec.errors import DataError
from hardshot_models.spec.progress import ProgressCallback, silent


def fetch_cifar_fs(cache: Path, progress: ProgressCallback = silent) -> Path:
    """The folder of CIFAR-100's classes under `cache`, downloaded and written on first use."""
    folder = cache / "cifar-100"
    if folder.is_dir():
        return folder
    try:
        halves = [CIFAR100(cache, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        raise DataError(
            f"CIFAR-100 could not be downloaded ({error}). Put cifar-100-python.tar.gz in {cache}, "
            "or give a folder of its class folders."
        ) from error
    partial = cache / "cifar-100.partial"
    written: Counter[str] = Counter()
    for half in halves:
        for image, target in half:
            name = half.classes[target]
            (partial / name).mkdir(parents=True, exist_ok=True)
            image.save(partial / name / f"{written[name]:03d}.png", compress_level=1)
            written[name] += 1
            progress("Writing CIFAR-100", written.total(), sum(map(len, halves)))
    return partial.rename(folder)
