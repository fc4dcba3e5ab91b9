import math
import random
import subprocess
import sys
import zlib

import numpy as np
import pytest
import torch

import hardshot_models
from benchmarks.from_banks import banks, examples, give_names
from hardshot_models import ModelsError, Predictor
from hardshot_models.analysis.findings.evidence import Evidence
from hardshot_models.analysis.hardness import reference
from hardshot_models.analysis.names import judge_names
from hardshot_models.data.episodes import Shape, sample_episodes
from hardshot_models.data.measures import measure
from hardshot_models.spec.card import (
    DEFAULT_MODEL,
    LIGHTER_MODEL,
    SHIPPED,
    read_card,
    read_file,
    shipped_models,
)
from hardshot_models.spec.comparison import full_report
from harness.images import encode, sample
from tests.models.banked import part

HEADS = ("metaoptnet", "protonet", "r2d2")
CONV4 = [f"conv4-{head}" for head in HEADS]
ADAPTIVE = [f"{family}-{head}" for family in ("dinov2-adaptive", "siglip2") for head in HEADS]
FUSION = [f"fusion-{head}" for head in HEADS]
GOOD_TILES = 4  # "Free" is the fifth class by name.
ALL = sorted(CONV4 + ADAPTIVE + FUSION)


def episode(kind, shots=5):
    support, query, truth = {}, [], []
    for name, content in sample(kind).items():
        role, label, _ = name.split("/")
        if role == "support":
            support[label] = [*support.get(label, []), content][:shots]
        else:
            query.append(content)
            truth.append(label)
    return support, query, truth


@pytest.fixture(scope="module", params=CONV4)
def predictor(request):
    return Predictor.load(request.param)


def uneven_episode():
    support, query, truth = episode("hard")
    return support | {"coat": support["coat"][:2]}, query, truth


def test_the_models_are_whole_and_leave_room_for_the_code_in_60_megabytes():
    assert list(shipped_models()) == ALL
    for folder in shipped_models().values():
        card = read_card(folder)
        files_a_bank = 4 if card.architecture.second else 1  # Each stage's, and the names.
        assert len(card.files) == 1 + len(card.architecture.trained_stages) + files_a_bank * len(
            card.banks
        )
        assert all(read_file(folder, file) for file in card.files)
    files = (path.read_bytes() for path in SHIPPED.rglob("*.*"))
    assert sum(len(zlib.compress(each, 1)) for each in files) <= 58e6  # As in the wheel.


def test_shipped_models_have_their_benchmarks():
    for name, folder in shipped_models().items():
        card = read_card(folder)
        expected = ["cifar-fs"] if name in CONV4 else ["mixed", "cifar-fs", "mini-imagenet"]
        expected, domains = (["field", *expected], 28) if name not in CONV4 else (expected, 9)
        assert (list(card.benchmarks), card.default_benchmark) == (expected, expected[0])
        assert len(card.benchmarks[card.default_benchmark]) == (1 if name in CONV4 else domains)
        assert len(card.assessor.domains) == domains
        assert [each.ways for each in full_report(card)["field"]] == [5, 5]


@pytest.mark.parametrize("name", ALL)
def test_a_shipped_model_credits_all_of_its_data(name):
    card = read_card(SHIPPED / name)
    assert {use.name for use in card.data} >= set(card.assessor.domains)
    assert all(use.credit and use.terms for use in card.data)


@torch.no_grad()
def one_shot_accuracy(name, domain):
    """Of the model's adapter and head, on the same episodes from its bank of test classes."""
    model, bank = hardshot_models.load_model(name), banks(name, [domain])
    episodes = sample_episodes(bank, Shape.even(5, 1, 15), 150, np.random.default_rng(0))
    return float(measure(model.head, model.adapt(bank.items), episodes, bank.names).accuracy.mean())


@pytest.mark.parametrize("name", ALL)
def test_a_shipped_model_is_as_accurate_as_its_card_says(name):
    (stated,) = (each for each in read_card(SHIPPED / name).report["cifar-fs"] if each.shots == 1)
    assert one_shot_accuracy(name, "cifar-fs") == pytest.approx(stated.accuracy, abs=0.025)


def test_no_head_of_its_family_clearly_beats_the_default_on_unseen_classes():
    scores = {
        name: np.mean([one_shot_accuracy(name, domain) for domain in ("birds", "characters")])
        for name in FUSION
    }
    assert max(scores.values()) < scores[DEFAULT_MODEL] + 0.005


