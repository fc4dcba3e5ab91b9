"""The one image loader, for training and serving alike."""

import contextlib
import errno
import functools
import io
import itertools
import math
import struct
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, JpegImagePlugin, UnidentifiedImageError

from hardshot_models.spec.errors import ImageError, ImageTooLargeError
from hardshot_models.spec.image_files import FORMAT_NAMES, SNIFF_BYTES, sniff_format

try:
    import pillow_heif
except ImportError:
    HEIC_SUPPORTED = False
else:
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    HEIC_SUPPORTED = True

# Part of every encoder digest: raise it when a change here alters the pixels of any file.
PREPROCESSING_VERSION = 1

# Grey, because a black drawing and a white logo on transparency must both stay visible.
BACKGROUND = (128, 128, 128)

FINGERPRINT_SIZE = 12
FINGERPRINT_BYTES = 3 * FINGERPRINT_SIZE**2
THUMBNAIL_SIZE = 160

LONG_FRAME = 3
"""A frame is long if one side is at least this many times the other."""
_MOST_FOLDED_PIECES = 8

_USUAL_BIT_DEPTHS = (8, 10, 12, 14, 16)
_RANGE_QUANTILES = (0.001, 0.999)
_LEAST_FILL = 0.25

_PIXELS_OF_A_SMALL_IMAGE = 2_000_000
_large_image = threading.Lock()

Pixels = NDArray[np.uint8]
ImageFileSource = Path | str | bytes | IO[bytes]
ImageSource = ImageFileSource | Image.Image | Pixels

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ON_ITS_SIDE = (5, 6, 7, 8)
# Pillow's decoders report a damaged file with any of these.
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error,
                   IndexError, KeyError, TypeError, OverflowError)  # fmt: skip


@dataclass(frozen=True)
class PixelLimits:
    """The most pixels to decode. JPEG's limit is higher because it is decoded at reduced size."""

    jpeg: int = 210_000_000
    other: int = 64_000_000


DEFAULT_LIMITS = PixelLimits()


def check_image(source: ImageFileSource, limits: PixelLimits = DEFAULT_LIMITS) -> None:
    """Raise `ImageError` unless the header is that of a readable image within the limits."""
    with _stream(source) as stream, _decoding():
        _open(stream, limits)


@contextlib.contextmanager
def in_turn_if_large(stream: IO[bytes]) -> Iterator[None]:
    """Around decoding and resizing an image. One that is held at its full size may take gigabytes,
    so the threads of a process take turns with those. A baseline JPEG is decoded reduced."""
    try:
        image = _open(stream, DEFAULT_LIMITS)
        reduced = image.format == "JPEG" and "progressive" not in image.info
        small = reduced or image.width * image.height <= _PIXELS_OF_A_SMALL_IMAGE
    except (ImageError, Image.DecompressionBombError, *_DECODER_ERRORS):
        small = False  # Decoding it will say what is wrong.
    with contextlib.nullcontext() if small else _large_image:
        yield


def load_image(source: ImageSource, size: int, limits: PixelLimits = DEFAULT_LIMITS) -> Pixels:
    """Read an image as a model sees it: upright, opaque, in sRGB, and resized without cropping.

    Args:
        source: A path, a file's bytes or an open binary file, whose format is told from the
            content; a PIL image; or a `uint8` array (height, width) or (height, width, channels)
            in RGB or RGBA order.
        size: The side of the result, in pixels.
        limits: The most pixels to decode, for JPEG and for other formats.

    Returns:
        Bytes of shape (size, size, 3), in RGB order.

    Raises:
        ModelsError: The file is no image, is damaged, or has too many pixels.

    Example:
        >>> load_image("cat1.jpg", 224).shape
        (224, 224, 3)
    """
    return load_frame(source, size, limits).pixels


@dataclass(frozen=True)
class Frame:
    """An image as a model sees it."""

    pixels: Pixels
    original_size: tuple[int, int]
    """The upright image's width and height."""


def load_frame(
    source: ImageSource, size: int, limits: PixelLimits = DEFAULT_LIMITS, *, fold: bool = False
) -> Frame:
    """As `load_image`. For `fold`, see `Decoded.frame`."""
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image):
        with _decoding():
            try:
                source.load()
            except AssertionError:
                raise ImageError(
                    "is a PIL image whose file was closed before it was read"
                ) from None
            return _flattened(source, _eight_bit(source), source.size).frame(size, fold=fold)
    with _stream(source) as stream, in_turn_if_large(stream):
        return decode_image(stream, size, limits).frame(size, fold=fold)


