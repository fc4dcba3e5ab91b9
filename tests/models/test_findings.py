"""Findings on the Fashion-MNIST samples, each with a fault put in."""

import functools
import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from hardshot_models import Predictor, load_image
from hardshot_models.findings.evidence import find_copies
from hardshot_models.findings.finding import Fix, in_words
from hardshot_models.inference.examples import Example
from harness.images import encode, sample

EASY, HARD = sample("easy"), sample("hard")
FIRST, SECOND = "sneaker", "pullover"


def files(role, label, episode=EASY):
    return [name for name in episode if name.startswith(f"{role}/{label}/")]


@pytest.fixture(
    scope="module", params=["conv4-r2d2", pytest.param("dinov2-r2d2", marks=pytest.mark.slow)]
)
def solve(request):
    if request.param.startswith("dinov2"):
        request.getfixturevalue("dinov2")
    predictor = Predictor.load(request.param)

    @functools.cache
    def embed(content):
        return predictor.embed([load_image(content, predictor.card.architecture.image_size)])[0]

    def solve(episode, labelled=None):
        support, queries = [], []
        for name, content in episode.items():
            role, label, _ = name.split("/")
            known = role == "support" or labelled is None or name in labelled
            (support if role == "support" else queries).append(
                Example(name, embed(content), label if known else None)
            )
        return predictor.solve(support, queries)

    return solve


def of_kind(outcome, kind):
    return [finding for finding in outcome.findings if finding.kind == kind]


def test_a_clean_easy_episode_has_no_faults(solve):
    # The sample's bags do have faults: the support has handles, and the queries have none.
    kinds = {f.kind for f in solve({n: c for n, c in EASY.items() if "bag" not in n}).findings}
    assert not kinds & {"mislabelled_support", "duplicate", "support_query_mismatch"}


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
    corrupted = {
        name: encode(ImageOps.invert(Image.open(io.BytesIO(EASY[name])).convert("L")))
        for name in files("support", FIRST)
    }
    finding = of_kind(solve(EASY | corrupted), "support_query_mismatch")[0]
    assert (finding.classes[0], set(finding.files[:5])) == (FIRST, set(corrupted))
    assert set() < set(finding.fix.move_to_support[:3]) < set(files("query", FIRST))


def test_queries_of_a_missing_class_are_unknown_and_pointed_out(solve):
    rng = np.random.default_rng(0)
    noise = {
        f"query/none/{n}": encode(rng.integers(256, size=(28, 28, 3), dtype=np.uint8))
        for n in range(8)
    }
    outcome = solve(EASY | noise, labelled=())
    assert sum(outcome.unknown[:-8]) <= 3 < 6 <= sum(outcome.unknown[-8:])
    assert len(set(noise) & set(of_kind(outcome, "support_query_mismatch")[-1].files)) >= 6


@pytest.mark.parametrize("labelled", [None, ()])
def test_two_names_for_one_kind_of_image_are_confusable(solve, labelled):
    halved = [*files("support", FIRST)[::2], *files("query", FIRST)[::2]]
    episode = {n.replace(FIRST, "twin") if n in halved else n: c for n, c in EASY.items()}
    assert of_kind(solve(episode, labelled), "confusable_classes")[0].classes == [FIRST, "twin"]


ONE_SHIRT = {n: c for n, c in HARD.items() if n not in files("support", "shirt", HARD)[1:]}


def test_the_class_that_is_short_of_images_needs_more(solve):
    (finding,) = of_kind(solve(ONE_SHIRT, labelled=()), "more_shots")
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


def test_names_read_as_a_sentence():
    assert [in_words("abcde"[:count]) for count in (1, 2, 3, 5)] == [
        "a", "a and b", "a, b and c", "a, b, c and 2 more",
    ]  # fmt: skip


def test_copies_are_found_among_more_images_than_are_compared_at_once():
    embeddings = torch.randn(1100, 32, generator=torch.Generator().manual_seed(0)).double()
    embeddings[[600, 1099]] = embeddings[[3, 700]]
    pairs = find_copies(embeddings, torch.empty(1100, 0)).triu(1).nonzero().tolist()
    assert pairs == [[3, 600], [700, 1099]]