@pytest.mark.parametrize("name", ADAPTIVE + FUSION)
def test_five_good_tiles_are_not_lost_among_25_defective_ones(name):
    model, bank = hardshot_models.load_model(name), banks(name, ["tile-defects"])
    good, rng = bank.domains["tile-defects"][GOOD_TILES], np.random.default_rng(0)
    defective = [row for row in range(len(bank.items)) if row not in good]
    rows = [[*rng.choice(good, 15, False), *rng.choice(defective, 35, False)] for _ in range(50)]
    few, fresh, many, more = model.adapt(bank.items)[torch.tensor(rows)].split([5, 10, 25, 10], 1)
    classify = model.head.fit(torch.cat([few, many], 1), Shape((5, 25), (0, 0)).support_labels())
    recalls = [
        (classify(q).argmax(dim=-1) == n).double().mean() for n, q in enumerate((fresh, more))
    ]
    assert min(recalls) > 0.6  # Guessing gives 0.5.


@pytest.mark.parametrize("name", ALL)
def test_a_shipped_encoder_keeps_the_digest_that_names_its_banks(name):
    assert (
        hardshot_models.load_model(name).encoder.digest()
        == read_card(SHIPPED / name).encoder_digest
    )


@pytest.mark.parametrize("head", HEADS)
def test_a_fusion_models_first_stage_is_the_adaptive_model(head):
    fused, plain = (read_card(SHIPPED / f"{each}-{head}") for each in ("fusion", "dinov2-adaptive"))
    assert (fused.assessor, fused.banks) == (plain.assessor, plain.banks)
    ours, theirs = (
        hardshot_models.load_model(f"{each}-{head}").branches[0]
        for each in ("fusion", "dinov2-adaptive")
    )
    for module in ("adapter", "head"):
        torch.testing.assert_close(
            *(getattr(each, module).state_dict() for each in (ours, theirs)), rtol=0, atol=0
        )


def named_episode(monkeypatch, names, order, shots=1):
    """An episode of five foods. Their names are embedded as the bank's own are, in this order."""
    bank, predictor = banks(DEFAULT_MODEL, ["food"]), Predictor.load(DEFAULT_MODEL, "cpu")
    classes = bank.domains["food"]
    meanings = dict(zip(names, bank.names[[classes[n].start for n in order]], strict=True))
    give_names(predictor, meanings)
    monkeypatch.setattr(reference, "REFERENCE_EPISODES", 2)
    by_class = [examples(bank, rows[:11], name) for name, rows in zip(names, classes, strict=False)]
    return predictor.solve(part(by_class, 0, shots), part(by_class, shots))


def test_apt_names_help_and_swapped_ones_are_not_believed(monkeypatch):
    apt, swapped, unrelated = (
        named_episode(monkeypatch, [f"dish {n}" for n in "abcde"], order)
        for order in (range(5), [1, 2, 3, 4, 0], range(10, 15))
    )
    assert (apt.names.verdict, unrelated.names.verdict) == ("helped", "no_effect")
    assert apt.measured.accuracy > unrelated.measured.accuracy + 0.1
    assert swapped.measured.accuracy > unrelated.measured.accuracy - 0.05


def test_a_few_examples_show_that_names_were_swapped(monkeypatch):
    outcome = named_episode(monkeypatch, list("abcde"), [1, 2, 3, 4, 0], shots=3)
    assert outcome.names.verdict == "contradicted"


def test_two_swapped_names_are_noticed_among_apt_ones(monkeypatch):
    outcome = named_episode(monkeypatch, list("abcde"), [2, 1, 0, 3, 4], shots=5)
    assert outcome.names.verdict == "contradicted"


def test_unrelated_names_are_seldom_called_swapped_or_helpful():
    bank = banks(DEFAULT_MODEL, ["food", "plankton", "seedlings"])
    network, labels = (
        hardshot_models.load_model(DEFAULT_MODEL),
        Shape.even(4, 15, 0).support_labels(),
    )
    fusion, draw, verdicts = network.head.fusion, random.Random(0), []
    for domain in ["plankton", "seedlings"] * 20:
        rows = [row for each in draw.sample(bank.domains[domain], 4) for row in each[:15]]
        dishes = bank.names[[each.start for each in draw.sample(bank.domains["food"], 4)]]
        with torch.no_grad():
            fitted = fusion.fit(network.adapt(bank.items[rows])[None], labels, dishes[None])
            logits = fusion.by_names(fitted.state, fitted.support)
        verdicts.append(judge_names(logits, labels.float()))
    assert verdicts.count("no_effect") >= 0.85 * len(verdicts)


