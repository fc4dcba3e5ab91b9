"""Inspection in the library: good parts alone, labelled defects, regions and thresholds."""

import io
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from hardshot_models import FittedClassifier, Inspector, ModelsError, Predictor
from hardshot_models.analysis.hardness import reference
from hardshot_models.encoders.backbones.patches import grid_for, patch_backbone
from hardshot_models.inspection import thresholds
from hardshot_models.inspection.acceptance import tradeoff_of
from hardshot_models.inspection.judge import Judge, Known
from hardshot_models.inspection.patches import Readings, fit_and_hold_out
from hardshot_models.inspection.reader import choose_grid, stage_of
from hardshot_models.inspection.thresholds import fenced, fewest_good, threshold
from hardshot_models.spec.acceptance import Wanted
from hardshot_models.spec.inspection import PATCHES
from hardshot_models.spec.results import Prediction
from harness.images import encode, part
from tests.models.encoders import model_on

GOOD = [part(n) for n in range(20)]


@pytest.fixture(scope="module")
def predictor():
    return Predictor.load("conv4-r2d2", "cpu")


@pytest.fixture(scope="module")
def inspector(predictor):
    return predictor.inspect({"good": GOOD})


def hottest(prediction):
    """Across and down, as fractions."""
    cells = np.array(prediction.anomaly_map)
    row, column = np.unravel_index(cells.argmax(), cells.shape)
    return (column + 0.5) / cells.shape[1], (row + 0.5) / cells.shape[0]


def opened(content):
    return Image.open(io.BytesIO(content))


def test_good_parts_alone_flag_a_defect_and_show_where_it_is(inspector):
    good, stained = inspector.predict([part(100), part(101, "stain", (64, 16))])
    assert (good.label, good.anomaly_map) == ("good", None)
    assert (stained.label, stained.unknown) == ("anomaly", True)
    assert good.anomaly_score < 1 < stained.anomaly_score
    assert hottest(stained) == pytest.approx((68 / 96, 20 / 64), abs=0.08)
    assert stained.nearest_support[0].startswith("support/good/")
    assert inspector.predict(part(100)).anomaly_score == pytest.approx(good.anomaly_score)


def test_the_miss_rate_is_unknown_until_a_defect_is_labelled(inspector):
    result = inspector.assess()
    assert (result.hardness, result.inspection.missed) == (None, None)
    assert "Defects missed: unknown" in result.verdict
    assert result.inspection.rejected.value == 1 / 20
    queries = [part(100), part(101, "hole"), part(100)]
    missed = inspector.assess(queries, ["good", "hole", "never seen"]).inspection.missed
    assert (missed.value, missed.images, missed.source) == (0.5, 2, "measured")


@pytest.mark.parametrize("count", [1, 2, 6])
def test_too_few_good_parts_work_and_promise_nothing(predictor, count):
    result = predictor.inspect({"good": GOOD[:count]}).assess([part(100, "stain")])
    assert result.predictions[0].label == "anomaly"
    assert not result.inspection.promised
    assert f"add {19 - count} more" in result.findings[0].message


def test_a_labelled_kind_is_named_and_other_kinds_are_still_flagged(predictor, inspector):
    taught = predictor.inspect({"good": GOOD, "stain": [part(30, "stain")]}, "good")
    stain, hole = part(100, "stain", (20, 40)), part(101, "hole")
    assert [each.label for each in taught.predict([stain, part(100)])] == ["stain", "good"]
    assert taught.predict(hole).label == "anomaly"
    assert taught.predict(stain).anomaly_score > inspector.predict(stain).anomaly_score


def test_with_just_enough_good_parts_it_measures_the_rule_that_it_answers_by(predictor):
    with mock.patch.object(thresholds, "spread", return_value=0):  # Only the other rule uses it.
        found = predictor.inspect({"good": GOOD[:19]}).assess().inspection
    assert (found.good_images, found.rejected.value) == (19, 1 / 19)