@dataclass(frozen=True)
class Decoded:
    """An upright, opaque image of eight bits a sample, not yet resized."""

    image: Image.Image
    colour_profile: object
    original_size: tuple[int, int]
    """Upright too. A JPEG's `image` may be smaller."""

    def frame(self, size: int, *, fold: bool = False) -> Frame:
        """With `fold`, a long frame is cut into pieces that fill the square as lines fill a page,
        which distorts it far less than squeezing does."""
        count = folded_pieces(self.original_size) if fold else 1
        if count == 1:
            return Frame(self.pixels(size), self.original_size)
        width, height = self.original_size
        wide = self.image if width > height else self.image.transpose(Image.Transpose.TRANSPOSE)
        square, step = Image.new(wide.mode, (size, size)), wide.width / count
        edges = [size * piece // count for piece in range(count + 1)]
        for piece, (top, bottom) in enumerate(itertools.pairwise(edges)):
            box = (piece * step, 0, min((piece + 1) * step, wide.width), wide.height)
            line = wide.resize((size, bottom - top), Image.Resampling.BICUBIC, box, 3.0)
            square.paste(line, (0, top))
        upright = square if width > height else square.transpose(Image.Transpose.TRANSPOSE)
        return Frame(np.array(_to_srgb(upright, self.colour_profile)), self.original_size)

    def pixels(self, size: int) -> Pixels:
        small = self.image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3.0)
        return np.array(_to_srgb(small, self.colour_profile))

    def thumbnail(self) -> bytes:
        """A small JPEG of the whole frame as a square, with none of the file's metadata."""
        return _jpeg(Image.fromarray(self.pixels(THUMBNAIL_SIZE)))

    def picture(self, side: int) -> bytes:
        """The same in its own proportions, and no larger than `side` pixels either way."""
        small = self.image.copy()
        small.thumbnail((side, side))
        return _jpeg(_to_srgb(small, self.colour_profile))


def _jpeg(image: Image.Image) -> bytes:
    image.info.clear()
    image.save(output := io.BytesIO(), "JPEG", quality=85)
    return output.getvalue()


def fingerprint(pixels: Pixels) -> bytes:
    """A tiny copy of an image, by which its near copies are found."""
    size = (FINGERPRINT_SIZE, FINGERPRINT_SIZE)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).tobytes()


def folded_pieces(original_size: tuple[int, int]) -> int:
    """How many pieces a frame of this size is folded into: 1 unless it is long."""
    ratio = max(original_size) / min(original_size)
    return 1 if ratio < LONG_FRAME else min(round(math.sqrt(ratio)), _MOST_FOLDED_PIECES)


def decode_image(
    source: ImageFileSource, size: int, limits: PixelLimits = DEFAULT_LIMITS
) -> Decoded:
    """Decode the first frame, with detail enough for `size` pixels a side and for a thumbnail."""
    with _stream(source) as stream, _decoding():
        image = _open(stream, limits)
        # Twice the target leaves the final, better filter something to work with.
        side, full_size = 2 * max(size, THUMBNAIL_SIZE), image.size
        reduced = image.draft(None, (side, side))
        flat = _eight_bit(image, _load(image, stream))
        return _flattened(image, flat, full_size if reduced else flat.size)


def _flattened(original: Image.Image, flat: Image.Image, size: tuple[int, int]) -> Decoded:
    """From an image with its metadata, the same in eight bits, and its full size."""
    if (orientation := _orientation(original)) in _UPRIGHT:
        flat = flat.transpose(_UPRIGHT[orientation])
        size = (size[1], size[0]) if orientation in _ON_ITS_SIDE else size
    if flat.has_transparency_data:
        flat = _on_background(flat)
    elif flat.mode not in ("RGB", "CMYK"):
        flat = flat.convert("RGB")
    return Decoded(flat, original.info.get("icc_profile"), size)


def _from_array(array: NDArray[Any]) -> Image.Image:
    """Other types and layouts are refused, because their range or order could only be guessed."""
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ImageError(
            f"is a {array.dtype} array of shape {array.shape}; give uint8 values from 0 to 255, "
            "as (height, width) or (height, width, channels)"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


@contextlib.contextmanager
def _stream(source: ImageFileSource) -> Iterator[IO[bytes]]:
    if isinstance(source, Path | str):
        with Path(source).open("rb") as file:
            yield file
    else:
        yield io.BytesIO(source) if isinstance(source, bytes) else source


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"is too large to decode ({error})") from error
    except _DECODER_ERRORS as error:
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.ESTALE):
            raise  # The disk's fault, not the file's.
        raise ImageError(f"is damaged or cut short ({str(error).strip()})") from error


def _open(stream: IO[bytes], limits: PixelLimits) -> ImageFile.ImageFile:
    stream.seek(0)
    head = stream.read(SNIFF_BYTES)
    kind = sniff_format(head)
    if kind is None:
        raise ImageError(_what_it_is_instead(head))
    if kind == "HEIF" and not HEIC_SUPPORTED:
        raise ImageError(
            "is a HEIC image, which needs Hardshot's 'heic' extra: "
            "run `pip install '.[heic]'` in its checkout, or convert the file to JPEG"
        )
    image = _read_header(stream, kind)
    limit = limits.jpeg if kind == "JPEG" else limits.other
    if image.width * image.height > limit:
        raise ImageTooLargeError(
            f"has {image.width} x {image.height} pixels; "
            f"the limit for {kind} is {limit / 1e6:g} megapixels"
        )
    return image


