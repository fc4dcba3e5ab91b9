"""What is measured of an image before its pixels are let go, and how long frames are tiled."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageEnhance, ImageFilter

from hardshot_models import FittedClassifier, Predictor, load_image, load_model, open_dataset
from hardshot_models.data.loading import Loader
from hardshot_models.encoders.cache import EmbeddingMemory
from hardshot_models.encoders.features import Measurements
from hardshot_models.images import load_frame
from hardshot_models.inputs import embed_examples
from harness.images import encode, pattern, write_files
from tests.models.encoders import encoder_of, model_on
from tests.models.retired import RETIRED_FOLDER
from tests.models.test_images import QUARTERS, SCENE, SIZE

TEXTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8))
STRIP = QUARTERS.reshape(1, 4, 3).repeat(SIZE // 2, 0).repeat(SIZE // 2, 1)


def sharpness(image):
    return Measurements.of(load_frame(image, SIZE)).sharpness


def embedded(encoder, *images):
    examples = embed_examples(encoder, EmbeddingMemory(), [(each, "", None) for each in images])
    return [example.features for example in examples]


def test_blur_lowers_sharpness_and_exposure_does_not():
    assert sharpness(TEXTURE.filter(ImageFilter.GaussianBlur(2))) < sharpness(TEXTURE) / 2
    darker = ImageEnhance.Brightness(TEXTURE).enhance(0.3)
    assert sharpness(darker) == pytest.approx(sharpness(TEXTURE), rel=0.02)
    assert sharpness(Image.new("RGB", (1, 1))) == 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_the_size_is_the_upright_originals_though_it_is_decoded_reduced(kind):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    content = encode(Image.new("RGB", (1500, 1000)), kind, exif=exif)
    assert load_frame(content, SIZE).original_size == (1000, 1500)


def test_an_image_measures_the_same_in_every_form():
    forms = embedded(
        encoder_of(load_model("conv4-r2d2")), TEXTURE, np.array(TEXTURE), encode(TEXTURE)
    )
    (measured,) = {each.measurements for each in forms}
    assert (measured.width, measured.height) == TEXTURE.size


def test_images_that_differ_only_in_size_are_cached_apart():
    blanks = [Image.new("RGB", (side, side)) for side in (10, 20)]
    found = embedded(encoder_of(load_model("conv4-r2d2")), *blanks)
    assert [each.measurements.width for each in found] == [10, 20]


def test_a_saved_classifier_keeps_its_measurements_or_their_lack(tmp_path):
    predictor = Predictor.load("conv4-r2d2", "cpu")
    (bare,) = predictor.encoder([load_image(pattern(0, 0), 32)])
    predictor.fit({"a": [bare], "b": [TEXTURE]}).save(path := tmp_path / "saved")
    kept = [image.features.measurements for image in FittedClassifier.load(path).task.given]
    assert kept == [None, Measurements.of(load_frame(TEXTURE, 32))]


def test_a_long_frame_is_tiled_into_lines_or_columns():
    np.testing.assert_allclose(load_frame(STRIP, SIZE, tile=True).pixels, SCENE, atol=1)
    tall = load_frame(STRIP.swapaxes(0, 1), SIZE, tile=True)
    np.testing.assert_allclose(tall.pixels, SCENE.swapaxes(0, 1), atol=1)


@pytest.mark.parametrize("size", [(3, 1), (1, 7), (5000, 1), (997, 110)])
def test_tiling_fills_the_square(size):
    assert load_frame(Image.new("L", size, 255), 17, tile=True).pixels.min() == 255


def test_a_frame_that_is_not_long_is_never_tiled():
    wide = TEXTURE.resize((89, 30))
    np.testing.assert_array_equal(load_frame(wide, SIZE, tile=True).pixels, load_image(wide, SIZE))


def test_new_encoders_tile_and_released_ones_squeeze(tiny_encoder):
    new, released = encoder_of(model_on(tiny_encoder)), encoder_of(load_model("conv4-r2d2"))
    for encoder, tile in ((new, True), (released, False)):
        (expected,) = encoder([load_frame(STRIP, encoder.image_size, tile=tile).pixels])
        np.testing.assert_array_equal(embedded(encoder, encode(STRIP))[0].vector, expected.vector)
    assert not encoder_of(load_model(RETIRED_FOLDER)).tiles


def test_training_tiles_a_long_frame_as_serving_does(tiny_encoder, tmp_path):
    strips = {f"{c}/{n}.png": encode(np.roll(STRIP, n, 1)) for c in "abcdef" for n in range(2)}
    dataset, network = (
        open_dataset(write_files(tmp_path / "strips", strips)),
        model_on(tiny_encoder),
    )
    first = next(iter(dataset.part("train").values()))[0]
    pool = Loader(network, [dataset], cache=tmp_path / "cache").embeddings("train")
    np.testing.assert_array_equal(pool.items[0], embedded(encoder_of(network), first)[0].vector)


@pytest.mark.parametrize("tall", [False, True])
def test_a_heat_map_explains_the_tiles_and_covers_the_whole_frame(monkeypatch, tall):
    def strip(seed, mark=None):
        pixels = np.random.default_rng(seed).integers(110, 140, (16, 64, 3), np.uint8)
        if mark is not None:
            pixels[3:13, mark : mark + 10] = (255, 0, 255)
        return pixels.swapaxes(0, 1) if tall else pixels

    predictor = Predictor.load("conv4-r2d2", "cpu")
    monkeypatch.setattr(predictor.encoder, "tiles", True)
    monkeypatch.setattr(predictor.encoder, "size", predictor.encoder.image_size)
    marked = [strip(n, mark) for n, mark in enumerate((2, 18, 36, 50))]
    classifier = predictor.fit({"plain": [strip(n) for n in range(4, 8)], "marked": marked})
    explanation = classifier.explain(image := strip(9, 37), "marked")
    expected = classifier.predict(image).probabilities
    assert explanation.prediction.probabilities == pytest.approx(expected)
    along = int(explanation.heat_map.max(axis=int(tall)).argmax())
    assert 37 <= (along + 0.5) * 64 / 16 <= 47
    np.testing.assert_allclose(explanation.pixels, load_image(image, 32), atol=90)
