import errno
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from hardshot_models import images
from hardshot_models.images import PixelLimits, check_image, decode_image, load_image
from hardshot_models.spec.errors import ImageError, ImageTooLargeError
from harness.images import encode

SIZE = 64
# Four different quarters, so that any turn or mirror shows.
QUARTERS = np.array([[[220, 30, 30], [30, 200, 30]], [[30, 30, 220], [240, 240, 240]]], np.uint8)
SCENE = QUARTERS.repeat(SIZE // 2, 0).repeat(SIZE // 2, 1)
RAMP = np.tile(np.linspace(0, 255, SIZE).round().astype(np.uint8), (SIZE, 1))
GREY_RAMP = np.stack([RAMP] * 3, axis=-1)


def difference(content, expected):
    return np.abs(load_image(content, SIZE).astype(int) - expected).mean()


def raw_png(samples, depth, colour_type, transparent=None, size=None):
    """The kinds of PNG that Pillow reads but cannot write."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", *(size or (SIZE, SIZE)), depth, colour_type, 0, 0, 0)
    key = chunk(b"tRNS", np.array(transparent, ">u2").tobytes()) if transparent else b""
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in samples))
    body = chunk(b"IHDR", header) + key + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + body


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {"quality": 95}),
        ("JPEG", "RGB", {"quality": 95, "progressive": True}),
        ("JPEG", "CMYK", {"quality": 95}),
        ("PNG", "RGB", {}),
        ("PNG", "RGBA", {}),
        ("PNG", "P", {}),
        ("WEBP", "RGB", {"quality": 95}),
        ("AVIF", "RGB", {"quality": 95}),
        ("HEIF", "RGB", {"quality": 95}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "CMYK", {}),
        ("BMP", "RGB", {}),
        ("GIF", "P", {}),
    ],
)
def test_every_format_gives_the_same_picture(kind, mode, options):
    image = Image.fromarray(SCENE).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert difference(encode(image, kind, **options), SCENE) < 3


def test_the_format_comes_from_the_content_not_the_name(tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(encode(SCENE, "PNG"))
    assert difference(path, SCENE) == 0


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_only_the_first_frame_is_read(kind):
    content = encode(SCENE, kind, save_all=True, append_images=[Image.fromarray(255 - SCENE)])
    assert difference(content, SCENE) < 5


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("orientation", "as_stored"),
    [
        (1, lambda a: a),
        (2, np.fliplr),
        (3, lambda a: np.rot90(a, 2)),
        (4, np.flipud),
        (5, lambda a: a.swapaxes(0, 1)),
        (6, np.rot90),
        (7, lambda a: np.rot90(a, 2).swapaxes(0, 1)),
        (8, lambda a: np.rot90(a, -1)),
    ],
)
def test_exif_orientation_is_applied_once(kind, orientation, as_stored):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert difference(encode(as_stored(SCENE), kind, exif=exif.tobytes()), SCENE) < 5


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_metadata_does_not_affect_sound_pixels():
    content = encode(SCENE, "JPEG", exif=b"Exif\0\0nonsense", icc_profile=b"nonsense", quality=95)
    assert difference(content, SCENE) < 3


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_blue = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert difference(encode(SCENE, icc_profile=red_is_blue), SCENE[..., ::-1]) < 1


def test_a_one_bit_image_is_black_and_white():
    assert difference(encode(RAMP > 127), np.where(GREY_RAMP > 127, 255, 0)) == 0


@pytest.mark.parametrize(
    ("kind", "samples"),
    [
        ("PNG", RAMP.astype(np.uint16) * 257),
        ("TIFF", RAMP.astype(np.uint16) * 257),
        ("TIFF", (RAMP.astype(np.uint16) * 257).astype(">u2")),
        pytest.param("PNG", RAMP.astype(np.uint16) * 16, id="12 bits in 16"),
        pytest.param("TIFF", RAMP.astype(np.uint16) + 30_000, id="thermal"),
        pytest.param("TIFF", RAMP.astype(np.int32) * 8 - 1000, id="signed"),
        ("TIFF", RAMP.astype(np.float32) / 255),
        ("TIFF", RAMP.astype(np.float32)),
        pytest.param("TIFF", RAMP.astype(np.float32) * 1e-6, id="tiny floats"),
        pytest.param("TIFF", RAMP.astype(np.float32) * 1e6, id="huge floats"),
    ],
)
def test_deep_samples_are_rescaled(kind, samples):
    assert difference(encode(samples, kind), GREY_RAMP) < 1


def test_a_16_bit_copy_of_an_ordinary_image_is_not_stretched():
    muted = RAMP // 2 + 64
    assert difference(encode(muted.astype(np.uint16) * 257), muted[..., None]) == 0


def test_stray_values_do_not_flatten_a_narrow_range():
    samples = RAMP.astype(np.float32) + 30_000
    samples[0, :4] = 0, 65_535, np.nan, np.inf
    assert difference(encode(samples, "TIFF"), GREY_RAMP) < 1


@pytest.mark.parametrize(("value", "grey"), [(0, 0), (32_896, 128), (65_535, 255)])
def test_a_blank_deep_image_keeps_its_shade(value, grey):
    assert difference(encode(np.full((8, 8), value, np.uint16)), grey) == 0


@pytest.mark.parametrize("factor", [257, 16])
def test_16_bit_colour_is_rescaled_too(factor):
    assert difference(raw_png((SCENE.astype(int) * factor).astype(">u2"), 16, 2), SCENE) < 1


LEFT = np.tile(np.arange(SIZE) < SIZE // 2, (SIZE, 1))
WHITE_LEFT = LEFT.astype(np.uint8) * 255


@pytest.mark.parametrize(
    "content",
    [
        encode(np.dstack([GREY_RAMP * 0, 255 - WHITE_LEFT])),
        encode(np.dstack([WHITE_LEFT, 255 - WHITE_LEFT])),
        encode(np.dstack([GREY_RAMP * 0, 255 - WHITE_LEFT]), "WEBP", lossless=True),
        encode(Image.fromarray(WHITE_LEFT).convert("P"), transparency=255),
        raw_png(WHITE_LEFT[:, ::2], 4, 0, transparent=[15]),
        raw_png((LEFT * 65_535).astype(">u2"), 16, 0, transparent=[65_535]),
        raw_png(np.dstack([LEFT * 65_535] * 3).astype(">u2"), 16, 2, transparent=[65_535] * 3),
    ],
    ids=["RGBA", "LA", "WebP", "palette", "4-bit key", "16-bit key", "16-bit colour key"],
)
def test_transparency_lies_on_grey(content):
    assert difference(content, np.where(LEFT, 128, 0)[..., None]) == 0


def test_the_whole_frame_is_kept():
    wide = np.zeros((20, 400, 3), np.uint8)
    wide[:, -20:] = 255
    assert load_image(encode(wide), SIZE)[:, -1].min() > 250


def test_a_large_jpeg_is_decoded_at_reduced_size():
    content = encode(Image.fromarray(SCENE).resize((4000, 3000), Image.Resampling.NEAREST), "JPEG")
    assert decode_image(content, SIZE).image.size == (500, 375)
    assert difference(content, SCENE) < 3


def test_a_thumbnail_carries_none_of_the_files_metadata():
    thumbnail = decode_image(encode(SCENE, "JPEG", comment=b"secret"), SIZE).thumbnail()
    assert Image.open(io.BytesIO(thumbnail)).size == (160, 160)
    assert b"secret" not in thumbnail


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>", "is a web page"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "is not a JPEG, PNG"),
        *[
            (encode(SCENE, kind)[: len(encode(SCENE, kind)) * 3 // 4], "damaged")
            for kind in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_whole_image_is_refused_with_the_reason(content, reason):
    with pytest.raises(ImageError, match=reason):
        load_image(content, SIZE)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(ImageTooLargeError):
        check_image(raw_png([], 8, 0, size=(side, side)))


def test_jpeg_has_a_limit_of_its_own_above_pillows():
    small = encode(SCENE, "JPEG")
    huge = small.replace(struct.pack(">HH", SIZE, SIZE), struct.pack(">HH", 12_240, 16_320), 1)
    check_image(huge)
    with pytest.raises(ImageTooLargeError, match="16320 x 12240"):
        check_image(huge, PixelLimits(jpeg=10**8))


def test_heic_without_the_extra_names_it(monkeypatch):
    monkeypatch.setattr(images.pillow, "HEIC_SUPPORTED", False)
    with pytest.raises(ImageError, match="'heic' extra"):
        load_image(encode(SCENE, "HEIF"), SIZE)


def test_a_failing_disk_is_not_blamed_on_the_image():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            raise OSError(errno.EIO, "Input/output error")

    with pytest.raises(OSError, match="Input/output"):
        load_image(Failing(), 16)
