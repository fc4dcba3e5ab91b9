"""Findings on the Fashion-MNIST samples, each with a fault put in."""

import functools
import io
import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from hardshot_models import Predictor, build_head
from hardshot_models.analysis.findings.wording import in_words
from hardshot_models.analysis.hardness import reference
from hardshot_models.calibration.held_out import HeldOut
from hardshot_models.copies.duplicates import duplicates_among
from hardshot_models.encoders.features import Features
from hardshot_models.spec.card import open_model
from hardshot_models.spec.catalogue import LEARNERS, MAML
from hardshot_models.spec.estimates import wilson_interval
from hardshot_models.spec.results import ClassMetrics, Fix
from hardshot_models.task import Example, Task, copy_groups
from harness.images import encode, pattern, sample
from tests.models.retired import RETIRED_FOLDER

EASY, HARD = sample("easy"), sample("hard")
FIRST, SECOND = "sneaker", "pullover"
# The small models take some of the sample's bags for sneakers.
CLEAN = {name: content for name, content in EASY.items() if "bag" not in name}


@pytest.fixture(autouse=True)
def _small_references(monkeypatch):
    monkeypatch.setattr(reference, "REFERENCE_EPISODES", 20)


def files(role, label, episode=EASY):
    return [name for name in episode if name.startswith(f"{role}/{label}/")]


MODELS = ["conv4-r2d2", pytest.param("dinov2-adaptive-r2d2", marks=pytest.mark.slow)]


@pytest.fixture(scope="module", params=MODELS)
def solve(request):
    if "dinov2" in request.param:
        request.getfixturevalue("dinov2")
    return solver(request.param)


@pytest.fixture(scope="module")
def small():
    return solver("conv4-r2d2")


@functools.cache
def solver(model):
    predictor = Predictor.load(model)

    @functools.cache
    def embed(content):
        return predictor.examples([(content, "", None)])[0].features

    def solve(episode, labelled=None, measurements=True):
        support, queries = [], []
        for name, content in episode.items():
            role, label, _ = name.split("/")
            known = role == "support" or labelled is None or name in labelled
            embedded = (
                embed(content) if measurements else replace(embed(content), measurements=None)
            )
            (support if role == "support" else queries).append(
                Example(name, embedded, label if known else None)
            )
        return predictor.solve(support, queries)

    return solve


def of_kind(outcome, kind):
    return [finding for finding in outcome.findings if finding.kind == kind]


def altered(episode, prefix, change):
    return {
        name: encode(change(Image.open(io.BytesIO(content)).convert("RGB")))
        if name.startswith(prefix)
        else content
        for name, content in episode.items()
    }


def support_of(episode):
    return {name: content for name, content in episode.items() if name.startswith("support")}


def three_shots(episode):
    """With five, the hard sample is on the edge of hard for DINOv2, and rounding decides."""
    return {
        name: content
        for name, content in episode.items()
        if name not in files("support", name.split("/")[1], episode)[3:]
    }


def darker(image):
    return ImageEnhance.Brightness(image).enhance(0.2)


def blurrier(image):
    return image.filter(ImageFilter.GaussianBlur(4))


def tinted(image):
    return ImageOps.colorize(image.convert("L"), "black", "orange")


def strip(image):
    return ImageOps.pad(image, (4 * image.width, image.height))


@pytest.mark.parametrize("labelled", [None, ()])
def test_a_clean_easy_episode_gets_no_finding(solve, labelled):
    assert solve(CLEAN, labelled).findings == []


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [None, ()])
def test_the_easy_sample_gets_no_finding(dinov2, labelled):
    assert solver("dinov2-adaptive-r2d2")(EASY, labelled).findings == []


def test_one_query_changes_no_finding_whichever_it_is(solve):
    def said(outcome):
        return [(each.kind, each.classes) for each in outcome.findings]

    support = three_shots(support_of(HARD))
    alone = said(solve(support))
    assert 0 < len(alone) <= 3
    for name in [name for name in HARD if name.startswith("query")][::4]:
        assert said(solve(support | {name: HARD[name]}, labelled=())) == alone


