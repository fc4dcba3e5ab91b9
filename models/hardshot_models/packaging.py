"""Turning a trained model into a model version: weights, banks, calibration, report and card."""

import contextlib
import hashlib
import re
from dataclasses import replace
from pathlib import Path

from hardshot_models.card import CARD_FILE, Figures, ModelCard, Phase, StoredFile
from hardshot_models.data.episodes import Pool
from hardshot_models.data.loading import Loader
from hardshot_models.data.splits import PUBLISHED
from hardshot_models.errors import DataError
from hardshot_models.evaluation import QUERIES, SHOTS, WAYS, read_features, score
from hardshot_models.files import write_atomically
from hardshot_models.hardness.banks import write_bank
from hardshot_models.hardness.calibration import fit_calibration
from hardshot_models.model import Model, serialise

MIXED = "mixed"


def package(
    loader: Loader,
    out: Path,
    phases: list[Phase],
    *,
    base: ModelCard | None = None,
    val_limit: int | None = None,
    notes: str | None = None,
) -> ModelCard:
    """Write the loader's model to the folder `out`.

    Validation classes fit the calibration. Test classes only fill the banks and the report.
    """
    model = loader.model.eval()
    calibration = fit_calibration(model.head, read_features(loader, "val", val_limit))
    test = loader.embeddings("test")
    features = replace(test, items=model.adapt(test.items))
    benchmarks = _benchmarks(list(test.domains))
    subjects = benchmarks | {domain: [domain] for domain in test.domains}
    report = {}
    for name, domains in subjects.items():
        report[name] = _figures(model, features.only(domains))
        loader.progress("Testing", len(report), len(subjects))

    digest = model.encoder.digest()
    banks = {
        domain: _store(out / "banks", _bank_name(domain, digest), write_bank(test, domain))
        for domain in test.domains
    }
    data = [*(base.data if base else []), *(dataset.describe() for dataset in loader.datasets)]
    card = ModelCard(
        notes=notes,
        architecture=model.architecture,
        encoder_digest=digest,
        weights=_store(out, "weights.safetensors", serialise(model.state_dict())),
        data=list({use.name: use for use in data}.values()),
        training=phases,
        calibration=calibration,
        banks=banks,
        benchmarks=benchmarks,
        default_benchmark=next(iter(benchmarks)),
        report=report,
    )
    write_atomically(out / CARD_FILE, card.model_dump_json(indent=1).encode() + b"\n")
    return card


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
