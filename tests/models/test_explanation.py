"""Heat maps mark the regions that a prediction rests on."""

import io

import numpy as np
import pytest
from PIL import Image

from hardshot_models import ModelsError, Predictor, load_image
from hardshot_models.analysis.heat_maps.occlusion import occlusion_map
from hardshot_models.images import paint
from harness.heat_maps import cells_away, hottest_tenth, margin_lost, moved, planted
from harness.images import pattern

SIZE = 32
SHOTS = 8
QUERIES = 20


def background(rng, size=SIZE):
    blocks = Image.fromarray(rng.integers(90, 160, (4, 4, 3), np.uint8))
    return np.array(blocks.resize((size, size), Image.Resampling.BICUBIC))


def marked_task(model, queries):
    """A classifier of plain and marked images, and marked queries with their marks."""
    predictor, rng = Predictor.load(model, "cpu"), np.random.default_rng(0)
    images = (background(rng, predictor.encoder.image_size) for _ in range(2 * SHOTS + queries))
    support = {
        "plain": [next(images) for _ in range(SHOTS)],
        "marked": [planted(next(images), rng)[0] for _ in range(SHOTS)],
    }
    return predictor.fit(support), [planted(image, rng) for image in images]


@pytest.fixture(scope="module", params=["conv4-r2d2", "conv4-protonet", "conv4-metaoptnet"])
def task(request):
    return marked_task(request.param, QUERIES)


@pytest.fixture(scope="module")
def classifier():
    support = {name: [pattern(kind, n) for n in range(3)] for kind, name in enumerate("abc")}
    return Predictor.load("conv4-r2d2", "cpu").fit(support)


def test_planted_marks_are_found(task):
    classifier, queries = task
    away = [cells_away(classifier.explain(image, "marked"), mask) for image, mask in queries]
    assert np.mean(np.less_equal(away, 1)) >= 0.9  # By chance, under 0.08.


@pytest.mark.slow
def test_a_transformer_finds_a_planted_mark():
    classifier, [(image, mask)] = marked_task("dinov2-adaptive-r2d2", 1)
    assert cells_away(classifier.explain(image, "marked"), mask) <= 1


def test_hiding_the_hottest_tenth_costs_twice_as_much_as_a_random_tenth(task):
    (classifier, queries), rng, losses = task, np.random.default_rng(0), []
    for image, _ in queries:
        hottest = hottest_tenth(explanation := classifier.explain(image))
        masks = (hottest, moved(hottest, rng))
        losses.append([margin_lost(classifier, explanation, mask) for mask in masks])
    hot, random = np.mean(losses, axis=0)
    assert hot > 2 * abs(random)


def test_the_predicted_class_is_explained_against_the_runner_up(classifier):
    explanation, prediction = classifier.explain(pattern(1, 9)), classifier.predict(pattern(1, 9))
    ranked = sorted(prediction.probabilities, key=prediction.probabilities.get, reverse=True)
    assert [explanation.label, explanation.against] == ranked[:2]
    assert explanation.prediction == prediction
    assert (explanation.heat_map.shape, explanation.overlay().size) == ((16, 16), (448, 448))
    assert classifier.explain(pattern(1, 9), ranked[2]).against == ranked[0]
    assert classifier.explain(pattern(1, 9), against=ranked[0]).label == ranked[1]


def test_an_image_is_explained_alike_in_any_form(classifier, tmp_path):
    (path := tmp_path / "a.png").write_bytes(content := pattern(0, 9))
    forms = (path, io.BytesIO(content), Image.open(path), load_image(content, SIZE))
    for form in forms:
        assert (classifier.explain(form).heat_map == classifier.explain(content).heat_map).all()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((b"not an image",), "The image is not"),
        (("missing.png",), "missing.png cannot be read"),
        (([pattern(0, 0)],), "The image is of the type list"),
        ((pattern(0, 0), "z"), "no class 'z'. Choose from: a, b, c"),
        ((pattern(0, 0), "a", "a"), "against itself"),
    ],
)
def test_bad_input_is_named(classifier, arguments, complaint):
    with pytest.raises(ModelsError, match=complaint):
        classifier.explain(*arguments)


def test_an_image_of_one_colour_has_no_heat(classifier):
    heat = classifier.explain(np.full((SIZE, SIZE, 3), 77, np.uint8)).heat_map
    np.testing.assert_allclose(heat, 0, atol=1e-6)


def two_spots():
    """Black, with a red spot at the top right and a blue one at the bottom left."""
    pixels = np.zeros((64, 64, 3), np.uint8)
    pixels[8:16, 48:56, 0] = pixels[48:56, 8:16, 2] = 255
    return pixels


def test_evidence_for_the_other_class_is_negative_and_is_painted_blue():
    def red_less_blue(images):
        return np.array([2 * each[..., 0].sum() - 1.0 * each[..., 2].sum() for each in images])

    heat = occlusion_map(red_less_blue, two_spots())
    assert heat[3, 13] > 0.8
    assert heat[13, 3] < -0.2
    overlay = np.array(paint(two_spots(), heat).resize((16, 16))).astype(int)
    redness = overlay[..., 0] - overlay[..., 2]
    assert redness[3, 13] > 0 > redness[13, 3]


@pytest.mark.parametrize(("elsewhere", "faint"), [(0, False), (100, True)])
def test_a_map_is_faint_if_no_region_has_much_of_the_margin(elsewhere, faint):
    def margins(images):
        return elsewhere + np.array([each[8:16, 48:56, 0].mean() / 255 for each in images])

    assert (occlusion_map(margins, two_spots()).max() < 0.1) == faint


def test_a_smudge_that_favours_the_winner_anywhere_does_not_turn_the_whole_map_against_it():
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)

    def margins(images):
        changed = np.array([(each != pixels).any(axis=2) for each in images])
        return 1 + changed.any(axis=(1, 2)) - changed[:, 8:16, 48:56].mean(axis=(1, 2)) / 2

    heat = occlusion_map(margins, pixels)
    assert heat[3, 13] > 0.8
    assert heat.min() > -0.01