def test_defects_that_are_near_copies_are_all_learned_and_count_once(predictor):
    stained = np.array(opened(part(30, "stain")))
    again = np.clip(stained + np.random.default_rng(0).integers(-1, 2, stained.shape), 0, 255)
    defects = [stained, again.astype(np.uint8)]
    one, both = (predictor.inspect({"good": GOOD, "stain": defects[:n]}, "good") for n in (1, 2))
    assert (len(both.judge.known.kinds), both.assess().inspection.missed.images) == (2, 1)
    # Neither vouches for the other when it is held out.
    scores = [each.held_out[-1].anomaly_score for each in (one, both)]
    assert scores[1] == pytest.approx(scores[0], rel=0.2)


def doubted(result):
    return {each.files[0] for each in result.findings if each.kind == "mislabelled_support"}


def test_defects_among_the_good_parts_are_named_and_discounted_until_confirmed(predictor, tmp_path):
    dirty = predictor.inspect({"good": [*GOOD, part(30, "stain"), part(31, "stain", (20, 16))]})
    result, odd = dirty.assess([part(100, "stain")]), {"support/good/20", "support/good/21"}
    assert result.predictions[0].label == "anomaly"
    assert {f for each in result.findings if "discounts" in each.message for f in each.files} == odd
    assert (result.inspection.discounted, result.inspection.promised) == (2, False)

    dirty.confirm("support/good/20").confirm(["support/good/21"]).save(tmp_path / "saved")
    result = Inspector.load(tmp_path / "saved").assess([part(100, "stain", (20, 16))])
    assert (result.inspection.discounted, result.inspection.promised) == (0, True)
    assert (result.predictions[0].label, doubted(result) & odd) == ("good", set())
    with pytest.raises(ModelsError, match="not images of 'good': nothing"):
        dirty.confirm(["nothing"])
    with pytest.raises(ModelsError, match="needs the image itself"):
        Inspector.load(tmp_path / "saved").confirm("support/good/0")


def test_a_doubted_part_is_named_with_its_exact_copies_and_has_no_fix(predictor):
    found = predictor.inspect({"good": [*GOOD[:6], *[part(30, "stain")] * 2]}).assess().findings
    assert (sorted(found[0].files), found[0].fix) == (["support/good/6", "support/good/7"], None)


def test_it_promises_its_share_if_it_has_enough_good_images_and_discounts_none(inspector):
    lenient = Inspector(inspector.model, inspector.task, "good", 0.2, state=inspector.state())
    found = lenient.assess().inspection
    assert (found.discounted, found.promised) == (0, True)


def judge_of(evidence, false_alarms):
    count = len(evidence)
    good = Readings(
        evidence.double().exp()[:, None].expand(-1, 9), *torch.ones(2, count, 2).double()
    )
    scenes, none = torch.arange(count), torch.zeros(count).bool()
    no_defects = Readings(*(each[:0] for each in good))
    known = Known(good, 32, scenes, none, none, no_defects, scenes[:0], [], 2, (3, 3))
    return Judge(known, false_alarms)


@pytest.mark.parametrize(("odd", "discounted"), [(0, 0), (3, 0), (4, 4), (32, 0)])
def test_it_names_every_good_image_that_lies_above_the_wanted_share(odd, discounted):
    evidence = 0.1 * torch.special.ndtri((torch.arange(400.0) + 0.5) / 400)
    evidence[400 - odd :] += 1
    judge = judge_of(evidence, 0.01)
    flagged = judge(judge.known.good, judge.known.checked).margins > 0
    assert (flagged.sum(), judge.discounted.sum()) == (max(3, discounted), discounted)
    assert (judge.suspect & flagged)[judge.discounted].all()


def test_reviewed_images_neither_set_the_threshold_nor_measure_it(predictor):
    task = predictor.inspect({"good": GOOD[:8], "hole": [part(30, "hole")]}, "good").task
    reviewed = {"support/good/0", "support/hole/0"}
    found = Inspector(predictor, task, "good", reviewed=reviewed).assess().inspection
    assert (found.good_images, found.rejected.images, found.missed.source) == (7, 7, "reviewed")


def test_a_stored_state_spares_the_fitting_and_another_is_ignored(predictor, inspector):
    state = inspector.state()
    assert Inspector(predictor, inspector.task, "good", state=state).state() is state
    fewer = predictor.inspect({"good": GOOD[:3]}).task
    assert len(Inspector(predictor, fewer, "good", state=state).state()["held_out"]) == 3