def _read_header(stream: IO[bytes], kind: str) -> ImageFile.ImageFile:
    stream.seek(0)
    if kind == "JPEG":
        # Not Image.open, whose process-wide pixel limit is below ours. An MPO's first frame is a
        # plain JPEG.
        return JpegImagePlugin.JpegImageFile(stream)
    try:
        return Image.open(stream, formats=[kind])
    except UnidentifiedImageError:
        raise ImageError(
            f"is a damaged {kind} file, or a kind of {kind} that cannot be read; "
            "save it again as PNG or JPEG"
        ) from None


def _what_it_is_instead(head: bytes) -> str:
    if not head:
        return "is empty"
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html")):
        return "is a web page, not an image"
    return f"is not a {FORMAT_NAMES} image"


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation. Ask after loading: the TIFF decoder applies and removes its own."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DECODER_ERRORS:
        return 1  # Damaged metadata is common, and no reason to refuse sound pixels.


def _raw_mode(tile: Any) -> str:
    mode = tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
    return mode if isinstance(mode, str) else ""


def _load(image: ImageFile.ImageFile, stream: IO[bytes]) -> NDArray[Any] | None:
    """Decode the first frame. Returns its samples if they have more bits than Pillow keeps."""
    raw_mode = _raw_mode(image.tile[0]) if image.tile else ""
    image.load()
    key = image.info.get("transparency")
    if raw_mode in ("L;2", "L;4") and isinstance(key, int):
        # Pillow widens these samples to eight bits, but not the transparent one.
        top = 2 ** int(raw_mode[-1]) - 1
        image.info["transparency"] = key * 255 // top if key <= top else key
    if raw_mode.startswith(("RGB;16", "RGBA;16", "RGBX;16")) and image.format in ("PNG", "TIFF"):
        return np.asarray(image).astype(np.uint16) << 8 | _low_bytes(stream, image.format)
    return None


def _eight_bit(image: Image.Image, samples: NDArray[Any] | None = None) -> Image.Image:
    """Bring deep and floating-point samples down to eight bits."""
    if 0 in image.size:
        raise ImageError("has no pixels")
    if samples is None:
        if not image.mode.startswith(("I", "F")):
            return image
        samples = np.asarray(image)[..., None]
    colours = _rescale(samples[..., :3])
    result = Image.fromarray(np.broadcast_to(colours, (*colours.shape[:2], 3)))
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    elif (key := image.info.get("transparency")) is not None:
        result.putalpha(Image.fromarray((samples != key).any(axis=2)))
    return result


def _low_bytes(stream: IO[bytes], kind: str) -> Pixels:
    """Pillow keeps the high byte of 16-bit colour. With the byte order swapped it keeps the low."""
    swapped = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    image = _read_header(stream, kind)
    for index, tile in enumerate(image.tile):
        mode = _raw_mode(tile)[:-1] + swapped[_raw_mode(tile)[-1]]
        args = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
        image.tile[index] = tile._replace(args=args)
    return np.asarray(image)


def _rescale(samples: NDArray[Any]) -> Pixels:
    """Map samples of unknown depth to 0-255.

    White is the top of the shallowest usual depth that holds them, since sensors write 10 to 14
    bits into 16-bit files. Samples that fill less than a quarter of that range, as thermal and
    medical ones do, are stretched instead. A few dead or hot pixels decide nothing.
    """
    values = samples.astype(np.float32)
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return np.zeros(values.shape, np.uint8)
    low, high = np.quantile(finite, _RANGE_QUANTILES, method="nearest").tolist()
    if low == high:
        low, high = float(finite.min()), float(finite.max())
    whites = [2**bits - 1 for bits in _USUAL_BIT_DEPTHS]
    if samples.dtype.kind == "f":
        whites.insert(0, 1)
    white = next((white for white in whites if high <= white), high)
    if low == high or (low >= 0 and high - low >= _LEAST_FILL * white):
        low, high = 0, white
    scaled = (np.nan_to_num(values, nan=low).clip(low, high) - low) * (255 / (high - low))
    result: Pixels = scaled.round().astype(np.uint8)
    return result


def _on_background(image: Image.Image) -> Image.Image:
    front = image.convert("RGBA")
    canvas = Image.new("RGB", image.size, BACKGROUND)
    canvas.paste(front, mask=front)
    return canvas


def _to_srgb(image: Image.Image, profile: object) -> Image.Image:
    transform = _srgb_transform(profile, image.mode) if isinstance(profile, bytes) else None
    return transform.apply(image) if transform else image.convert("RGB")


@functools.lru_cache(maxsize=8)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except (OSError, ImageCms.PyCMSError):
        return None  # A damaged profile, or one for another colour space: viewers ignore it too.