def test_a_wrong_label_comes_first_with_the_right_one_as_its_fix(solve):
    moved, wrong = files("support", FIRST)[0], f"support/{SECOND}/stray.png"
    episode = {wrong if name == moved else name: content for name, content in EASY.items()}
    finding = solve(episode).findings[0]
    assert (finding.kind, finding.files) == ("mislabelled_support", [wrong])
    assert (finding.classes, finding.fix) == ([SECOND, FIRST], Fix(labels={wrong: FIRST}))
    assert wrong in finding.message


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_copy_under_another_label_is_the_one_to_drop(solve, kind):
    original, copy = files("support", FIRST)[0], f"support/{SECOND}/copy"
    outcome = solve(EASY | {copy: encode(Image.open(io.BytesIO(EASY[original])), kind)})
    (finding,) = of_kind(outcome, "duplicate")
    assert (set(finding.files), finding.fix) == ({original, copy}, Fix(drop=[copy]))
    assert not of_kind(outcome, "mislabelled_support")  # Whose fixes would swap the two labels.


def test_support_images_among_the_queries_flatter_the_score(solve):
    leaked = {
        name.replace("support", "query") + "-again": content
        for name, content in EASY.items()
        if name.startswith("support")
    }
    outcome = solve(EASY | leaked, labelled=())
    (finding,) = of_kind(outcome, "duplicate")
    assert finding.fix == Fix(drop=sorted(leaked))
    assert outcome.nearest_support[-1][0] + "-again" == list(leaked)[-1].replace("query", "support")


def test_no_fix_takes_the_last_image_of_a_class(solve):
    image = EASY[files("support", FIRST)[0]]
    (finding,) = of_kind(solve({"support/a/1": image, "support/b/1": image}), "duplicate")
    assert finding.fix is None


def test_corrupted_support_is_a_mismatch_that_labelled_queries_mend(solve):
    noise = {name: pattern(0, n) for n, name in enumerate(files("support", FIRST))}
    outcome = solve(CLEAN | noise)
    (finding,) = of_kind(outcome, "support_query_mismatch")
    assert finding.classes == [FIRST]
    assert set() < set(finding.fix.move_to_support) < set(files("query", FIRST))


@pytest.mark.parametrize(
    ("change", "cause"), [(darker, "darker"), (blurrier, "blurrier"), (tinted, "orange in colour")]
)
def test_a_mismatch_names_its_cause(solve, change, cause):
    outcome = solve(altered(HARD, "query", change), labelled=())
    (finding,) = of_kind(outcome, "support_query_mismatch")
    assert cause in finding.message


def test_a_cause_is_laid_only_on_the_classes_that_show_it(small):
    outcome = small(altered(altered(HARD, "query/coat", darker), "query/shirt", darker))
    (finding,) = of_kind(outcome, "support_query_mismatch")
    assert (set(finding.classes), "darker" in finding.message) == ({"coat", "shirt"}, True)


def test_a_difference_that_labels_show_to_be_harmless_is_no_mismatch(solve):
    episode = altered(CLEAN, "query", tinted)
    outcome = solve(episode)
    named = [name for each in of_kind(outcome, "support_query_mismatch") for name in each.classes]
    right = {name for name, metrics in outcome.by_class.items() if metrics.recall == 1}
    assert right
    assert not right.intersection(named)
    assert of_kind(solve(episode, labelled=()), "support_query_mismatch")


@pytest.mark.parametrize(
    ("change", "cue"),
    [
        (darker, "Brightness"),
        (blurrier, "Sharpness"),
        (lambda image: image.resize((56, 56)), "Image size"),
        (lambda image: ImageOps.expand(image, 4, "white").resize(image.size), "Background"),
    ],
)
def test_a_property_that_alone_separates_a_class_is_a_shortcut(small, change, cue):
    (finding,) = of_kind(small(altered(HARD, "support/coat", change)), "shortcut")
    assert (finding.message.startswith(cue), finding.classes) == (True, ["coat"])
    assert not of_kind(small(HARD), "shortcut")


