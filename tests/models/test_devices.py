"""A GPU gives what the CPU gives: a pretend one always, and CUDA where there is one."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from hardshot_models import Predictor, evaluate, load_model
from hardshot_models.assessment.assessor import Assessor
from hardshot_models.assessment.storage import read_assessor
from hardshot_models.backbones import conv4
from hardshot_models.hardness import reference
from hardshot_models.spec.card import read_card, read_file, shipped_models
from hardshot_models.training import packaging, trainer
from tests.models.pretend_device import PRETEND, pretend_process
from tests.models.test_shipped import episode
from tests.models.test_training import brief, epochs, train

NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


@pytest.fixture(scope="module", params=[PRETEND, pytest.param("cuda", marks=NO_CUDA)])
def gpu(request):
    """`gpu.run(function, *arguments)` calls `function(device, *arguments)`."""
    name = request.param
    if name == PRETEND:
        with pretend_process() as run:
            yield SimpleNamespace(name=name, run=lambda function, *rest: run(function, name, *rest))
    else:
        yield SimpleNamespace(name=name, run=lambda function, *rest: function(name, *rest))


def predict(device, name):
    support, query, truth = episode("hard", shots=1)
    support = {label: support[label] for label in (truth[0], truth[-1])}
    with mock.patch.object(reference, "REFERENCE_EPISODES", 100):
        predictor = Predictor.load(name, device)
        return predictor.predict(support, [query[0], query[-1]], [truth[0], truth[-1]])


def train_briefly(device, dataset, folder, strategy, model):
    short = {"shots": [1], "queries": 2, "steps_per_epoch": 1, "validation_episodes": 2}
    recipe = brief("inner-loop", strategy=strategy, ways=3, **short)
    # Fitting an assessor takes thousands of steps, all on the CPU, so a shipped one stands in.
    shipped = shipped_models()["conv4-r2d2"]
    assessor = read_assessor(read_file(shipped, read_card(shipped).assessor.file))
    with (
        mock.patch.object(Assessor, "fit", return_value=assessor),
        mock.patch.object(packaging, "EPISODES", 2),
        mock.patch.object(trainer, "TRACKED_EPISODES", 2),
    ):
        budget = {"image_size": 16, "images_per_class": 4, "simulated_episodes": 1}
        return train([dataset], folder, recipe, device=device, **budget, **model)


def evaluation_loss(device, dataset, folder):
    model = load_model(folder).to(device)
    (metrics,) = evaluate(model, [dataset], shots=[1], episodes=2, images_per_class=4)
    return metrics.loss


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name.startswith("dinov2") else ())
        for name in shipped_models()
    ],
)
def test_predictions_and_percentiles_agree(gpu, name, request):
    if name.startswith("dinov2"):
        request.getfixturevalue("dinov2")
    on_cpu, on_gpu = predict("cpu", name), gpu.run(predict, name)
    # Loosely, since cuDNN's convolutions keep only ten bits of each input by default.
    assert on_gpu.probabilities == pytest.approx(on_cpu.probabilities, abs=0.01)
    assert on_gpu.hardness.percentile == pytest.approx(on_cpu.hardness.percentile, abs=1)


@pytest.mark.parametrize(
    ("backbone", "learner", "strategy"),
    [
        ("resnet12", "metaoptnet", "at"),
        ("conv4-wide", "r2d2", "resplit"),
        ("conv4", "feat", "uniform"),
        ("conv4", "maml", "baseline"),
        ("pretrained", "anil", "act"),
    ],
)
def test_a_model_trains_on_the_gpu_and_scores_the_same_on_the_cpu(
    gpu, patterns, tmp_path, request, backbone, learner, strategy
):
    model, folder = {"backbone": backbone, "learner": learner}, tmp_path / "model"
    if backbone == "pretrained":
        model["encoder"] = str(request.getfixturevalue("tiny_encoder"))
    card = gpu.run(train_briefly, patterns, folder, strategy, model)
    assert card.training[-1].device == gpu.name
    assert len({epoch["validation_loss"] for epoch in epochs(folder)}) == 3
    on_cpu = pytest.approx(evaluation_loss("cpu", patterns, folder), rel=0.02, abs=1e-3)
    assert gpu.run(evaluation_loss, patterns, folder) == on_cpu


def add_a_cpu_tensor(device):
    torch.ones(2, device=device) + torch.ones(2)


def index_a_cpu_tensor(device):
    torch.ones(2)[torch.tensor([0, 1], device=device)]


def draw_with_a_cpu_generator(device):
    torch.rand(2, device=device, generator=torch.Generator())


def convert_to_numpy(device):
    torch.ones(2, device=device).numpy()


def predict_with_the_mean_left_on_the_cpu(device):
    with mock.patch.object(conv4, "standardise", lambda images: images - torch.ones(3, 1, 1)):
        predict(device, "conv4-protonet")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (add_a_cpu_tensor, "same device"),
        (index_a_cpu_tensor, "same device"),
        (draw_with_a_cpu_generator, "generator"),
        (convert_to_numpy, "to numpy"),
        (predict_with_the_mean_left_on_the_cpu, "same device"),
    ],
)
def test_a_mistake_that_the_cpu_allows_fails_on_the_gpu(gpu, mistake, message):
    mistake("cpu")
    with pytest.raises((RuntimeError, TypeError), match=message):
        gpu.run(mistake)


def device_type(device):
    return torch.device(device).type


def test_the_pretend_device_is_unknown_to_the_process_of_the_other_tests(gpu):
    assert gpu.run(device_type) == gpu.name
    with pytest.raises(RuntimeError, match="device type"):
        torch.device(PRETEND)
