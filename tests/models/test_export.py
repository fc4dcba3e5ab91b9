"""The exported zip, run where neither torch nor Hardshot can be imported."""

import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

import hardshot_models
from hardshot_models import Predictor, open_dataset, split_by_images
from hardshot_models.export import export_zip
from hardshot_models.images import range_mark
from hardshot_models.spec.acceptance import Acceptance
from hardshot_models.spec.errors import ModelsError
from harness.images import encode, part, pattern, write_classes, write_files
from tests.models.test_adaptive import NAMES
from tests.models.test_training import brief, train_quickly

pytestmark = pytest.mark.slow

WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "hardshot", "hardshot_models", "onnx", "scipy"]))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def photos():
    """Of the known classes, of none, turned by its EXIF tag, long, deep, and partly transparent."""
    first = Image.open(io.BytesIO(pattern(0, 999)))
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    (clear := first.copy()).putalpha(100)
    return {f"{n}.png": pattern(n % 3, 1000 + n) for n in range(9)} | {
        "stripes.png": encode(np.tile(np.uint8([0, 0, 255, 255]), (32, 8))),
        "turned.jpg": encode(first.resize((1400, 1000)), "JPEG", exif=exif),
        "long.png": encode(first.resize((400, 40))),
        "dim.png": encode(np.asarray(first)[..., 0].astype(np.uint16) * 4),
        "clear.png": encode(clear),
        "blank.png": encode(Image.new("RGB", (64, 48), (128, 128, 128))),
    }


@pytest.fixture(params=["conv4", "adaptive", "site map"])
def classifier(request, patterns, tiny_encoder, tmp_path):
    """The first has more images than dimensions, which takes another path through the code."""
    model, shots = tmp_path / "model", (1, 3, 5)
    options = {"encoder": str(tiny_encoder), "images_per_class": 12}
    if request.param == "conv4":
        model, shots = "conv4-metaoptnet", (100, 90, 80)
    elif request.param == "adaptive":
        train_quickly([patterns], model, brief("adaptive"), outputs=NAMES, **options)
    else:
        base, site = tmp_path / "base", open_dataset(write_classes(tmp_path / "site", 3, 24))
        train_quickly([patterns], base, brief("adaptive"), learner="protonet-cosine", **options)
        card = train_quickly([split_by_images(site)], model, brief("adaptive"), base=base)
        assert card.architecture.site_maps
    names = ("zèbre", 'a "cat"', "dog")
    support = {name: [pattern(c, n) for n in range(shots[c])] for c, name in enumerate(names)}
    return Predictor.load(model, "cpu", "torch-float32").fit(support)


def test_the_example_answers_as_the_classifier_does(classifier, tmp_path):
    files = photos()
    on_scale = files | {"dim.png": files["dim.png"] + range_mark((0, 4095))}
    expected = classifier.predict(list(on_scale.values()))
    known = sorted({0, 0.01, *(each.acceptance_score for each in expected)})
    threshold = float(np.mean(known[len(known) // 2 - 1 :][:2]))
    excepted = max(expected, key=lambda each: each.acceptance_score).label
    stricter = {excepted: None}
    acceptance = Acceptance(
        threshold=threshold, share=0.5, source="forecast", class_thresholds=stricter
    )
    content = export_zip(classifier, acceptance, (0, 4095))
    assert hardshot_models.__path__[0].encode() not in content
    zipfile.ZipFile(io.BytesIO(content)).extractall(write_files(tmp_path, files))
    command = [sys.executable, "-c", WITHOUT_TORCH, "example.py", *files]
    printed = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT).splitlines()
    for found, own in zip(map(json.loads, printed), expected, strict=True):
        assert found["probabilities"] == pytest.approx(own.probabilities, abs=1e-3)
        assert found["novelty"] == pytest.approx(own.novelty, abs=1e-3)
        assert (found["label"], found["unknown"]) == (own.label, own.unknown)
        assert found["accepted"] == (own.acceptance_score >= threshold and own.label != excepted)


def test_an_inspector_of_another_precision_is_not_exported(monkeypatch):
    good = {"good": [part(n) for n in range(4)]}
    inspector = Predictor.load("conv4-r2d2", "cpu").inspect(good, "good")
    monkeypatch.setattr(type(inspector.encoder), "precision", "int8")
    with pytest.raises(ModelsError, match="holds only in int8"):
        export_zip(inspector)


@pytest.mark.parametrize("stains", [0, 2])
def test_the_example_inspects_as_the_inspector_does(stains, tmp_path):
    support = {"good": [part(n) for n in range(8)]}
    support |= {"stain": [part(n, "stain") for n in range(stains)]} if stains else {}
    predictor = Predictor.load("conv4-r2d2", "cpu").within((0.1, 0, 1, 1))
    inspector = predictor.inspect(support, "good")
    files = {f"{kind}.png": part(50, kind) for kind in (None, "stain", "hole")}
    files["blank.png"] = photos()["blank.png"]
    content = export_zip(inspector, Acceptance(threshold=0.9, share=0.5, source="forecast"))
    zipfile.ZipFile(io.BytesIO(content)).extractall(write_files(tmp_path, files))
    command = [sys.executable, "-c", WITHOUT_TORCH, "example.py", *files]
    printed = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT).splitlines()
    expected = inspector.predict(list(files.values()))
    for found, own in zip(map(json.loads, printed), expected, strict=True):
        assert (found["label"], found["unknown"]) == (own.label, own.unknown)
        assert found["anomaly_score"] == pytest.approx(own.anomaly_score, rel=1e-3)
        assert found["accepted"] == (own.acceptance_score >= 0.9)
        assert np.allclose(found["anomaly_map"], own.anomaly_map or found["anomaly_map"], atol=0.01)