def test_embeddings_without_measurements_get_the_findings_that_need_none(small):
    dark, large = (altered(HARD, "support/coat", f) for f in (darker, lambda i: i.resize((56, 56))))
    assert of_kind(small(dark, measurements=False), "shortcut")
    assert not of_kind(small(large, measurements=False), "shortcut")


def test_long_queries_are_pointed_out_with_a_model_that_tiles_them(small):
    outcome = small(altered(CLEAN, "query", strip), labelled=())
    (finding,) = of_kind(outcome, "long_frames")
    assert "15 of the 15 queries" in finding.message
    assert open_model(finding.fix.model)[0].architecture.tiles
    assert not of_kind(outcome, "support_query_mismatch")


def test_long_frames_throughout_are_pointed_out_only_if_the_task_is_hard(small):
    assert of_kind(small(altered(HARD, "", strip)), "long_frames")
    stretched = altered(CLEAN, "", lambda image: image.resize((112, 28)))
    assert not of_kind(small(stretched), "long_frames")


def lopsided():
    """Five images that are unlike their class's queries, against 25 of which half are like them."""
    support = {f"support/good/{n}": pattern(3, n) for n in range(5)}
    support |= {f"support/bad/{n}": pattern(n % 2, 100 + n) for n in range(25)}
    queries = {f"query/good/{n}": pattern(0, 200 + n) for n in range(12)}
    return support | queries | {f"query/bad/{n}": pattern(1, 300 + n) for n in range(12)}


def test_a_class_that_a_larger_one_swallows_is_rarely_predicted(small):
    outcome = small(lopsided())
    (finding,) = of_kind(outcome, "rarely_predicted")
    assert (finding.classes, outcome.by_class["good"].recall) == (["good"], 0)
    assert "it has 5, against 25 for 'bad'" in finding.message
    assert {file.split("/")[1] for file in finding.fix.move_to_support} == {"good"}
    assert not of_kind(outcome, "more_shots")  # Which would only repeat it.


def scattered():
    """Five distinct classes, and a class `good` that has one image like each of them."""
    rng, support = np.random.default_rng(0), {}
    for kind in "abcde":
        blocks = np.kron(rng.uniform(30, 220, (4, 4, 3)), np.ones((4, 4, 1)))
        for name in (f"{kind}/0", f"{kind}/1", f"{kind}/2", f"{kind}/3", f"good/{kind}"):
            support[f"support/{name}"] = encode(rng.normal(blocks, 9).clip(0, 255).astype(np.uint8))
    return support


@pytest.mark.parametrize("episode", [lopsided(), scattered()], ids=["forecast", "alone"])
def test_a_swallowed_class_shows_without_labels_too(small, episode):
    outcome = small(episode, labelled=())
    assert [each.classes for each in of_kind(outcome, "rarely_predicted")] == [["good"]]
    assert min(outcome.by_class, key=lambda name: outcome.by_class[name].recall) == "good"


@pytest.mark.parametrize("labelled", [None, ()])
def test_a_class_that_has_no_queries_is_not_rarely_predicted(solve, labelled):
    episode = {n: c for n, c in CLEAN.items() if n not in files("query", FIRST)}
    assert solve(episode, labelled).findings == []


@pytest.mark.parametrize(
    "solve",
    [*MODELS, pytest.param(RETIRED_FOLDER, marks=pytest.mark.slow, id="format 1")],
    indirect=True,
)
def test_queries_of_a_missing_class_are_unknown_and_pointed_out(solve):
    rng = np.random.default_rng(0)
    noise = {
        f"query/none/{n}": encode(rng.integers(256, size=(28, 28, 3), dtype=np.uint8))
        for n in range(12)
    }
    outcome = solve(EASY | noise, labelled=())
    assert sum(outcome.unknown[:-12]) <= 3 < 10 <= sum(outcome.unknown[-12:])
    assert len(set(noise) & set(of_kind(outcome, "support_query_mismatch")[-1].files)) >= 10


