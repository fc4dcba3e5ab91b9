"""Makes the fusion models from the shipped adaptive ones.

    python -m scripts.ship_fusion DATA RUNS [MODEL ...]

A fusion model's `standard` stage is the `dinov2-adaptive` model with the same head. The rest is
trained on the field domains' banks, which it shares with that model and with `siglip2`. DATA gives
the classes' names. The card's figures in a field domain come from the same training without that
domain's fold. Only the `quick` stage's banks are embedded, since that stage needs no training.
"""

import sys
from pathlib import Path

from benchmarks.cross_validation import open_all
from benchmarks.domains import FIELD_DOMAINS, FOLDS
from benchmarks.from_banks import (
    WEIGHTS,
    banks,
    first_stage,
    fold_network,
    train_fusion,
)
from hardshot_models import load_model
from hardshot_models.data.banks import COMPACT_IMAGES_PER_CLASS, write_names, write_quick_bank
from hardshot_models.data.loading import Loader
from hardshot_models.devices import keep_freed_memory
from hardshot_models.encoders.backbones import build_backbone
from hardshot_models.encoders.backbones.pretrained import at_half_size
from hardshot_models.encoders.names import embed_names
from hardshot_models.network import FewShotNetwork, serialise
from hardshot_models.spec.card import CARD_FILE, FORMAT_VERSION, SHIPPED, ModelCard, open_model
from hardshot_models.spec.files import write_atomically
from hardshot_models.spec.recipe import SIMULATED_EPISODES
from hardshot_models.training.packaging import fit_assessor, store
from hardshot_models.training.run import phase_of
from scripts.ship_adaptive import CREDITS, HEADS, adapted, cross_validated

NOTES = (
    f"A cascade of two frozen encoders. Every image gets {CREDITS['dinov2-adaptive']}, at half "
    "size first if the task is easy, and the "
    f"doubtful ones of a hard task also {CREDITS['siglip2']}, which reads the classes' names. It "
    "is meta-trained in 28 domains, and its figures in each of the 23 field domains come from the "
    "same training without that domain. The encoders have seen outside data that may include these "
    "benchmarks' classes, so the figures cannot be set against published few-shot ones."
)


def draft(data: Path, name: str) -> ModelCard:
    """The first stage's card, with the second encoder and its banks."""
    first, second = (
        open_model(first_stage(name))[0],
        open_model(name.replace("fusion", "siglip2"))[0],
    )
    (encoder,) = second.architecture.encoders
    quick = at_half_size(first.architecture.encoders[0], first.architecture.image_size)
    architecture = first.architecture.model_copy(update={"second": encoder, "quick": quick})
    loader, more_banks = Loader(FewShotNetwork(architecture), open_all(data)), {}
    small = loader.quick_embeddings("test", COMPACT_IMAGES_PER_CLASS)
    assert small
    for dataset in loader.datasets:
        names = write_names(embed_names(encoder, list(dataset.part("test"))))
        file = store(SHIPPED / "banks", f"names-{dataset.name}.safetensors", names)
        bank = write_quick_bank(small, dataset.name)
        quick_file = store(SHIPPED / "banks", f"quick-{dataset.name}.safetensors", bank)
        more_banks[dataset.name] = [second.banks[dataset.name], file, quick_file]
    changes = {
        "format_version": FORMAT_VERSION,
        "notes": NOTES,
        "architecture": architecture,
        "encoder_digest": build_backbone(architecture).digest(),
        "more_banks": more_banks,
    }
    return first.model_copy(update=changes)


def write(name: str, card: ModelCard, **changes: object) -> ModelCard:
    card = card.model_copy(update=changes)
    write_atomically(SHIPPED / name / CARD_FILE, f"{card.model_dump_json()}\n".encode())
    return card


def fit(data: Path, name: str) -> None:
    card, folder = write(name, draft(data, name)), SHIPPED / name
    first = card.served_assessor().file
    store(folder, first.name, open_model(first_stage(name))[1](first))
    trainer = train_fusion(
        card.architecture, load_model(first_stage(name)), banks(name, FIELD_DOMAINS)
    )
    write(
        name,
        card,
        weights=store(folder, WEIGHTS, serialise(trainer.model.state_dict())),
        training=[*card.training, phase_of(trainer)],
        thorough_assessor=fit_assessor(
            trainer.model, "thorough", banks(name), SIMULATED_EPISODES, folder
        ),
    )


def report(runs: Path, name: str) -> None:
    card, test = open_model(name)[0], banks(name)
    models = dict.fromkeys(test.domains, load_model(name))
    for number, fold in enumerate(FOLDS):
        models |= dict.fromkeys(fold, fold_network(runs, name, number))
    test = adapted(test, models)
    subjects = card.benchmarks | {domain: [domain] for domain in test.domains}
    write(
        name, card, report={each: cross_validated(test, models, d) for each, d in subjects.items()}
    )


def main(data: str, runs: str, *names: str) -> None:
    keep_freed_memory()
    for name in names or [f"fusion-{head}" for head in HEADS]:
        fit(Path(data), name)
        report(Path(runs), name)
        print(name, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
