"""A GPU gives what the CPU gives. Skipped without one, in CI too."""

import pytest
import torch

from hardshot_models import Predictor, evaluate, load_model
from hardshot_models.spec.card import shipped_models
from tests.models.test_shipped import episode
from tests.models.test_training import brief, epochs, train

GPU = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


@pytest.mark.parametrize("name", shipped_models())
def test_predictions_and_percentiles_agree(name):
    cpu, gpu = (Predictor.load(name, device).predict(*episode("hard")) for device in ("cpu", GPU))
    # Loosely, since cuDNN's convolutions keep only ten bits of each input by default.
    assert gpu.probabilities == pytest.approx(cpu.probabilities, abs=0.01)
    assert gpu.hardness.percentile == pytest.approx(cpu.hardness.percentile, abs=1)


@pytest.mark.parametrize(
    ("backbone", "learner", "strategy"),
    [
        ("resnet12", "metaoptnet", "at"),
        ("conv4-wide", "r2d2", "resplit"),
        ("conv4", "feat", "uniform"),
        ("conv4", "maml", "baseline"),
    ],
)
def test_a_model_trains_on_the_gpu_and_scores_the_same_on_the_cpu(
    patterns, tmp_path, backbone, learner, strategy
):
    recipe = brief("inner-loop", strategy=strategy, shots=[1])
    model = {"backbone": backbone, "learner": learner, "image_size": 16}
    assert train([patterns], tmp_path, recipe, device=GPU, **model).training[-1].device == GPU
    assert len({epoch["validation_loss"] for epoch in epochs(tmp_path)}) == 3
    (cpu,), (gpu,) = (
        evaluate(load_model(tmp_path).to(device), [patterns], shots=[1], episodes=20)
        for device in ("cpu", GPU)
    )
    assert gpu.loss == pytest.approx(cpu.loss, rel=0.02, abs=1e-3)