def test_two_names_for_one_kind_of_image_are_confusable(solve):
    ten = enumerate(files("support", FIRST) + files("query", FIRST))
    twins = {f"support/{(FIRST, 'twin')[n % 2]}/{n}": EASY[name] for n, name in ten}
    others = {name: image for name, image in support_of(CLEAN).items() if FIRST not in name}
    outcome = solve(others | twins)
    (finding,) = of_kind(outcome, "confusable_classes")
    assert finding.classes == [FIRST, "twin"]
    assert not of_kind(outcome, "mislabelled_support")


def test_confusable_classes_show_only_images_that_were_mistaken(small):
    episode = {
        f"{role}/{way}/{n}": pattern(0, seed)
        for seed, (role, way, n) in enumerate(
            itertools.product(("support", "query"), "ab", range(10))
        )
    }
    outcome = small(episode)
    (finding,) = of_kind(outcome, "confusable_classes")
    wrong = [
        n for n, label in zip(list(episode)[20:], outcome.labels, strict=True) if n[6] != label
    ]
    assert set() < {file for file in finding.files if file.startswith("query")} <= set(wrong)
    assert f"{len(wrong)} of their 20 labelled queries" in finding.message
    assert "merge" not in finding.message


@pytest.mark.parametrize(("queries", "found"), [(10, False), (40, True)])
def test_queries_alone_show_confusion_only_if_they_are_very_many(small, queries, found):
    pairs = itertools.product("ab", range(queries + 1))
    episode = {
        f"{'query' if n else 'support'}/{way}/{n}": pattern(0, seed)
        for seed, (way, n) in enumerate(pairs)
    }
    assert bool(of_kind(small(episode), "confusable_classes")) == found


def test_measured_class_metrics_follow_from_the_predictions(small):
    episode = {n: c for n, c in HARD.items() if n not in files("query", "coat", HARD)[2:]}
    outcome, truth = small(episode), [n.split("/")[1] for n in episode if n.startswith("query")]
    hits = Counter(true for true, label in zip(truth, outcome.labels, strict=True) if true == label)
    assert outcome.by_class == {
        name: ClassMetrics(
            precision=hits[name] / outcome.labels.count(name),
            recall=hits[name] / count,
            queries=count,
            precision_interval=wilson_interval(hits[name], outcome.labels.count(name)),
            recall_interval=wilson_interval(hits[name], count),
        )
        for name, count in Counter(truth).items()
    }
    recalls = [each.recall for each in outcome.by_class.values()]
    assert outcome.measured.accuracy != outcome.balanced_accuracy == pytest.approx(np.mean(recalls))


def test_forecast_class_metrics_add_up_to_the_forecast(small):
    outcome = small(HARD, labelled=())
    for each in (outcome, small(support_of(HARD))):
        for figure in ("precision", "recall"):
            shares = [getattr(metrics, figure) for metrics in each.by_class.values()]
            assert min(shares) <= each.forecast.accuracy <= max(shares)
    assert min(outcome.by_class, key=lambda name: outcome.by_class[name].recall) == "shirt"


def test_a_class_of_few_images_gets_a_wide_interval(small):
    few = files("support", SECOND)[2:]
    outcome = small({n: c for n, c in support_of(CLEAN).items() if n not in few})
    widths = {name: np.ptp(each.recall_interval) for name, each in outcome.by_class.items()}
    assert max(widths, key=widths.get) == SECOND
    assert outcome.by_class[SECOND].recall_interval[0] < 0.75


ONE_SHIRT = {n: c for n, c in HARD.items() if n not in files("support", "shirt", HARD)[1:]}


