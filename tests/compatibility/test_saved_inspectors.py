"""Inspectors that releases have saved keep opening, and read images as they did.

To add one that the installed release writes:

    python -m tests.compatibility.test_saved_inspectors NAME
"""

import json
import sys
from pathlib import Path
from unittest import mock

import pytest

from hardshot_models import Inspector, Predictor
from hardshot_models.inspection import learning
from hardshot_models.inspection.reader import PatchEncoder
from harness.images import part

FOLDER = Path(__file__).parent / "saved_inspectors"
SMALL_GRID = (8, 12)
READINGS = ("peaks", "means", "whole", "hottest")
FIRST_CHANNELS = [-0.161, 7.262, -1.795, -0.521, 8.641, 0.108, -0.52, 5.119, -0.439]


def answers(inspector):
    queries = [part(100), part(101, "stain"), part(102, "hole")]
    examples = inspector.model.examples([(q, "", None) for q in queries], None, inspector.encoder)
    found = inspector.readings(learning.read(inspector.encoder, examples))
    saved = inspector.judge.known.defects
    return {
        "labels": [each.label for each in inspector.predict(queries)],
        "peaks": found.distances.amax(dim=1).tolist(),
        "means": found.distances.mean(dim=1).tolist(),
        "whole": (found.whole - saved.whole).norm(dim=1).tolist(),
        "hottest": (found.hottest - saved.hottest).norm(dim=1).tolist(),
        "good_images": inspector.assess().inspection.good_images,
    }


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.safetensors")), ids=lambda path: path.stem)
def test_a_saved_inspector_answers_as_it_did(path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    expected = recorded | {name: pytest.approx(recorded[name], rel=0.02) for name in READINGS}
    assert answers(Inspector.load(path, device="cpu")) == expected


def first_channels(predictor):
    """Of each block, in the last patch of a small grid."""
    encoder = PatchEncoder(predictor.encoder, (2, 3))
    (example,) = predictor.examples([(part(100, "stain"), "", None)], None, encoder)
    return encoder.patches(example.features)[:, -1, :3].flatten().tolist()


def test_the_default_model_gives_the_patches_that_saved_inspectors_were_fitted_to(dinov2):
    """A file does not say which blocks those came from, or how they were normalised."""
    found = first_channels(Predictor.load("fusion-r2d2", "cpu", "torch-float32"))
    assert found == pytest.approx(FIRST_CHANNELS, abs=0.01)


def record(name):
    predictor = Predictor.load("conv4-r2d2", "cpu", "torch-float32").within((0, 0, 0.9, 1))
    support = {"good": [part(n) for n in range(5)], "stain": [part(30, "stain")]}
    with mock.patch.object(learning, "choose_grid", return_value=SMALL_GRID):
        inspector = predictor.inspect(support, "good")
    inspector.save(FOLDER / f"{name}.safetensors")
    (FOLDER / f"{name}.json").write_text(json.dumps(answers(inspector)) + "\n")


if __name__ == "__main__":
    record(sys.argv[1])
