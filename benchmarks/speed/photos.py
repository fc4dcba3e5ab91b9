"""An episode of 12-megapixel JPEGs over HTTP, against easyfsl in this process, same weights."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from easyfsl.datasets import SupportSetFolder
from easyfsl.methods import PrototypicalNetworks
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.service import classify, packed, served
from benchmarks.timing import in_turn
from hardshot_models import load_model
from harness.images import encode

MODEL = "conv4-protonet"
WIDTH = 4032
HEIGHT = 3024
WAYS = 5
SHOTS = 2
QUERIES = 3
ROUNDS = 3
TILE = 224
TILES_A_SIDE = 8


def measure(data: Path) -> Iterator[str]:
    photo, rng = _mosaic(data), np.random.default_rng(0)
    warm_up, *episodes = (_episode(photo, rng) for _ in range(ROUNDS + 1))
    contents, peer = [packed(each) for each in episodes], load_model(MODEL).encoder
    to_input = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
    with tempfile.TemporaryDirectory() as name, served(torch.get_num_threads()) as deployment:
        folders, http = [Path(name, str(n)) for n in range(ROUNDS)], deployment.http()
        for folder, files in zip(folders, episodes, strict=True):
            for file, content in files.items():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_bytes(content)

        @torch.no_grad()
        def with_easyfsl(number: int) -> None:
            model = PrototypicalNetworks(peer)
            support = SupportSetFolder(folders[number] / "support", transform=to_input)
            model.process_support_set(support.get_images(), support.get_labels())
            queries = ImageFolder(folders[number] / "query", to_input)
            model(torch.stack([image for image, _ in queries])).argmax(dim=1)

        classify(http, packed(warm_up), MODEL)
        ours, theirs = in_turn(ROUNDS, lambda n: classify(http, contents[n], MODEL), with_easyfsl)
    yield (
        f"{len(warm_up)} photos of {len(contents[0]) / len(warm_up) / 1e6:.1f} MB: {ours:.2f} s, "
        f"easyfsl {theirs:.2f} s, {theirs / ours:.2f}× faster"
    )


def _mosaic(data: Path) -> np.ndarray:
    """Small photos side by side, each at its own resolution."""
    files = sorted((data / "birds").glob("*/*.jpg"))[::TILES_A_SIDE][: TILES_A_SIDE**2]
    tiles = [np.asarray(Image.open(file).convert("RGB").crop((0, 0, TILE, TILE))) for file in files]
    starts = range(0, len(tiles), TILES_A_SIDE)
    return np.vstack([np.hstack(tiles[start : start + TILES_A_SIDE]) for start in starts])


def _episode(photo: np.ndarray, rng: np.random.Generator) -> dict[str, bytes]:
    """The photo is repeated, and not enlarged, so that it keeps a camera's detail and noise."""

    def shifted() -> bytes:
        top, left = rng.integers(photo.shape[:2])
        rows = photo.take(top + np.arange(HEIGHT), axis=0, mode="wrap")
        image = Image.fromarray(rows.take(left + np.arange(WIDTH), axis=1, mode="wrap"))
        content: bytes = encode(image, "JPEG", quality=92)
        return content

    return {
        f"{'support' if n < SHOTS else 'query'}/{way}/{n}.jpg": shifted()
        for way in range(WAYS)
        for n in range(SHOTS + QUERIES)
    }