def test_the_resolution_follows_the_frames_size_and_shape(predictor, inspector):
    assert inspector.assess().inspection.resolution == (160, 104)
    tall = [opened(each).resize((200, 800)) for each in GOOD[:2]]
    assert predictor.inspect({"good": tall}).assess().inspection.resolution == (96, 400)


@pytest.mark.parametrize(
    ("side", "smooth", "fine"), [(200, 16, 16), (320, 25, 25), (900, 25, 40), (1500, 40, 40)]
)
def test_frames_with_fine_detail_get_more_patches(predictor, side, smooth, fine):
    grain = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8))
    for image, rows in ((grain.resize((4, 4)), smooth), (grain, fine)):
        frame = image.resize((side, side), Image.Resampling.BICUBIC)
        (example,) = predictor.examples([(frame, "", None)])
        assert choose_grid([example.features], "auto") == (rows, rows)


def test_the_stage_is_that_of_the_grid_whatever_its_shape(inspector):
    result = inspector.assess([part(100)])
    assert (result.first_stage, result.predictions[0].stage) == ("quick", "quick")
    for stage, patches in PATCHES.items():
        assert {stage_of(grid_for(2 ** (n / 3), patches)) for n in range(-30, 31)} == {stage}


def test_what_lies_outside_the_region_is_ignored(predictor):
    left = predictor.within((0, 0, 0.5, 1)).inspect({"good": GOOD})
    clean, outside, inside = left.predict(
        [part(100), part(100, "stain", (64, 16)), part(100, "stain", (20, 16))]
    )
    assert outside.anomaly_score == pytest.approx(clean.anomaly_score)
    assert hottest(inside) == pytest.approx((24 / 48, 20 / 64), abs=0.1)


def test_a_saved_classifier_keeps_its_region(predictor, tmp_path):
    support = {"good": GOOD[:2], "stain": [part(30, "stain")]}
    fitted = predictor.within((0.3, 0.3, 0.6, 0.6)).fit(support)
    fitted.save(tmp_path / "saved")
    loaded = FittedClassifier.load(tmp_path / "saved").predict(part(100, "hole", (80, 0)))
    assert loaded.probabilities == pytest.approx(fitted.predict(part(100)).probabilities)
    assert loaded.probabilities != predictor.fit(support).predict(part(100)).probabilities


def test_a_saved_inspector_answers_alike_without_its_images(predictor, tmp_path, monkeypatch):
    monkeypatch.setattr("hardshot_models.inspection.learning._MOST_FITTED", 4)
    support, path = {"ok": GOOD[:6], "stain": [part(30, "stain")]}, tmp_path / "saved"
    fitted = predictor.within((0, 0, 0.9, 1)).inspect(support, "ok", false_alarms=0.1)
    fitted.save(path)
    Inspector.load(path).save(path)
    queries = [part(100), part(101, "stain"), part(102, "hole")]
    assert Inspector.load(path).assess(queries) == fitted.assess(queries)
    with pytest.raises(ModelsError, match=r"Use Inspector\.load"):
        FittedClassifier.load(path)
    # A later release fits otherwise, and chooses other images.
    monkeypatch.setattr("hardshot_models.inspection.learning._STATE_FORMAT", 0)
    monkeypatch.setattr("hardshot_models.task.copy_groups", lambda images: [0] * len(images))
    assert Inspector.load(path).assess(queries) == fitted.assess(queries)


def test_a_saved_inspector_keeps_the_precision_that_it_read_patches_in(
    inspector, tmp_path, monkeypatch
):
    monkeypatch.setattr(inspector.model.encoder, "_precision", "int8")
    inspector.save(tmp_path / "saved")
    assert Inspector.load(tmp_path / "saved").encoder.precision == "float32"


