"""What is measured of an image before its pixels are let go, and how long frames are folded."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageEnhance, ImageFilter

from hardshot_models import FittedClassifier, Predictor, load_image, load_model
from hardshot_models.embedding.cache import EmbeddingMemory
from hardshot_models.embedding.embedder import Embedder
from hardshot_models.embedding.measurements import Measurements
from hardshot_models.images import load_frame
from hardshot_models.inference.examples import embed_examples
from harness.images import encode, pattern
from tests.models.encoders import model_on
from tests.models.test_images import QUARTERS, SCENE, SIZE

TEXTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8))
STRIP = QUARTERS.reshape(1, 4, 3).repeat(SIZE // 2, 0).repeat(SIZE // 2, 1)


def sharpness(image):
    return Measurements.of(load_frame(image, SIZE)).sharpness


def embedded(embedder, *images):
    examples = embed_examples(embedder, EmbeddingMemory(), [(each, "", None) for each in images])
    return [example.embedded for example in examples]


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
        Embedder(load_model("conv4-r2d2")), TEXTURE, np.array(TEXTURE), encode(TEXTURE)
    )
    (measured,) = {each.measurements for each in forms}
    assert (measured.width, measured.height) == TEXTURE.size


def test_images_that_differ_only_in_size_are_cached_apart():
    blanks = [Image.new("RGB", (side, side)) for side in (10, 20)]
    found = embedded(Embedder(load_model("conv4-r2d2")), *blanks)
    assert [each.measurements.width for each in found] == [10, 20]


def test_a_saved_classifier_keeps_its_measurements_or_their_lack(tmp_path):
    predictor = Predictor.load("conv4-r2d2", "cpu")
    (bare,) = predictor.embed([load_image(pattern(0, 0), 32)])
    predictor.fit({"a": [bare], "b": [TEXTURE]}).save(path := tmp_path / "saved")
    kept = [image.embedded.measurements for image in FittedClassifier.load(path)._given]
    assert kept == [None, Measurements.of(load_frame(TEXTURE, 32))]


def test_a_long_frame_is_folded_into_lines_or_columns():
    np.testing.assert_allclose(load_frame(STRIP, SIZE, fold=True).pixels, SCENE, atol=1)
    tall = load_frame(STRIP.swapaxes(0, 1), SIZE, fold=True)
    np.testing.assert_allclose(tall.pixels, SCENE.swapaxes(0, 1), atol=1)


@pytest.mark.parametrize("size", [(3, 1), (1, 7), (5000, 1), (997, 110)])
def test_folding_fills_the_square(size):
    assert load_frame(Image.new("L", size, 255), 17, fold=True).pixels.min() == 255


def test_a_frame_that_is_not_long_is_never_folded():
    wide = TEXTURE.resize((89, 30))
    np.testing.assert_array_equal(load_frame(wide, SIZE, fold=True).pixels, load_image(wide, SIZE))


def test_new_encoders_fold_and_released_ones_squeeze(tiny_encoder):
    new, released = Embedder(model_on(tiny_encoder)), Embedder(load_model("conv4-r2d2"))
    for embedder, fold in ((new, True), (released, False)):
        (expected,) = embedder([load_frame(STRIP, embedder.image_size, fold=fold).pixels])
        np.testing.assert_array_equal(embedded(embedder, encode(STRIP))[0].vector, expected.vector)
    assert not Embedder(load_model("dinov2-r2d2")).folds
