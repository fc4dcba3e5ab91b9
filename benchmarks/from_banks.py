"""Shipped models, trained again without each fold from their banks, so that nothing is embedded.

    python -m benchmarks.from_banks RUNS

That makes the default model's five. They are a little weaker than the shipped ones: they learn from
25 images a class, in four bits a number, and their assessors from a third of the episodes.
"""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.domains import FIELD_DOMAINS, FOLDS
from hardshot_models import Predictor, get_recipe
from hardshot_models.data.banks import read_banks
from hardshot_models.data.episodes import Pool
from hardshot_models.encoders.features import Features
from hardshot_models.network import FewShotNetwork, restore_network, serialise
from hardshot_models.spec.card import (
    CARD_FILE,
    DEFAULT_MODEL,
    Architecture,
    ModelCard,
    StoredFile,
    open_model,
    read_card,
    read_file,
)
from hardshot_models.spec.catalogue import StageName
from hardshot_models.spec.files import write_atomically
from hardshot_models.spec.recipe import SIMULATED_EPISODES
from hardshot_models.task import Example, sources_of
from hardshot_models.training.packaging import fit_assessor, store
from hardshot_models.training.trainer import Trainer, seeded

CPU = torch.device("cpu")
BENCHMARK = "cifar-fs"
WEIGHTS = "weights.safetensors"


def banks(name: str, domains: Collection[str] | None = None, *, quick: bool = False) -> Pool:
    """A shipped model's banks of these domains, or of all. With `quick`, those of that stage."""
    card, read = open_model(name)
    return read_banks({d: [*map(read, card.bank(d))] for d in domains or card.banks}, quick=quick)


def served_bank(model: FewShotNetwork, name: str, domain: str) -> Pool:
    """A domain's bank as the model's head sees it, followed by what any `quick` stage sees."""
    bank = banks(name, [domain])
    parts = [model.adapt(bank.items)]
    if model.architecture.quick:
        parts.append(model.branches[0].adapter(banks(name, [domain], quick=True).items))
    return replace(bank, items=torch.cat(parts, dim=1))


def examples(
    bank: Pool, rows: Sequence[int], label: str, quick: Pool | None = None
) -> list[Example]:
    """A fusion model's bank has two encoders' embeddings, which are equally long. Without its
    `quick` bank, no task takes that stage."""

    def features(items: Tensor) -> list[Features]:
        return [Features(each.numpy()) for each in items[list(rows)]]

    first, *second = bank.items.chunk(1 if bank.names is None else 2, dim=1)
    known: dict[StageName, list[Features]] = {"standard": features(first)}
    if second:
        known["thorough"] = features(*second)
    if quick:
        known["quick"] = features(quick.items)
    images = zip(rows, known["standard"], sources_of(known, len(rows)), strict=True)
    return [Example(str(row), own, label, source) for row, own, source in images]


def unranked(card: ModelCard, read: Callable[[StoredFile], bytes]) -> Predictor:
    """For benchmarks that read no percentile. It ranks every episode among one made-up loss, which
    spares it the solving of a reference."""
    return Predictor(card, read, CPU, cache=lambda *_: [1.0])


def give_names(predictor: Predictor, meanings: Mapping[str, Tensor]) -> None:
    """Make a fusion model take these embeddings for these names, without its text encoder."""
    if second := predictor.stages[-1].second:
        second = replace(
            second, embed_names=lambda names: torch.stack([meanings[n] for n in names])
        )
        predictor.stages[-1] = replace(predictor.stages[-1], second=second)


def first_stage(name: str) -> str:
    """The model that is a fusion model's `standard` stage. Any other model is its own."""
    return name.replace("fusion", "dinov2-adaptive")


def train_fusion(
    architecture: Architecture, first: FewShotNetwork, pool: Pool, strategy: str = "baseline"
) -> Trainer:
    """Meta-train a fusion model around a trained first stage, which stays as it is."""
    trainer = _started(architecture, pool, pool, strategy)
    ours, theirs = trainer.model.branches[0], first.branches[0]
    ours.adapter.load_state_dict(theirs.adapter.state_dict())
    ours.head.requires_grad_(False).load_state_dict(theirs.head.state_dict())
    return _finished(trainer)


