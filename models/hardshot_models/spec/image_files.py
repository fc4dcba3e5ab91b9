"""Which files are images, by their names and first bytes."""

from collections.abc import Callable
from pathlib import PurePosixPath

FORMAT_NAMES = "JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF"
SUFFIXES = frozenset({
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo",
    ".png", ".tif", ".tiff", ".webp",
})  # fmt: skip
SNIFF_BYTES = 64


def is_clutter(path: str) -> bool:
    """Whether a relative path is hidden, or is what an operating system leaves beside images."""
    return any(
        (part.startswith(".") and part not in (".", ".."))
        or part.lower() in ("__macosx", "thumbs.db", "desktop.ini")
        for part in path.split("/")
    )


def is_hidden_image(path: str) -> bool:
    """Clutter that may yet be someone's image, unlike the `._` twin that macOS gives each file."""
    name = PurePosixPath(path.lower())
    is_twin = name.name.startswith("._") or "__macosx" in name.parts
    return is_clutter(path) and name.suffix in SUFFIXES and not is_twin


def sniff_format(head: bytes) -> str | None:
    """Name the image format that a file's first `SNIFF_BYTES` bytes announce, if any."""
    if head.startswith(b"\xff\xd8\xff"):
        return "JPEG"
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "PNG"
    if head.startswith((b"GIF87a", b"GIF89a")):
        return "GIF"
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "TIFF"
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return "WEBP"
    if head.startswith(b"BM") and head[15:18] == b"\0\0\0":
        return "BMP"
    if head[4:8] == b"ftyp":
        brands = {head[i : i + 4] for i in range(8, min(int.from_bytes(head[:4]), len(head)), 4)}
        if brands & {b"avif", b"avis"}:
            return "AVIF"
        if brands & {b"heic", b"heix", b"hevc", b"hevx", b"mif1", b"msf1"}:
            return "HEIF"
    return None


def is_meant_as_image(name: str, read_head: Callable[[], bytes]) -> bool:
    """By content; but a file named like an image is meant as one, and must not vanish if broken."""
    if PurePosixPath(name).suffix.lower() in SUFFIXES:
        return True
    return sniff_format(read_head()[:SNIFF_BYTES]) is not None
