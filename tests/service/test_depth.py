import hashlib

import numpy as np
import pytest

from hardshot.errors import InvalidError
from hardshot.intake import extent
from hardshot.intake.entries import Entry
from hardshot.intake.screening import screen
from hardshot.intake.single import from_body, on_scale
from hardshot.intake.spool import Spool
from hardshot.schemas.uploads import UploadOptions
from hardshot_models import load_image
from harness.image_formats import tiff
from harness.images import encode

RAMP = np.tile(np.linspace(0, 1, 32), (32, 1))


def frame(low, high):
    return encode((low + RAMP * (high - low)).round().astype(np.uint16))


def shades(source):
    pixels = load_image(source, 32)
    return pixels.min(), pixels.max()


def paths(manifest):
    return [manifest.uploaded[image.key] for image in manifest.images]


def alone(content, settings, inherited=None):
    return on_scale(from_body(content, "", "a", settings), settings, None, inherited)


@pytest.fixture
def scale(tmp_path, backend):
    (tmp_path / "spool").mkdir()
    spool = Spool(tmp_path / "spool", backend.settings)

    def run(*contents, depth=None, inherited=None):
        entries = [Entry(str(n), [each].__iter__, len(each)) for n, each in enumerate(contents)]
        spool.options = UploadOptions(depth=depth)
        return screen(entries, spool, inherited)[0]

    return run


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        pytest.param([frame(0, 1000), frame(0, 1100)], [(0, 62), (0, 68)], id="across a depth"),
        pytest.param(
            [frame(29_000, 30_200), frame(29_400, 31_000)], [(0, 153), (51, 255)], id="thermal"
        ),
        pytest.param([frame(257 * 20, 257 * 200)], [(20, 200)], id="16 bits"),
        pytest.param([tiff(RAMP * 0.8), tiff(RAMP * 0.2)], [(0, 204), (0, 51)], id="floats"),
        pytest.param([tiff(RAMP * 51), tiff(RAMP)], [(0, 255), (0, 5)], id="one dim float"),
        pytest.param([tiff(RAMP * 0.8), frame(0, 3276)], [(0, 204), (0, 204)], id="both units"),
    ],
)
def test_an_uploads_deep_images_share_a_range(scale, contents, expected):
    scaled = scale(*contents)
    assert list(map(shades, paths(scaled))) == expected
    assert {warning.code for warning in scaled.warnings} == {"guessed_depth"}


def test_the_guess_is_told_and_the_original_is_kept_under_a_new_key(scale):
    scaled = scale(original := frame(0, 1100))
    stored = paths(scaled)[0].read_bytes()
    assert stored.startswith(original)
    assert (scaled.images[0].key, scaled.images[0].size) == (
        hashlib.sha256(stored).hexdigest(),
        len(stored),
    )
    assert scaled.sample_range == (0, 4095)
    assert "0 to 4,095" in scaled.warnings[0].message
    assert "`depth`" in scaled.warnings[0].message


def test_a_depth_overrules_an_inherited_range_and_clipping_is_told(scale):
    scaled = scale(frame(0, 1023), frame(0, 1100), depth=10, inherited=(0, 4095))
    assert shades(paths(scaled)[0]) == (0, 255)
    assert scaled.sample_range == (0, 1023)
    assert [(each.code, each.files) for each in scaled.warnings] == [("clipped_values", ["1"])]


def test_later_images_inherit_the_range(scale, backend):
    scaled = scale(frame(0, 1000), inherited=(0, 4095))
    single = alone(frame(0, 1000), backend.settings, (0, 4095))
    assert (shades(paths(scaled)[0]), scaled.warnings) == ((0, 62), [])
    assert (single.content, single.warnings) == (paths(scaled)[0].read_bytes(), [])
    assert scale(inherited=(0, 4095)).sample_range == (0, 4095)


def test_a_large_image_is_measured_the_same_in_a_child_process(scale, backend, monkeypatch):
    here = scale(content := frame(29_000, 31_000))
    monkeypatch.setattr(extent, "MOST_PIXELS_IN_PROCESS", 0)
    monkeypatch.delattr(extent.images, "measure_extent")
    assert scale(content).images == here.images
    assert alone(content, backend.settings).content == paths(here)[0].read_bytes()
    with pytest.raises(InvalidError, match="cut short"):
        scale(content[:55])


def test_a_deep_image_that_is_cut_short_is_named(scale):
    with pytest.raises(InvalidError) as refusal:
        scale(frame(0, 1000), frame(0, 1000)[:80])
    assert list(refusal.value.reasons) == ["1"]
