"""A whole training run, from data sets to a model folder."""

import hashlib
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hardshot_models.backbones.pretrained import DEFAULT_SOURCE, describe_pretrained
from hardshot_models.card import CARD_FILE, Architecture, ModelCard, Phase, find_model, read_card
from hardshot_models.catalogue import MAML, PRETRAINED, check_backbone
from hardshot_models.data.folders import Dataset
from hardshot_models.data.loading import FROZEN_IMAGES_PER_CLASS, Keep, Loader
from hardshot_models.devices import choose_device
from hardshot_models.errors import TrainingError
from hardshot_models.files import write_atomically
from hardshot_models.hardness.measures import Classifier
from hardshot_models.model import Model, load_model
from hardshot_models.packaging import package
from hardshot_models.progress import Progress, silent
from hardshot_models.recipe import SIMULATED_EPISODES, Recipe
from hardshot_models.training.checkpoint import load_checkpoint, save_checkpoint
from hardshot_models.training.history import Epoch, History
from hardshot_models.training.trainer import Trainer, seeded

CHECKPOINT_FILE = "checkpoint.safetensors"
HISTORY_FILE = "history.json"
_SECONDS_BETWEEN_CHECKPOINTS = 60


@dataclass(frozen=True)
class Host:
    """What a service that runs the training puts in place of the local disk. Not public."""

    keep: Keep
    on_checkpoint: Callable[[Path, History], None]
    seconds_between_checkpoints: float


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
    scorer: str | Path | None = None,
    solver: str | None = None,
    images_per_class: int | None = None,
    forecast_data: Sequence[Dataset] = (),
    simulated_episodes: int = SIMULATED_EPISODES,
    seed: int = 0,
    notes: str | None = None,
    device: str = "auto",
    progress: Progress = silent,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    _host: Host | None = None,
) -> ModelCard:
    """Meta-train a model and package it in the folder `out`. The same call again resumes.

    The model is new (`backbone`, or a pretrained `encoder` by Hub name or folder), or starts from
    `base`, a shipped model's name or a model's folder, under the same or another `learner`.
    An offline strategy asks `scorer`, or else the base, how hard each episode is.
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

    loader = Loader(model, datasets, progress, keep=_host.keep if _host else None)
    loader.require("train", "val", "test")
    if forecast_data:
        Loader(model, [*datasets, *forecast_data])  # Refuses a name that is used twice.
        Loader(model, forecast_data).require("test")
    if not checkpoint.exists():
        loader.trainable("test")  # A broken image should stop the run now, and not at its end.
    pools = [loader.trainable(part, images_per_class) for part in ("train", "val")]
    scorer = (scorer or base) if recipe.offline else None
    scoring = _scorer(loader, scorer, images_per_class) if recipe.offline else None
    trainer = Trainer(model, pools[0], pools[1], recipe, seed, scoring)
    run = {
        "architecture": architecture.model_dump(mode="json"),
        "base": base_card and base_card.weights.sha256,
        "data": _fingerprint(datasets, images_per_class),
        "recipe": recipe.model_dump(mode="json"),
        "scorer": scorer and read_card(find_model(scorer)).weights.sha256,
        "seed": seed,
    }
    if checkpoint.exists():
        load_checkpoint(checkpoint, trainer, run)
    elif not keeps_head:
        trainer.start_head()
    _train_to_end(trainer, out, run, progress, on_epoch, _host)

    model.load_state_dict(trainer.best_weights)
    phases = [*(base_card.training if base_card else []), _phase(trainer)]
    return package(
        loader,
        out,
        phases,
        base=None if base is None else find_model(base),
        forecast_data=forecast_data,
        simulated_episodes=simulated_episodes,
        notes=notes,
    )


def _scorer(
    loader: Loader, name_or_folder: str | Path | None, limit: int | None
) -> tuple[Classifier, Tensor]:
    """A frozen model's head, and its features of the very images that are trained on."""
    if name_or_folder is None:
        raise TrainingError("An offline strategy needs a trained model: give a base or a scorer.")
    scorer = load_model(name_or_folder).to(loader.model.device)
    limit = limit or (FROZEN_IMAGES_PER_CLASS if loader.model.encoder.frozen else sys.maxsize)
    return scorer.head, scorer.adapt(replace(loader, model=scorer).embeddings("train", limit).items)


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
        if base.architecture.learner == MAML and learner not in (None, MAML):
            raise TrainingError("A maml model keeps no batch-norm statistics for another learner.")
        return base.architecture.model_copy(update={"learner": learner} if learner else {})
    backbone = backbone or (PRETRAINED if encoder else "conv4")
    check_backbone(backbone)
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
        (
            dataset.name,
            part,
            name,
            [(p.name, isinstance(p, Path) and p.stat().st_size) for p in paths],
        )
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
    host: Host | None,
) -> None:
    interval = host.seconds_between_checkpoints if host else _SECONDS_BETWEEN_CHECKPOINTS
    history = trainer.history
    saved_at, saved_epochs = time.monotonic(), len(history.epochs)
    for _ in trainer.steps():
        ended_epoch = len(history.epochs) > saved_epochs
        if ended_epoch or time.monotonic() - saved_at > interval:
            write_atomically(out / HISTORY_FILE, history.model_dump_json().encode())
            save_checkpoint(out / CHECKPOINT_FILE, trainer, run)
            if host:
                host.on_checkpoint(out / CHECKPOINT_FILE, history)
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