def test_a_blank_frame_is_an_anomaly(inspector):
    assert inspector.predict(encode(Image.new("RGB", (96, 64), (70,) * 3))).label == "anomaly"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda p: p.inspect({"a": GOOD[:1], "b": GOOD[1:2]}), "Name the normal class"),
        (lambda p: p.inspect({"a": GOOD[:1]}, "b"), "'b' cannot be the normal class"),
        (lambda p: p.inspect({"a": GOOD[:1]}, false_alarms=0), "false_alarms cannot be 0"),
        (lambda p: p.within((0.5, 0, 0.2, 1)), "left, top, right and bottom"),
    ],
)
def test_a_bad_setup_is_refused(predictor, call, said):
    with pytest.raises(ModelsError, match=said):
        call(predictor)


def test_a_transformer_gives_its_patches_on_any_grid(tiny_encoder):
    backbone = patch_backbone(model_on(tiny_encoder).encoder, (2, 6))
    (patches,) = backbone.network()(torch.rand(1, 3, *backbone.shape)).values()
    assert (backbone.shape, patches.shape) == ((16, 48), (1, 3 * 12 * 16))


def test_holding_an_image_out_is_fitting_without_its_scene():
    images = list(torch.randn(4, 3, 30, 8) + 5 * torch.randn(3, 30, 8))
    without = fit_and_hold_out(images[2:], [0, 1])[0].read(images[0])
    assert torch.allclose(fit_and_hold_out(images, [0, 0, 1, 2])[1][0], without, atol=1e-3)


def test_good_patches_in_the_wrong_places_stray():
    *images, fresh = torch.randn(21, 3, 30, 8) + 5 * torch.randn(3, 30, 8)
    good, _ = fit_and_hold_out(images, range(20))
    assert good.read(fresh.flip(1))[:30].mean() > 2 * good.read(fresh)[:30].mean()


@pytest.mark.parametrize("false_alarms", [0.02, 0.05, 0.2])
def test_enough_good_scores_keep_the_promise(false_alarms):
    draws = torch.randn(2000, fewest_good(false_alarms) + 1)
    flagged = [
        each[0] > threshold(each[1:], len(each) - 1, torch.empty(0), false_alarms, 0)
        for each in draws
    ]
    assert np.mean(flagged) == pytest.approx(false_alarms, abs=0.015)


@pytest.mark.parametrize(("count", "most"), [(20, 0.075), (100, 0.053)])
@pytest.mark.parametrize(
    "law", [stats.norm, stats.gumbel_r, stats.expon, stats.t(3), stats.lognorm(1)]
)
def test_skewed_and_heavy_tailed_scores_keep_near_the_wanted_share(law, count, most):
    draws, none = (
        torch.tensor(law.rvs(size=(1000, count), random_state=0)),
        torch.zeros(count).bool(),
    )
    found = [threshold(fenced(each, none), count, torch.empty(0), 0.05, 0) for each in draws]
    assert 0.04 < law.sf(found).mean() < most


def test_a_few_defects_among_the_good_scores_neither_set_the_threshold_nor_go_unnamed():
    good = 0.1 * torch.special.ndtri(torch.linspace(0.025, 0.975, 20))
    scores, none = torch.cat([good, torch.tensor([0.45, 0.5])]), torch.zeros(22).bool()
    assert good.max() < threshold(fenced(scores, none), 22, torch.empty(0), 0.05, 0) < 0.4
    assert thresholds.strays(scores, none, none, 22).nonzero().flatten().tolist() == [20, 21]
    # Among many frames of two parts, the rarer part is no defect.
    assert not thresholds.strays(scores, none, none, 2).any()


def test_confirmed_parts_still_show_how_good_parts_vary():
    scores, places = torch.linspace(0, 1, 20).double() ** 4, torch.arange(20)
    none = places < 0
    doubts = thresholds.strays(scores, none, none, 20)
    assert doubts.any()
    assert not thresholds.strays(scores, none, doubts, 20).any()
    assert thresholds.strays(scores, none, places < 19, 20).equal(places == 19)


@pytest.mark.parametrize(
    ("direction", "label"), [((1, 0, 0), 1), ((0, 1, 0), 2), ((1, 1, 0), 3), ((1, 0, 3), 3)]
)
def test_a_defect_is_named_only_if_one_kind_is_likelier_than_all_else(direction, label):
    def readings(directions, distance):
        rows = torch.tensor(directions).double()
        return Readings(torch.full((len(rows), 9), distance).double(), rows, rows)

    scenes, none = torch.arange(3), torch.zeros(3).bool()
    good, defects = readings([(0, 0, -1)] * 3, 1), readings([(1, 0, 0), (0, 1, 0)], 9)
    judge = Judge(Known(good, 3, scenes, none, none, defects, scenes[:2], [1, 2], 4, (3, 3)), 0.05)
    assert judge(readings([direction], 9), none[:1]).logits.argmax() == label


