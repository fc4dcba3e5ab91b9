"""anomalib's AnomalyDINO, with its own preprocessing and its default settings."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
import torch
from anomalib.data.utils import read_image
from anomalib.models import AnomalyDINO

from benchmarks.inspection.products import Product, Speed, auroc, row

BATCHES = (1, 4)


class Peer:
    def __init__(self, size: int) -> None:
        self.model = AnomalyDINO().model
        self._transform = AnomalyDINO.configure_pre_processor((size, size)).transform

    def load(self, files: Sequence[Path]) -> torch.Tensor:
        return torch.stack([self._transform(read_image(file, as_tensor=True)) for file in files])

    @torch.no_grad()
    def fit(self, images: Sequence[torch.Tensor]) -> None:
        self.model.train()
        for image in images:
            self.model(image)
        self.model.fit()
        self.model.eval()

    @torch.no_grad()
    def scores(self, images: torch.Tensor) -> list[float]:
        return list(self.model(images).pred_score.flatten().tolist())


def accuracy(products: Sequence[Product], draws: int, size: int) -> Iterator[str]:
    peer = Peer(size)
    extract, means = peer.model.extract_features, []
    for product in products:
        images = {file: peer.load([file]) for file in product.good + product.defects}
        with torch.no_grad():  # Each image is embedded once, for all draws.
            known = {id(image): extract(image) for image in images.values()}
        peer.model.extract_features = lambda image, known=known: known[id(image)]
        found = []
        for seed in range(draws):
            good, rest = product.draw(seed, 10)
            peer.fit([images[file] for file in good])
            found.append(auroc([peer.scores(images[file])[0] for file in rest], rest))
        means.append(float(np.mean(found)))
    yield row(f"AnomalyDINO at {size} pixels: AUROC from 10 good images", means)


def speed(product: Product, size: int, frames: int) -> Speed:
    """From files to scores and maps, in its quickest size of batch."""
    peer, (good, rest) = Peer(size), product.draw(0, 10)
    peer.fit([peer.load([file]) for file in good])

    def run(batch: int) -> None:
        for start in range(0, frames, batch):
            peer.scores(peer.load(rest[start : start + batch]))

    found = (Speed.of(functools.partial(run, n), frames, [psutil.Process()]) for n in BATCHES)
    return max(found, key=lambda each: each.frames_a_second)
