"""Turning a trained model into a model version: weights, banks, assessor, report and card."""

import contextlib
import copy
import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hardshot_models.assessment.assessor import Assessor
from hardshot_models.assessment.observation import observe
from hardshot_models.assessment.storage import write_assessor
from hardshot_models.data.episodes import Pool, Shape
from hardshot_models.data.loading import Loader
from hardshot_models.evaluation.accuracy import EPISODES, QUERIES, SHOTS, WAYS, score
from hardshot_models.hardness.banks import IMAGES_PER_CLASS, read_banks, write_bank
from hardshot_models.hardness.benchmarks import Benchmarks
from hardshot_models.model import Model, serialise
from hardshot_models.spec.card import (
    CARD_FILE,
    FORMAT_VERSION,
    AssessorFit,
    Metrics,
    ModelCard,
    Phase,
    StoredFile,
    read_card,
)
from hardshot_models.spec.catalogue import MAML
from hardshot_models.spec.datasets import ImageDataset
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.files import write_atomically
from hardshot_models.spec.recipe import SIMULATED_EPISODES

# Of a bank's file name.
_DIGEST_CHARACTERS = 12
_DOMAIN_CHARACTERS = 200


def package(
    loader: Loader,
    out: Path,
    phases: list[Phase],
    *,
    base: Path | None = None,
    forecast_data: Sequence[ImageDataset] = (),
    simulated_episodes: int = SIMULATED_EPISODES,
    notes: str | None = None,
) -> ModelCard:
    """Write the loader's model to the folder `out`. With the encoder of the model in the folder
    `base`, it keeps that one's benchmarks.

    Test classes fill the banks and the report. With those of `forecast_data` they fit the
    assessor, which changes no weight and no predicted class.
    """
    model, base_card = loader.model.eval(), read_card(base) if base else None
    digest, served = model.encoder.digest(), model.architecture.learner != MAML
    test = loader.embeddings("test")
    benchmarks = Benchmarks.of(test, compact=model.architecture.adaptive)
    if served and base and base_card and base_card.encoder_digest == digest:
        benchmarks = Benchmarks.inherited(base).beside(benchmarks)
        test = read_banks(benchmarks.banks)
    report = _report(loader, test, benchmarks)

    assessor, banks = None, {}
    if served:
        assessor = _fit_assessor(loader, benchmarks, forecast_data, simulated_episodes, out)
        for domain, content in benchmarks.banks.items():
            banks[domain] = _store(out / "banks", _bank_name(domain, digest), content)
        if len(assessor.domains) == 1:
            caveat = "Its forecast was fitted in one domain, and is less sure in any other."
            notes = f"{notes} {caveat}" if notes else caveat
    used = [dataset.describe() for dataset in (*loader.datasets, *forecast_data)]
    data = [*(base_card.data if base_card else []), *used]
    card = ModelCard(
        format_version=FORMAT_VERSION,
        notes=notes,
        architecture=model.architecture,
        encoder_digest=digest,
        weights=_store(out, "weights.safetensors", serialise(model.state_dict())),
        data=list({(use.name, use.credit): use for use in data}.values()),
        training=phases,
        assessor=assessor,
        banks=banks,
        benchmarks=benchmarks.domains,
        default_benchmark=next(iter(benchmarks.domains)),
        report=report,
    )
    write_atomically(out / CARD_FILE, card.model_dump_json(indent=1).encode() + b"\n")
    return card


def _report(loader: Loader, test: Pool, benchmarks: Benchmarks) -> dict[str, list[Metrics]]:
    adapted = replace(test, items=loader.model.adapt(test.items))
    subjects = {domain: [domain] for domain in test.domains} | benchmarks.domains
    report = {}
    for name in dict.fromkeys([*benchmarks.domains, *subjects]):
        report[name] = _metrics(loader.model, adapted.only(subjects[name]))
        loader.progress("Testing", len(report), len(subjects))
    return report


def _metrics(model: Model, adapted: Pool) -> list[Metrics]:
    """In the domains that have the usual ways, if any has."""
    fewest, *more = SHOTS
    adapted = adapted.only(adapted.suppliers(Shape.even(WAYS, fewest, 1)) or adapted.domains)
    shapes = [adapted.fit(WAYS, fewest, QUERIES)]
    with contextlib.suppress(DataError):  # Small classes get the 1-shot metrics alone.
        shapes += [adapted.fit(WAYS, shots, QUERIES) for shots in more]
    return [score(model, adapted, shape, "test", EPISODES) for shape in shapes]


def _fit_assessor(
    loader: Loader, benchmarks: Benchmarks, more: Sequence[ImageDataset], episodes: int, out: Path
) -> AssessorFit:
    banks = dict(benchmarks.banks)
    if more:
        extra = replace(loader, datasets=more).embeddings("test", IMAGES_PER_CLASS)
        banks |= {domain: write_bank(extra, domain) for domain in extra.domains}
    embeddings = read_banks(banks)
    adapted = replace(embeddings, items=loader.model.adapt(embeddings.items).cpu())
    observations = observe(
        copy.deepcopy(loader.model.head).cpu(), adapted, episodes, loader.progress
    )
    assessor = Assessor.fit(observations, loader.progress)
    return AssessorFit(
        file=_store(out, "assessor.safetensors", write_assessor(assessor)),
        domains=list(adapted.domains),
        episodes=sum(map(len, observations)),
    )


def _bank_name(domain: str, encoder_digest: str) -> str:
    plain = re.sub(r"[^a-z0-9-]", lambda match: f"_{ord(match[0]):x}", domain)
    return f"{encoder_digest[:_DIGEST_CHARACTERS]}-{plain[:_DOMAIN_CHARACTERS]}.safetensors"


def _store(folder: Path, name: str, content: bytes) -> StoredFile:
    write_atomically(folder / name, content)
    return StoredFile(name=name, sha256=hashlib.sha256(content).hexdigest())
