"""Turning a trained model into a model version: weights, banks, assessor, report and card."""

import contextlib
import copy
import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from hardshot_models.analysis.hardness.benchmarks import Benchmarks
from hardshot_models.calibration.assessor import Assessor
from hardshot_models.calibration.observation import Observation, observe
from hardshot_models.calibration.storage import read_assessor, write_assessor
from hardshot_models.data.banks import (
    COMPACT_IMAGES_PER_CLASS,
    IMAGES_PER_CLASS,
    read_banks,
    write_bank,
)
from hardshot_models.data.episodes import Pool, Shape
from hardshot_models.data.loading import Loader
from hardshot_models.evaluation.accuracy import EPISODES, QUERIES, SHOTS, WAYS, score
from hardshot_models.network import FewShotNetwork, serialise
from hardshot_models.spec.card import (
    CARD_FILE,
    FORMAT_VERSION,
    MIXED,
    AssessorFit,
    Metrics,
    ModelCard,
    Phase,
    StoredFile,
    read_card,
    read_file,
)
from hardshot_models.spec.catalogue import MAML, StageName
from hardshot_models.spec.comparison import full_report
from hardshot_models.spec.datasets import ImageDataset
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.files import write_atomically
from hardshot_models.spec.progress import ProgressCallback, silent
from hardshot_models.spec.recipe import SIMULATED_EPISODES

# The lengths of the two parts of a bank's file name.
_DIGEST_CHARACTERS = 12
_DOMAIN_CHARACTERS = 200

_UNFAMILIAR = 0.05
_TUNING_SHARE = 0.05  # Tuning an assessor takes this share of the episodes that fitting does.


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
    """Write the loader's model to the folder `out`. If it has the same encoder as the model in the
    folder `base`, it keeps that model's benchmarks.

    Test classes fill the banks and the report. With those of `forecast_data` they fit the
    assessor, which changes no weight and no predicted class. A model that only adds a site map
    keeps its base's assessor, beside one that is tuned for the site.
    """
    model, base_card = loader.model.eval(), read_card(base) if base else None
    digest, served = model.encoder.digest(), model.architecture.learner != MAML
    test = loader.embeddings("test")
    together = loader.datasets[0].collection or MIXED
    quick = loader.quick_embeddings("test", COMPACT_IMAGES_PER_CLASS)
    benchmarks = Benchmarks.of(test, quick, compact=model.architecture.adaptive, together=together)
    if served and base and base_card and base_card.encoder_digest == digest:
        benchmarks = Benchmarks.inherited(base).beside(benchmarks)
        test = read_banks(benchmarks.banks)
    site_base = base_card if base_card and _adds_site_map(model, base_card) else None
    report = _report(loader, test, benchmarks, site_base)

    banks = {
        domain: [
            store(out / "banks", _bank_name(domain, digest, n), each)
            for n, each in enumerate(files)
        ]
        for domain, files in benchmarks.banks.items()
        if served
    }
    general, site = dict[StageName, AssessorFit](), dict[StageName, AssessorFit]()
    stages = model.architecture.trained_stages
    if base and site_base:
        general = {stage: site_base.served_assessor(stage) for stage in stages}
        site = _tune_assessors(loader, test, base, simulated_episodes, out)
    elif served:
        pool = _forecast_pool(loader, benchmarks, forecast_data)
        for stage in stages:
            general[stage] = fit_assessor(
                model, stage, pool, simulated_episodes, out, loader.progress
            )
        if len(pool.domains) == 1:
            caveat = "Its forecast was fitted in one domain, and is less sure in any other."
            notes = f"{notes} {caveat}" if notes else caveat
    used = [dataset.describe() for dataset in (*loader.datasets, *forecast_data)]
    data = [*(base_card.data if base_card else []), *used]
    card = ModelCard(
        format_version=FORMAT_VERSION,
        notes=notes,
        architecture=model.architecture,
        encoder_digest=digest,
        weights=store(out, "weights.safetensors", serialise(model.state_dict())),
        data=list({(use.name, use.credit): use for use in data}.values()),
        training=phases,
        assessor=general.get("standard"),
        site_assessor=site.get("standard"),
        thorough_assessor=general.get("thorough"),
        thorough_site_assessor=site.get("thorough"),
        banks={domain: first for domain, (first, *_) in banks.items()},
        more_banks={domain: more for domain, (_, *more) in banks.items() if more},
        benchmarks=benchmarks.domains,
        default_benchmark=next(iter(benchmarks.domains)),
        report=report,
    )
    write_atomically(out / CARD_FILE, card.model_dump_json(indent=1).encode() + b"\n")
    return card


def _adds_site_map(model: FewShotNetwork, base: ModelCard) -> bool:
    return len(model.architecture.site_maps) > len(base.architecture.site_maps)