def test_the_class_that_is_short_of_images_needs_more(solve):
    (finding,) = of_kind(solve(three_shots(ONE_SHIRT), labelled=()), "more_shots")
    assert (finding.classes, finding.fix) == (["shirt"], None)


def test_corrected_queries_should_move_to_the_support(solve):
    corrected = files("query", "shirt", HARD)[:2]
    (finding,) = of_kind(solve(ONE_SHIRT, labelled=corrected), "more_shots")
    assert sorted(finding.fix.move_to_support) == sorted(corrected)


def test_a_test_set_gives_up_queries_whether_or_not_they_were_mistakes(solve):
    outcome = solve(HARD)
    (finding,) = of_kind(outcome, "more_shots")
    swapped = {
        n.replace("support/coat", "support/x")
        .replace("support/shirt", "support/coat")
        .replace("support/x", "support/shirt"): c
        for n, c in HARD.items()
    }
    (other,) = of_kind(solve(swapped), "more_shots")
    assert sorted(file.split("/")[1] for file in finding.fix.move_to_support) == sorted(
        outcome.classes
    )
    assert set(other.fix.move_to_support) == set(finding.fix.move_to_support)


def test_images_unlike_any_benchmarks_are_said_to_be(solve):
    rng = np.random.default_rng(0)
    stripes = {
        f"support/{way}/{n}": encode(
            255 * rng.integers(2, size=(1, 32), dtype=np.uint8).repeat(32, 0)
        )
        for way in "abcde"
        for n in range(3)
    }
    assert solve(stripes).findings[-1].kind == "unlike_benchmark"


@pytest.mark.parametrize("learner", sorted(set(LEARNERS) - {MAML}))
def test_cross_validation_scores_each_image_by_a_head_fitted_without_it(learner):
    head, vectors = (
        build_head(learner, dimension=8).eval().double(),
        np.random.default_rng(0).normal(size=(7, 8)),
    )
    task = Task(Example("", Features(v), c) for v, c in zip(vectors, "aaabbbc", strict=True))
    embeddings = torch.tensor(np.array([each.features.vector for each in task.support])).double()
    tested = HeldOut(task, head, None, embeddings)
    assert [task.support[row].label for row in tested.rows].count("c") == 0
    for places in ([0, 3], [2, 5]):
        held = [tested.rows[at] for at in places]
        kept = [row for row in range(7) if row not in held]
        expected = head(embeddings[None, kept], task.labels[kept], embeddings[None, held])[0]
        torch.testing.assert_close(tested.logits[places], expected, rtol=0, atol=1e-3)


def test_names_read_as_a_sentence():
    assert [in_words("abcde"[:count]) for count in (1, 2, 3, 5)] == [
        "a", "a and b", "a, b and c", "a, b, c and 2 more",
    ]  # fmt: skip


def test_a_look_alike_that_counts_once_is_not_called_a_duplicate():
    rng = np.random.default_rng(0)
    fingerprints, vectors = (
        rng.integers(256, size=(20, 432), dtype=np.uint8),
        rng.normal(size=(20, 32)),
    )
    vectors[1], fingerprints[2] = vectors[0] + 0.01, fingerprints[0]
    images = [Features(*row) for row in zip(vectors, map(bytes, fingerprints), strict=True)]
    found = duplicates_among([each.signature for each in images], [0, 0, 0, 0, *range(4, 20)])
    assert np.flatnonzero(found[0]).tolist() == [0, 1, 2]


def test_faint_images_are_no_copies_for_being_faint():
    rng = np.random.default_rng(0)
    fingerprints = rng.integers(256, size=(20, 432), dtype=np.uint8)
    fingerprints[:3] = rng.integers(245, 256, (2, 432))[[0, 1, 1]]
    vectors = rng.normal(size=(20, 32))
    vectors[:3] /= 4
    rows = zip(vectors, map(bytes, fingerprints), strict=True)
    assert copy_groups([Example("", Features(*row)) for row in rows]) == [0, 1, 1, *range(3, 20)]