def test_a_rare_patch_strays_less_if_two_good_images_have_one_like_it():
    *images, fresh = torch.randn(11, 3, 400, 32)
    glint = 2 * torch.randn(3, 32)
    fresh[:, 50] += glint
    peaks = []
    for place in range(3):
        peaks.append(float(fit_and_hold_out(images, range(10))[0].read(fresh)[50]))
        images[place][:, place] += glint
    assert peaks[2] < 0.65 * peaks[1]
    assert peaks[1] > 0.75 * peaks[0]


def answer(label, true_label=None):
    return Prediction(
        file="",
        label=label,
        true_label=true_label,
        probabilities={"good": 0.01, "anomaly": 0.01} | {label: 0.99},
        label_set=[label],
        unknown=label == "anomaly",
        nearest_support=[],
    )


def test_good_answers_are_accepted_only_while_few_defects_can_be_among_them():
    def share(caught, missed, flagged):
        labelled = [answer("good", "good")] * 300 + [answer("anomaly", "dent")] * caught
        stream = [answer("anomaly")] * flagged + [answer("good")] * (100 - flagged)
        tradeoff = tradeoff_of("good", labelled + [answer("good", "dent")] * missed, stream, 0)
        return tradeoff and tradeoff.acceptance(Wanted(0.95)).share

    assert share(caught=0, missed=0, flagged=5) is None
    assert share(caught=5, missed=0, flagged=5) == 0.95
    assert share(caught=5, missed=3, flagged=30) == 0


def test_many_frames_of_two_parts_at_rest_count_as_two(predictor):
    noise = np.random.default_rng(0).normal(0, 0.22, (20, 64, 96, 3))
    parts = [np.array(opened(GOOD[n >= 12])) for n in range(20)]
    frames = list((parts + noise).round().clip(0, 255).astype(np.uint8))
    with mock.patch("hardshot_models.task.copy_groups", lambda images: range(len(images))):
        inspector = predictor.inspect({"good": frames})
    assert inspector.assess().inspection.good_images == 2
    assert inspector.predict(GOOD[1]).label == "good"


def test_labelling_a_defect_leaves_the_good_parts_as_they_were_learned(predictor):
    frames = [np.array(opened(GOOD[0])) // 2 + n for n in range(3)]
    alone = predictor.inspect({"good": [*frames, *GOOD[1:3]]})
    taught = predictor.inspect({"good": [*frames, *GOOD[1:3]], "hole": [part(9, "hole")]}, "good")
    assert taught.encoder.digest == alone.encoder.digest
    assert (len(alone.good), alone.assess().inspection.good_images) == (5, 3)
    assert "seem to show the same part" in alone.assess().findings[-1].message


@pytest.mark.parametrize(("side", "is_said"), [(6, True), (600, False)])
def test_an_ordinary_episode_is_told_when_its_subject_is_a_speck(
    predictor, monkeypatch, side, is_said
):
    monkeypatch.setattr(reference, "REFERENCE_EPISODES", 20)

    def photo(kind, seed):
        image, rng = Image.new("RGB", (600, 600), "grey"), np.random.default_rng([kind, seed])
        subject = opened(part(seed, "stain", (20 + 40 * kind, 24))).resize((side, side))
        image.paste(subject, tuple(rng.integers(601 - side, size=2)))
        return image

    support = {name: [photo(kind, n) for n in range(3)] for kind, name in enumerate("ab")}
    queries = [photo(kind, n) for kind in range(2) for n in range(10, 15)]
    findings = predictor.predict(support, queries, ["a"] * 5 + ["b"] * 5).findings
    kinds = [each.kind for each in findings]
    assert ("small_subject" in kinds) == is_said
    assert not (is_said and "confusable_classes" in kinds)