def _started(architecture: Architecture, train: Pool, val: Pool, strategy: str) -> Trainer:
    with seeded(0, CPU):
        model = FewShotNetwork(architecture)
    trainer = Trainer(model, train, val, get_recipe("adaptive", strategy=strategy), seed=0)
    trainer.start_adapter()
    trainer.start_head()
    return trainer


def _finished(trainer: Trainer) -> Trainer:
    for _ in trainer.steps():
        pass
    trainer.model.eval()
    return trainer


def fold_network(runs: Path, name: str, fold: int, strategy: str = "baseline") -> FewShotNetwork:
    """The network of this name, trained without a fold. RUNS keeps its weights."""
    card, path = open_model(name)[0], _folder(runs, name, fold, strategy) / WEIGHTS
    if not path.exists():
        field = [domain for domain in FIELD_DOMAINS if domain not in FOLDS[fold]]
        if card.architecture.second:
            first = fold_network(runs, first_stage(name), fold)
            trainer = train_fusion(card.architecture, first, banks(name, field), strategy)
        else:
            pool = banks(name, _outside(card, fold))
            everyday = pool.only(domain for domain in pool.domains if domain not in field)
            trainer = _finished(_started(card.architecture, pool, everyday, strategy))
        write_atomically(path, serialise(trainer.model.state_dict()))
    return restore_network(card, path.read_bytes())


def fold_folder(runs: Path, fold: int, name: str = DEFAULT_MODEL) -> Path:
    """The same as a model's folder, with assessors that leave the fold out too. It has one small
    benchmark."""
    (card, shipped), folder = open_model(name), _folder(runs, name, fold, "baseline")
    if (folder / CARD_FILE).exists():
        return folder
    model, pool = fold_network(runs, name, fold), banks(name, _outside(card, fold))
    fit = fit_assessor(model, card.stages[-1], pool, SIMULATED_EPISODES // 3, folder)
    assessors = {"assessor": fit}
    if card.architecture.second:
        own = read_card(first := fold_folder(runs, fold, first_stage(name))).served_assessor()
        store(folder, own.file.name, read_file(first, own.file))
        assessors = {"assessor": own, "thorough_assessor": fit}
    bank, *more = (store(folder, file.name, shipped(file)) for file in card.bank(BENCHMARK))
    changes = {
        "weights": store(folder, WEIGHTS, (folder / WEIGHTS).read_bytes()),
        "banks": {BENCHMARK: bank},
        "more_banks": {BENCHMARK: more} if more else {},
        "benchmarks": {BENCHMARK: [BENCHMARK]},
        "default_benchmark": BENCHMARK,
        "report": {BENCHMARK: card.report[BENCHMARK]},
    }
    content = card.model_copy(update=changes | assessors).model_dump_json()
    write_atomically(folder / CARD_FILE, content.encode())
    return folder


def without_fold(runs: Path, fold: int, name: str = DEFAULT_MODEL) -> Predictor:
    """That folder's model, with all of the shipped model's benchmarks."""
    (card, shipped), (own, read) = open_model(name), open_model(fold_folder(runs, fold, name))
    theirs = {"banks", "more_banks", "benchmarks", "default_benchmark", "report"}
    whole = own.model_copy(update={field: getattr(card, field) for field in theirs})

    def read_either(file: StoredFile) -> bytes:
        return read(file) if file in own.files else shipped(file)

    return Predictor(whole, read_either, CPU)


def _outside(card: ModelCard, fold: int) -> list[str]:
    return [domain for domain in card.banks if domain not in FOLDS[fold]]


def _folder(runs: Path, name: str, fold: int, strategy: str) -> Path:
    return runs / f"{name}-{strategy}-from-banks-without-{fold}"


if __name__ == "__main__":
    for number in range(len(FOLDS)):
        print(fold_folder(Path(sys.argv[1]), number), flush=True)
