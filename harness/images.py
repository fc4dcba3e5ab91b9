"""Images and episodes made on the spot."""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_BLOCK = np.ones((8, 8, 1))


def encode(image: Image.Image | NDArray[Any], kind: str = "PNG", **options: Any) -> bytes:
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    image.save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


def pattern(kind: int, seed: int, size: int = 16) -> bytes:
    """An image of class `kind`: the class's own faint blocks, under noise that `seed` chooses."""
    blocks = np.random.default_rng(kind).normal(0, 14, (4, 4, 3))
    noise = np.random.default_rng([kind, seed]).normal(0, 40, (size, size, 3))
    pixels = 128 + np.kron(blocks, np.ones((size // 4, size // 4, 1))) + noise
    return encode(pixels.clip(0, 255).astype(np.uint8))


def part(seed: int, defect: str | None = None, at: tuple[int, int] = (40, 24)) -> bytes:
    """A part on a belt, 96 by 64 pixels. A `stain` or a `hole` has its top left corner `at`."""
    noise = np.random.default_rng(seed)
    pixels = np.full((64, 96, 3), 70.0)
    pixels[8:56, 12:84] = 170 + 25 * np.sin(np.arange(72) / 2)[:, None]
    pixels += noise.normal(0, 8, pixels.shape) + np.kron(noise.normal(0, 5, (8, 12, 3)), _BLOCK)
    if defect:
        left, top = at
        pixels[top : top + 8, left : left + 8] = {"stain": (230, 20, 20), "hole": (0, 0, 0)}[defect]
    return encode(pixels.clip(0, 255).astype(np.uint8))


def fixed_part(seed: int, product: int = 0, grain: float = 8) -> Image.Image:
    """A part in a fixture: the `product`'s shape, and a grain of its own, in grey levels."""

    def blotches(seeds: tuple[int, int], cells: int) -> np.ndarray:
        values = np.random.default_rng(seeds).normal(size=(cells, cells)).astype(np.float32)
        return np.asarray(Image.fromarray(values).resize((112, 112), Image.Resampling.BICUBIC))

    pixels = 128 + 40 * blotches((0, product), 5) + grain * blotches((1, seed), 24)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")


def padded(png: bytes, size: int) -> bytes:
    """The same picture in another file, whose padding is not dropped as metadata."""
    chunk, end = b"IDAT" + bytes(size), png.rindex(b"IEND") - 4
    return png[:end] + size.to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + png[end:]


def write_files(folder: Path, files: Mapping[str, bytes]) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_classes(folder: Path, classes: int | Sequence[str], images: int) -> Path:
    return write_files(folder, class_files(classes, images))


def class_files(classes: int | Sequence[str], images: int, seed: int = 0) -> dict[str, bytes]:
    names = [f"class{n:02d}" for n in range(classes)] if isinstance(classes, int) else classes
    return {
        f"{c}/{i}.png": pattern(n, seed * 10_000 + i)
        for n, c in enumerate(names)
        for i in range(images)
    }


def tiny_episode(seed: int = 0, shots: int = 2, queries: int = 1) -> dict[str, bytes]:
    """Two classes. Episodes of different seeds share no image."""
    return {
        f"{'support' if i < shots else 'query'}/{name}/{i}.png": pattern(kind, seed * 10_000 + i)
        for kind, name in enumerate(("cat", "dog"))
        for i in range(shots + queries)
    }


def sample(kind: str) -> dict[str, bytes]:
    """The files of a shipped Fashion-MNIST sample."""
    packed = resources.files("hardshot") / "samples" / f"{kind}.zip"
    with zipfile.ZipFile(io.BytesIO(packed.read_bytes())) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files: Mapping[str, bytes], compression: int = zipfile.ZIP_DEFLATED) -> bytes:
    with zipfile.ZipFile(output := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return output.getvalue()