def _report(
    loader: Loader, test: Pool, benchmarks: Benchmarks, site_base: ModelCard | None
) -> dict[str, list[Metrics]]:
    """Test metrics by benchmark and domain. A model that adds a site map repeats its base's metrics
    for the domains whose images the map hardly changes."""
    model, report = loader.model, {}
    adapted = replace(test, items=model.adapt(test.items))
    alone = {name: [name] for name in test.domains if name not in benchmarks.domains}
    subjects = benchmarks.domains | alone
    first, own = next(model.by_branch(test.items))
    familiarity = {
        name: first.adapters.familiarity(replace(test, items=own).items_of(name).to(model.device))
        for name in test.domains
    }
    for name, domains in subjects.items():
        known = full_report(site_base).get(name) if site_base else None
        if known and fmean(familiarity[domain] for domain in domains) < _UNFAMILIAR:
            report[name] = known
        else:
            report[name] = _metrics(model, adapted.only(domains))
        loader.progress("Testing", len(report), len(subjects))
    return report


def _metrics(model: FewShotNetwork, adapted: Pool) -> list[Metrics]:
    """Metrics at 1 and 5 shots. Domains with under five classes are left out, unless all are so."""
    fewest, *more = SHOTS
    adapted = adapted.only(adapted.suppliers(Shape.even(WAYS, fewest, 1)) or adapted.domains)
    shapes = [adapted.fit(WAYS, fewest, QUERIES)]
    with contextlib.suppress(DataError):  # Small classes get the 1-shot metrics alone.
        shapes += [adapted.fit(WAYS, shots, QUERIES) for shots in more]
    return [score(model, adapted, shape, "test", EPISODES) for shape in shapes]


def _forecast_pool(loader: Loader, benchmarks: Benchmarks, more: Sequence[ImageDataset]) -> Pool:
    """The benchmarks' banks, and the test classes of `more` data sets."""
    banks = dict(benchmarks.banks)
    if more:
        extra = replace(loader, datasets=more).embeddings("test", IMAGES_PER_CLASS)
        banks |= {domain: [write_bank(extra, domain)] for domain in extra.domains}
    return read_banks(banks)


def fit_assessor(
    model: FewShotNetwork,
    stage: StageName,
    pool: Pool,
    episodes: int,
    out: Path,
    progress: ProgressCallback = silent,
) -> AssessorFit:
    """Fit a stage's assessor on a pool of embeddings, and store it in the folder `out`."""
    observations = _observe(model, stage, pool, episodes, progress)
    content = write_assessor(Assessor.fit(observations, progress))
    return AssessorFit(
        file=store(out, _assessor_name("assessor", stage), content),
        domains=list(pool.domains),
        episodes=sum(map(len, observations)),
    )


def _tune_assessors(
    loader: Loader, banks: Pool, base: Path, episodes: int, out: Path
) -> dict[StageName, AssessorFit]:
    """Copy the base's assessors, and tune each on the site's validation and test images, and on the
    banks of the sites that the base was trained for."""
    card, count, fits = read_card(base), round(_TUNING_SHARE * episodes), {}
    earlier = card.site_assessor.domains if card.site_assessor else []
    datasets = [dataset.held_out() for dataset in loader.datasets]
    pools = (replace(loader, datasets=datasets).embeddings("test"), banks.only(earlier))
    for stage in card.architecture.trained_stages:
        general = read_file(base, file := card.served_assessor(stage).file)
        store(out, file.name, general)
        observations = [
            seen
            for pool in pools
            for seen in _observe(loader.model, stage, pool, count, loader.progress, natural=True)
        ]
        tuned = write_assessor(read_assessor(general).tuned(observations))
        fits[stage] = AssessorFit(
            file=store(out, _assessor_name("site-assessor", stage), tuned),
            domains=[*earlier, *(domain for domain in banks.domains if domain not in card.banks)],
            episodes=sum(map(len, observations)),
        )
    return fits


def _observe(
    model: FewShotNetwork,
    stage: StageName,
    pool: Pool,
    episodes: int,
    progress: ProgressCallback,
    *,
    natural: bool = False,
) -> list[Observation]:
    if not pool.domains:
        return []
    head, adapted = model.head, replace(pool, items=model.adapt(pool.items).cpu())
    if stage == "standard":
        first, own = next(model.by_branch(adapted.items))
        head, adapted = first.head, Pool(own, pool.domains)
    return observe(copy.deepcopy(head).cpu(), adapted, episodes, progress, natural=natural)


def _assessor_name(kind: str, stage: StageName) -> str:
    return f"{kind}.safetensors" if stage == "standard" else f"{stage}-{kind}.safetensors"


def _bank_name(domain: str, encoder_digest: str, part: int) -> str:
    plain = re.sub(r"[^a-z0-9-]", lambda match: f"_{ord(match[0]):x}", domain)
    number = f".{part}" if part else ""
    return f"{encoder_digest[:_DIGEST_CHARACTERS]}-{plain[:_DOMAIN_CHARACTERS]}{number}.safetensors"


def store(folder: Path, name: str, content: bytes) -> StoredFile:
    write_atomically(folder / name, content)
    return StoredFile(name=name, sha256=hashlib.sha256(content).hexdigest())
