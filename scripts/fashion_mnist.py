"""Write the package's two sample episodes, and Fashion-MNIST's part of the `mixed` benchmark.

    python scripts/fashion_mnist.py IDX_FOLDER DATA

IDX_FOLDER holds the set's four .gz files; Debian's dataset-fashion-mnist puts them in
/usr/share/datasets/fashion-mnist. The benchmark's class folders go to DATA/fashion-mnist. The
samples come from the set's training half and the benchmark from its test half, so that no sample
is ranked among its own images.
"""

import gzip
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from hardshot.cli.demo import SAMPLES

CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat",
           "sandal", "shirt", "sneaker", "bag", "ankle-boot")  # fmt: skip
EPISODES = {
    "easy": ("trouser", "bag", "sneaker", "pullover"),
    "hard": ("t-shirt", "shirt", "pullover", "coat"),
}
SHOTS = QUERIES = 5


def first_images(folder: Path, half: str, name: str, count: int) -> dict[str, bytes]:
    """A class's first images as PNG files, named by their index in the set."""

    def read(kind: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{half}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    files = {}
    for index in np.flatnonzero(labels == CLASSES.index(name))[:count]:
        Image.fromarray(images[index]).save(png := io.BytesIO(), "PNG")
        files[f"{index:05d}.png"] = png.getvalue()
    return files


def main(source: Path, data: Path) -> None:
    for kind, classes in EPISODES.items():
        with zipfile.ZipFile(SAMPLES / f"{kind}.zip", "w") as archive:
            for name in classes:
                files = first_images(source, "train", name, SHOTS + QUERIES)
                for position, (file, content) in enumerate(files.items()):
                    role = "support" if position < SHOTS else "query"
                    archive.writestr(zipfile.ZipInfo(f"{role}/{name}/{file}"), content)
    for name in CLASSES:
        (folder := data / "fashion-mnist" / name).mkdir(parents=True, exist_ok=True)
        for file, content in first_images(source, "t10k", name, 100).items():
            (folder / file).write_bytes(content)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
