"""A GPU gives what the CPU gives: a pretend one always, and CUDA where there is one."""

import contextlib
import os
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks.gpu import paper
from benchmarks.gpu.parts import Setup
from hardshot_models import ModelsError, Predictor, evaluate, load_model
from hardshot_models.analysis.hardness import reference
from hardshot_models.calibration.assessor import Assessor
from hardshot_models.calibration.storage import read_assessor
from hardshot_models.encoders.backbones import conv4
from hardshot_models.encoders.runtimes import eager
from hardshot_models.spec.card import read_card, read_file, shipped_models
from hardshot_models.training import packaging, trainer
from harness.images import part, write_classes
from tests.models.encoders import encoder_of, model_on, random_pixels
from tests.models.pretend_device import PRETEND, pretend_process
from tests.models.test_shipped import episode
from tests.models.test_training import brief, epochs, train

pytestmark = pytest.mark.slow  # The pretend device lives in a process of its own.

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
    # A CPU would use int8 for an adaptive model, and a GPU half precision.
    runtime = {"HARDSHOT_RUNTIME": "torch-float32"} if "adaptive" in name else {}
    with (
        mock.patch.object(reference, "REFERENCE_EPISODES", 100),
        mock.patch.dict(os.environ, runtime),
    ):
        predictor = Predictor.load(name, device)
        return predictor.predict(support, [query[0], query[-1]], [truth[0], truth[-1]])


SHORT = {"ways": 3, "queries": 2, "steps_per_epoch": 1, "validation_episodes": 2}
BUDGET = {"image_size": 16, "images_per_class": 4, "simulated_episodes": 1}


@contextlib.contextmanager
def least_packaging():
    # Fitting an assessor takes thousands of steps, all on the CPU, so a shipped one stands in.
    shipped = shipped_models()["conv4-r2d2"]
    assessor = read_assessor(read_file(shipped, read_card(shipped).assessor.file))
    with (
        mock.patch.object(Assessor, "fit", return_value=assessor),
        mock.patch.object(packaging, "EPISODES", 2),
        mock.patch.object(trainer, "TRACKED_EPISODES", 2),
    ):
        yield


def train_briefly(device, dataset, folder, strategy, model):
    recipe = brief("inner-loop", strategy=strategy, shots=[1], **SHORT)
    with least_packaging():
        return train([dataset], folder, recipe, device=device, **BUDGET, **model)


def evaluation_loss(device, dataset, folder):
    model = load_model(folder).to(device)
    (metrics,) = evaluate(model, [dataset], shots=[1], episodes=2, images_per_class=4)
    return metrics.loss


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in shipped_models()
        if not name.startswith(("siglip2", "fusion"))  # Their encoder is too large a download.
    ],
)
def test_predictions_and_percentiles_agree(gpu, name, request):
    if name.startswith("dinov2"):
        request.getfixturevalue("dinov2")
    on_cpu, on_gpu = predict("cpu", name), gpu.run(predict, name)
    # Loosely, since cuDNN's convolutions keep only ten bits of each input by default.
    assert on_gpu.probabilities == pytest.approx(on_cpu.probabilities, abs=0.01)
    assert on_gpu.hardness.percentile == pytest.approx(on_cpu.hardness.percentile, abs=1)


def take_a_second_look(device, folder):
    support, query, truth = episode("hard", shots=2)
    with mock.patch.object(reference, "REFERENCE_EPISODES", 100):
        return Predictor.load(folder, device).predict(support, query, truth, effort="thorough")


def anomaly_scores(device):
    inspector = Predictor.load("conv4-r2d2", device).inspect({"good": [part(n) for n in range(20)]})
    answers = inspector.predict([part(100), part(101, "stain", (64, 16))])
    return [each.anomaly_score for each in answers]


def test_an_inspection_agrees(gpu):
    assert gpu.run(anomaly_scores) == pytest.approx(anomaly_scores("cpu"), rel=0.05)


def batch_sizes(device):
    with mock.patch.object(eager, "images_a_batch", return_value=1):
        runtime = Predictor.load("conv4-r2d2", device).encoder.runtime
    crowded = runtime.batch_size
    runtime.embed(np.zeros((1, 32, 32, 3), np.uint8))
    return crowded, runtime.batch_size


def test_batches_grow_once_the_gpu_has_room(gpu):
    assert gpu.run(batch_sizes) == (1, 256)


def test_a_cascade_agrees(gpu, tiny_fusion):
    on_cpu = take_a_second_look("cpu", tiny_fusion)
    on_gpu = gpu.run(take_a_second_look, tiny_fusion)
    assert on_gpu.probabilities == pytest.approx(on_cpu.probabilities, abs=0.01)
    assert on_gpu.hardness.reference.episodes == 100
    assert on_gpu.hardness.percentile == pytest.approx(on_cpu.hardness.percentile, abs=2)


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


def embed(device, folder):
    encoder = encoder_of(model_on(folder).to(device))
    vectors = [each.vector for each in encoder(list(random_pixels(50).numpy()))]
    return encoder.runtime.name, encoder.runtime.batch_size, np.stack(vectors)


def test_a_gpu_embeds_large_batches_in_half_precision(gpu, tiny_encoder):
    name, batch_size, vectors = gpu.run(embed, tiny_encoder)
    assert (name, batch_size >= 32) == ("torch-float16", True)
    np.testing.assert_allclose(vectors, model_on(tiny_encoder).embed(random_pixels(50)), atol=0.02)


def run_the_papers_recipe(device, folder):
    """What it says after each call, of which only the second has time to train."""
    with least_packaging(), mock.patch.object(paper, "SHOTS", [1]):
        setups = (Setup(device, True, folder, folder / "runs", seconds) for seconds in (0, 600, 0))
        return [list(paper.run(setup)) for setup in setups]


def test_the_papers_recipe_stops_in_time_and_resumes(gpu, tmp_path):
    write_classes(tmp_path / "cifar-100", 20, 4)
    stopped, finished, again = gpu.run(run_the_papers_recipe, tmp_path)
    assert stopped == ["resnet12-1-shot: stopped at step 0 of 2. Run it again."]
    assert finished[0].endswith(f"after 18 images on {gpu.name}")
    assert again == finished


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
    with pytest.raises((RuntimeError, TypeError, ModelsError), match=message):
        gpu.run(mistake)


def device_type(device):
    return torch.device(device).type


def test_the_pretend_device_is_unknown_to_the_process_of_the_other_tests(gpu):
    assert gpu.run(device_type) == gpu.name
    with pytest.raises(RuntimeError, match="device type"):
        torch.device(PRETEND)