@pytest.mark.parametrize(
    ("names", "advised"),
    [
        (["class 1", "Class_2", "NG", "OK", "7"], ["7", "Class_2", "NG", "OK", "class 1"]),
        (["rolled-in_scale", "Äpfel", "苹果", "NG", "cat"], None),
    ],
)
def test_words_are_advised_only_for_names_that_are_codes(monkeypatch, names, advised):
    monkeypatch.setattr(Evidence, "hard", True)
    findings = named_episode(monkeypatch, names, range(10, 15)).findings
    assert next((f.classes for f in findings if f.kind == "descriptive_names"), None) == advised


def test_the_hard_sample_ranks_above_the_easy_one(predictor):
    easy, hard = (predictor.predict(*episode(kind)) for kind in ("easy", "hard"))
    assert easy.measured.accuracy >= 0.85 > hard.measured.accuracy
    assert hard.hardness.percentile > easy.hardness.percentile + 30
    assert hard.forecast.accuracy_interval[1] < easy.forecast.accuracy


def test_a_result_ignores_other_queries(predictor):
    support, query, truth = uneven_episode()
    whole = predictor.predict(support, query, truth)
    alone = predictor.predict(support, query[7:8])
    np.testing.assert_allclose(alone.probabilities[0], whole.probabilities[7], rtol=1e-10)
    assert (alone.label_sets[0], alone.unknown[0]) == (whole.label_sets[7], whole.unknown[7])


def test_a_result_ignores_order_and_class_names(predictor):
    support, query, truth = uneven_episode()
    whole, rng = predictor.predict(support, query, truth), random.Random(0)
    renamed = {label[::-1]: rng.sample(files, len(files)) for label, files in support.items()}
    other = predictor.predict(renamed, query[::-1], [label[::-1] for label in truth[::-1]])
    np.testing.assert_allclose(other.probabilities[::-1], whole.probabilities, rtol=1e-12)
    assert other.hardness.percentile == whole.hardness.percentile
    assert other.forecast == whole.forecast


@pytest.mark.parametrize("name", [*CONV4, pytest.param(LIGHTER_MODEL, marks=pytest.mark.slow)])
def test_all_black_support_gives_even_odds(name, request):
    if name not in CONV4:
        request.getfixturevalue("dinov2")
    black = encode(np.zeros((8, 8), np.uint8))
    query = episode("easy")[1][0]
    outcome = Predictor.load(name).predict({"a": [black] * 2, "b": [black] * 2}, [query], ["a"])
    np.testing.assert_allclose(outcome.probabilities, 0.5, atol=1e-4)
    assert outcome.measured.loss == pytest.approx(math.log(2), abs=1e-3)
    assert 50 < outcome.hardness.percentile <= 100


def test_hardness_is_measured_only_when_half_of_the_queries_have_labels():
    predictor = Predictor.load("conv4-r2d2")
    support, query, truth = episode("hard")
    half, fewer, none = (
        predictor.predict(support, query, truth[:count] + [None] * (20 - count))
        for count in (10, 9, 0)
    )
    assert half.hardness.reference.queries == [0, 0, 5, 5]
    assert half.hardness.reference.episodes == 1000
    assert (half.hardness.source, fewer.hardness.source) == ("measured", "forecast")
    assert (fewer.measured.queries, none.measured) == (9, None)
    assert half.forecast == fewer.forecast == none.forecast
    assert (none.hardness, none.hardness.loss) == (fewer.hardness, none.forecast.loss)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"true_labels": ["hat"] * 20}, "no support images: hat"),
        ({"true_labels": ["coat"]}, "20 queries but 1 true labels"),
        ({"benchmark": "mixed"}, "Choose from: cifar-fs"),
        ({"support": {"coat": [], "hat": []}}, "no support images: coat, hat"),
        ({"query": [b"words"]}, "is not a JPEG"),
        ({"support": {"one": [encode(np.zeros((8, 8), np.uint8))]}}, "two or more classes"),
    ],
)
def test_a_bad_episode_names_the_cause(changes, reason):
    support, query, _ = episode("hard", shots=1)
    with pytest.raises(ModelsError, match=reason):
        Predictor.load("conv4-r2d2").predict(**{"support": support, "query": query} | changes)


def test_every_public_name_resolves():
    assert {"Predictor", "evaluate", "train"} <= set(dir(hardshot_models))
    assert all(callable(getattr(hardshot_models, name)) for name in dir(hardshot_models))


@pytest.mark.slow
def test_nothing_loads_torch_before_it_is_used():
    code = (
        "import sys, hardshot_models, hardshot.cli, hardshot.app; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
