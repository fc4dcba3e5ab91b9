"""A whole training run, from data sets to a model folder."""

import hashlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from hardshot_models.backbones import PRETRAINED
from hardshot_models.backbones.pretrained import DEFAULT_SOURCE, describe_pretrained
from hardshot_models.card import CARD_FILE, Architecture, ModelCard, Phase, find_model, read_card
from hardshot_models.data.folders import Dataset
from hardshot_models.data.loading import Loader
from hardshot_models.devices import choose_device
from hardshot_models.errors import TrainingError
from hardshot_models.files import write_atomically
from hardshot_models.model import Model, load_model
from hardshot_models.packaging import package
from hardshot_models.progress import Progress, silent
from hardshot_models.recipe import SIMULATED_EPISODES, Recipe
from hardshot_models.training.checkpoint import load_checkpoint, save_checkpoint
from hardshot_models.training.history import Epoch
from hardshot_models.training.trainer import Trainer, seeded

CHECKPOINT_FILE = "checkpoint.safetensors"
HISTORY_FILE = "history.json"
_SECONDS_BETWEEN_CHECKPOINTS = 60


def train(
    datasets: Sequence[Dataset],
    out: str | Path,
    recipe: Recipe,
    *,
    backbone: str | None = None,
    learner: str | None = None,
    encoder: str | None = None,
    image_size: int | None = None,
    base: str | Path | None = None,
    solver: str | None = None,
    images_per_class: int | None = None,
    forecast_data: Sequence[Dataset] = (),
    simulated_episodes: int = SIMULATED_EPISODES,
    seed: int = 0,
    notes: str | None = None,
    device: str = "auto",
    progress: Progress = silent,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> ModelCard:
    """Meta-train a model and package it in the folder `out`. The same call again resumes.

    The model is new (`backbone`, or a pretrained `encoder` by Hub name or folder), or starts from
    `base`, a shipped model's name or a model's folder, under the same or another `learner`.
    `images_per_class` limits the training and validation classes. The forecast is fitted on
    `simulated_episodes` from the test classes of `datasets` and of any further `forecast_data`.
    """
    out = Path(out)
    checkpoint = out / CHECKPOINT_FILE
    if (out / CARD_FILE).exists() and not checkpoint.exists():
        raise TrainingError(f"{out} already holds a model. Choose another folder.")
    base_card = None if base is None else read_card(find_model(base))
    architecture = _architecture(base_card, backbone, learner, encoder, image_size)
    with seeded(seed, torch.device("cpu")):
        model = Model(architecture, solver)
    keeps_head = base is not None and _inherit(model, load_model(base))
    model.to(choose_device(device))

    loader = Loader(model, datasets, progress)
    loader.require("train", "val", "test")
    if forecast_data:
        Loader(model, [*datasets, *forecast_data])  # Refuses a name that is used twice.
        Loader(model, forecast_data).require("test")
    pools = [loader.trainable(part, images_per_class) for part in ("train", "val")]
    trainer = Trainer(model, pools[0], pools[1], recipe, seed)
    run = {
        "architecture": architecture.model_dump(mode="json"),
        "base": base_card and base_card.weights.sha256,
        "data": _fingerprint(datasets, images_per_class),
        "recipe": recipe.model_dump(mode="json"),
        "seed": seed,
    }
    if checkpoint.exists():
        load_checkpoint(checkpoint, trainer, run)
    elif not keeps_head:
        trainer.start_head()
    _train_to_end(trainer, out, run, progress, on_epoch)

    model.load_state_dict(trainer.best_weights)
    phases = [*(base_card.training if base_card else []), _phase(trainer)]
    return package(
        loader,
        out,
        phases,
        base=base_card,
        forecast_data=forecast_data,
        simulated_episodes=simulated_episodes,
        notes=notes,
    )


def usual_recipe(backbone: str | None, encoder: str | None, base: str | Path | None) -> str:
    """The name of the recipe that suits this starting point on a CPU."""
    if base is not None:
        return "adapter" if read_card(find_model(base)).architecture.pretrained else "finetune"
    return "adapter" if encoder or backbone == PRETRAINED else "wide"


def _architecture(
    base: ModelCard | None,
    backbone: str | None,
    learner: str | None,
    encoder: str | None,
    image_size: int | None,
) -> Architecture:
    if base:
        if backbone or encoder or image_size:
            raise TrainingError("A base model brings its own backbone, encoder and image size.")
        return base.architecture.model_copy(update={"learner": learner} if learner else {})
    backbone = backbone or (PRETRAINED if encoder else "conv4")
    if encoder and backbone != PRETRAINED:
        raise TrainingError(f"An encoder goes with the backbone '{PRETRAINED}', not '{backbone}'.")
    frozen = backbone == PRETRAINED
    size = image_size or (224 if frozen else 32)
    return Architecture(
        backbone=backbone,
        learner=learner or "protonet",
        image_size=size,
        pretrained=describe_pretrained(encoder or DEFAULT_SOURCE, size) if frozen else None,
    )


def _inherit(model: Model, base: Model) -> bool:
    """Copy the base's weights. Returns whether they included the head's."""
    same_head = model.architecture.learner == base.architecture.learner
    weights = {k: v for k, v in base.state_dict().items() if same_head or not k.startswith("head.")}
    model.load_state_dict(weights, strict=same_head)
    return same_head


def _fingerprint(datasets: Sequence[Dataset], limit: int | None) -> str:
    """Changes with the images that training reads, but not when their folder moves."""
    listing = [
        (dataset.name, part, name, [(path.name, path.stat().st_size) for path in paths])
        for dataset in datasets
        for part in ("train", "val")
        for name, paths in dataset.part(part, limit).items()
    ]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def _train_to_end(
    trainer: Trainer,
    out: Path,
    run: dict[str, Any],
    progress: Progress,
    on_epoch: Callable[[Epoch], None],
) -> None:
    history = trainer.history
    saved_at, saved_epochs = time.monotonic(), len(history.epochs)
    for _ in trainer.steps():
        ended_epoch = len(history.epochs) > saved_epochs
        if ended_epoch or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
            write_atomically(out / HISTORY_FILE, history.model_dump_json().encode())
            save_checkpoint(out / CHECKPOINT_FILE, trainer, run)
            saved_at, saved_epochs = time.monotonic(), len(history.epochs)
        if ended_epoch:
            on_epoch(history.epochs[-1])
        progress("Training", history.step, trainer.recipe.steps)


def _phase(trainer: Trainer) -> Phase:
    history, shape = trainer.history, trainer.shape
    as_run = {"ways": shape.ways, "queries": shape.queries[0]}
    return Phase(
        learner=trainer.model.architecture.learner,
        data=list(trainer.train.domains),
        recipe=trainer.recipe.model_copy(update=as_run),
        seed=trainer.seed,
        images_seen=history.images_seen,
        cpu_seconds=round(history.cpu_seconds, 1),
        device=trainer.model.device.type,
        kept_epoch=history.best.epoch,
        validation_accuracy=round(history.best.validation_accuracy, 5),
    )
