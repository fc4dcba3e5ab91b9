"""Turning a trained model into a model version: weights, banks, assessor, report and card."""

import contextlib
import copy
import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hardshot_models.assessment.assessor import Assessor, observe
from hardshot_models.assessment.storage import write_assessor
from hardshot_models.card import CARD_FILE, AssessorFit, Figures, ModelCard, Phase, StoredFile
from hardshot_models.data.episodes import Pool
from hardshot_models.data.folders import Dataset
from hardshot_models.data.loading import Loader
from hardshot_models.data.splits import PUBLISHED
from hardshot_models.errors import DataError
from hardshot_models.evaluation import QUERIES, SHOTS, WAYS, score
from hardshot_models.files import write_atomically
from hardshot_models.hardness.banks import IMAGES_PER_CLASS, read_banks, write_bank
from hardshot_models.model import Model, serialise
from hardshot_models.recipe import SIMULATED_EPISODES

MIXED = "mixed"


def package(
    loader: Loader,
    out: Path,
    phases: list[Phase],
    *,
    base: ModelCard | None = None,
    forecast_data: Sequence[Dataset] = (),
    simulated_episodes: int = SIMULATED_EPISODES,
    notes: str | None = None,
) -> ModelCard:
    """Write the loader's model to the folder `out`.

    Test classes fill the banks and the report. With those of `forecast_data` they fit the
    assessor, which changes no weight and no predicted class.
    """
    model = loader.model.eval()
    test = loader.embeddings("test")
    features = replace(test, items=model.adapt(test.items))
    benchmarks = _benchmarks(list(test.domains))
    subjects = benchmarks | {domain: [domain] for domain in test.domains}
    report = {}
    for name, domains in subjects.items():
        report[name] = _figures(model, features.only(domains))
        loader.progress("Testing", len(report), len(subjects))

    digest = model.encoder.digest()
    contents = {domain: write_bank(test, domain) for domain in test.domains}
    banks = {d: _store(out / "banks", _bank_name(d, digest), c) for d, c in contents.items()}
    if forecast_data:
        more = replace(loader, datasets=forecast_data).embeddings("test", IMAGES_PER_CLASS)
        contents |= {domain: write_bank(more, domain) for domain in more.domains}
    used = [*loader.datasets, *forecast_data]
    data = [*(base.data if base else []), *(dataset.describe() for dataset in used)]
    card = ModelCard(
        notes=notes,
        architecture=model.architecture,
        encoder_digest=digest,
        weights=_store(out, "weights.safetensors", serialise(model.state_dict())),
        data=list({use.name: use for use in data}.values()),
        training=phases,
        assessor=_fit_assessor(loader, read_banks(contents), simulated_episodes, out),
        banks=banks,
        benchmarks=benchmarks,
        default_benchmark=next(iter(benchmarks)),
        report=report,
    )
    write_atomically(out / CARD_FILE, card.model_dump_json(indent=1).encode() + b"\n")
    return card


def _fit_assessor(loader: Loader, embeddings: Pool, episodes: int, out: Path) -> AssessorFit:
    features = replace(embeddings, items=loader.model.adapt(embeddings.items).cpu())
    head = copy.deepcopy(loader.model.head).cpu()
    observations = observe(head, features, episodes, loader.progress)
    loader.progress("Fitting the forecast", 0, 1)
    return AssessorFit(
        file=_store(out, "assessor.safetensors", write_assessor(Assessor.fit(observations))),
        domains=list(features.domains),
        episodes=sum(map(len, observations)),
    )


def _benchmarks(domains: list[str]) -> dict[str, list[str]]:
    """One domain is its own benchmark. Several are `mixed`, and each published one besides."""
    if len(domains) == 1:
        return {domains[0]: domains}
    return {MIXED: domains} | {domain: [domain] for domain in domains if domain in PUBLISHED}


def _figures(model: Model, features: Pool) -> list[Figures]:
    fewest, *more = SHOTS
    shapes = [features.fit(WAYS, fewest, QUERIES)]
    with contextlib.suppress(DataError):  # Small classes get the 1-shot figures alone.
        shapes += [features.fit(WAYS, shots, QUERIES) for shots in more]
    return [score(model, features, shape, "test") for shape in shapes]


def _bank_name(domain: str, encoder_digest: str) -> str:
    plain = re.sub(r"[^a-z0-9-]", lambda match: f"_{ord(match[0]):x}", domain)
    return f"{encoder_digest[:12]}-{plain[:200]}.safetensors"


def _store(folder: Path, name: str, content: bytes) -> StoredFile:
    write_atomically(folder / name, content)
    return StoredFile(name=name, sha256=hashlib.sha256(content).hexdigest())
