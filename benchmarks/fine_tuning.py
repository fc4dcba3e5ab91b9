"""The default model against a fine-tuned ResNet-18, on a 20-shot episode in each domain of a fold.

    python -m benchmarks.fine_tuning DATA RUNS [--fold N]

The ResNet starts from ImageNet's weights, and all of it is trained for 70 steps at 128 pixels. Its
settings are common ones, and were not tuned. The default model was trained without the fold.
"""

import argparse
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torchvision
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from benchmarks.domains import FOLDS, open_field_domain
from benchmarks.from_banks import banks, fold_folder, served_bank
from hardshot_models import Predictor, load_image
from hardshot_models.calibration.serving import as_served
from hardshot_models.data.augment import augment
from hardshot_models.data.episodes import sample_episodes
from hardshot_models.data.measures import measure
from hardshot_models.devices import keep_freed_memory
from hardshot_models.encoders.backbones.base import standardise, to_images
from hardshot_models.evaluation.accuracy import QUERIES, WAYS
from hardshot_models.network import load_model
from hardshot_models.spec.card import DEFAULT_MODEL

SHOTS = 20
SIZE = 128
STEPS = 70
BATCH = 25
LEARNING_RATE = 1e-3


def fine_tuned(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    """The queries' predicted classes, from pixels."""
    torch.manual_seed(0)
    network = torchvision.models.resnet18()
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    network.load_state_dict(safetensors.torch.load_file(weights))
    network.fc = nn.Linear(network.fc.in_features, int(labels.max()) + 1)
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.randperm(len(support))[:BATCH]
        optimizer.zero_grad()
        logits = network(standardise(augment(support[rows])))
        nn.functional.cross_entropy(logits, labels[rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        predicted: Tensor = network.eval()(standardise(to_images(query))).argmax(dim=1)
    return predicted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--fold", type=int, default=len(FOLDS) - 1, help="From 0.")
    given, rows = parser.parse_args(), []
    keep_freed_memory()
    folder = fold_folder(given.runs, given.fold)
    model, stages = load_model(folder), Predictor.load(folder, "cpu").stages
    served = as_served(model.head, [stage.assessor for stage in stages], quick=stages[0].assessor)
    for domain in FOLDS[given.fold]:
        pool, classes = (
            banks(DEFAULT_MODEL, [domain]),
            open_field_domain(given.data, domain).part("test"),
        )
        pairs = zip(classes.values(), pool.domains[domain], strict=True)
        files = [file for own, banked in pairs for file in own[: len(banked)]]
        pixels = torch.from_numpy(np.stack([load_image(f.read_bytes(), SIZE) for f in files]))
        shape = pool.fit(WAYS, SHOTS, QUERIES)
        episode = sample_episodes(pool, shape, 1, np.random.default_rng(0))
        labels = shape.support_labels().argmax(dim=1)
        predicted = fine_tuned(pixels[episode.support[0]], labels, pixels[episode.query[0]])
        theirs = (predicted == shape.query_labels()).float().mean().item()
        items = served_bank(model, DEFAULT_MODEL, domain).items
        ours = measure(served, items, episode, pool.names).accuracy.item()
        rows.append((ours, theirs))
        print(f"{domain}: {ours:.1%} against {theirs:.1%} of {len(predicted)} queries", flush=True)
    print("Mean: {:.1%} against {:.1%}".format(*np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
