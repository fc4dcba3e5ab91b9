"""The commands that work on folders: `train`, `evaluate` and `study`."""

import json
import re

import pytest

from harness.images import write_classes
from harness.processes import MODEL
from tests.service.in_process import cli

SHORT = ("--epochs", 1, "--steps-per-epoch", 2, "--validation-episodes", 10, "--image-size", 16)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data") / "parts", 8, 8)


def test_evaluate_repeats_the_metrics_that_train_printed_and_stored(data, tmp_path):
    options = ("--learner", "metaoptnet", "--simulated-episodes", 50, "--seed", 3)
    trained = cli("train", data, "--out", tmp_path, *SHORT, *options)
    stored = json.loads((tmp_path / "card.json").read_text())["report"]["parts"]
    evaluated = cli("evaluate", tmp_path, data, "--episodes", stored[0]["episodes"], "--json")
    assert json.loads(evaluated.stdout) == stored
    assert f"{100 * stored[0]['accuracy']:.2f} ± " in trained.stdout


def test_evaluate_refuses_more_ways_than_the_data_has(data):
    assert "cannot supply" in cli("evaluate", MODEL, data, "--ways", 5, status=1).stderr


def test_a_study_of_models_prints_a_table_and_writes_a_report(data, tmp_path):
    short = ("--episodes", 20, "--shots", 1, "--no-corrupt")
    shown = cli("study", "models", data, "--model", MODEL, *short, "--out", tmp_path).stdout
    assert (MODEL in shown, "Easiest" in shown) == (True, True)
    assert "Hard episodes of parts" in (tmp_path / "report.html").read_text()


def test_a_study_of_training_compares_a_strategy_with_the_baseline(data, tmp_path):
    short = (*SHORT, "--seeds", 2, "--episodes", 20, "--shots", 1)
    shown = cli("study", "training", data, "--strategy", "act", *short, "--out", tmp_path).stdout
    assert re.search(r"\bact\b", shown)
    assert "baseline" in (tmp_path / "report.html").read_text()


def test_evaluate_says_which_classes_it_scores_and_can_score_all(data):
    some = cli("evaluate", MODEL, data, "--episodes", 5)
    assert re.search(r"scoring 2 of its 8 classes.*: class\d\d, class\d\d", some.stderr)
    assert "5-way" in cli("evaluate", MODEL, data, "--episodes", 5, "--split", "all").stdout


def test_two_classes_are_trained_and_evaluated_by_images(tmp_path):
    pair, out = write_classes(tmp_path / "pair", 2, 8), tmp_path / "model"
    assert (
        "split by images"
        in cli("train", pair, "--out", out, *SHORT, "--simulated-episodes", 20).stderr
    )
    assert "its 4 test images" in cli("evaluate", out, pair, "--episodes", 5).stderr
