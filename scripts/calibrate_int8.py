"""Makes the shipped int8 calibration file of a pretrained encoder.

    python scripts/calibrate_int8.py DATA [ENCODER] [--quick]

DATA is the folder that ship.sh reads. The images come from the training classes of five of its
data sets. Models pin a calibration file by its content, so one that exists is never replaced.
`--quick` makes the file for images of half the size.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from hardshot_models import load_image, open_dataset
from hardshot_models.encoders.backbones.base import to_images
from hardshot_models.encoders.backbones.pretrained import (
    DEFAULT_SOURCE,
    PretrainedBackbone,
    at_half_size,
    describe_pretrained,
)
from hardshot_models.encoders.runtimes.quantisation import calibrate
from hardshot_models.spec.card import calibration_file

SPLITS = Path(__file__).parent / "splits"
CLASSES_A_SET = 16


def main(data: Path, source: str, *, quick: bool) -> None:
    datasets = [open_dataset(Path(data, name)) for name in ("cifar-100", "mini-imagenet-subset")]
    for name in ("birds", "objects", "characters"):
        datasets.append(open_dataset(Path(data, name), SPLITS / f"{name}.json"))
    rng, files = np.random.default_rng(0), []
    for dataset in datasets:
        classes = list(dataset.part("train", 1).values())
        files += [classes[n][0] for n in rng.permutation(len(classes))[:CLASSES_A_SET]]

    pretrained, size = describe_pretrained(source)
    if quick:
        pretrained = at_half_size(pretrained, size)
    pixels = np.stack([load_image(file.read_bytes(), size) for file in files])
    network = PretrainedBackbone(size, pretrained).network()
    content = calibrate(network, to_images(torch.from_numpy(pixels)))
    path = calibration_file(pretrained.sha256, pretrained.input_size(size))
    path.parent.mkdir(exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
    print(f"{path}: {len(content):,} bytes, from {len(files)} images")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("source", nargs="?", default=DEFAULT_SOURCE)
    parser.add_argument("--quick", action="store_true")
    main(**vars(parser.parse_args()))
