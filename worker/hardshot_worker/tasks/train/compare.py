"""Comparing a newly trained model with the baseline: the one that it would replace."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.db.tables import ModelVersionRow, TrainingRow
from hardshot.schemas import ModelRef
from hardshot.schemas.admin import Comparison, PairedComparison
from hardshot.storage import versions
from hardshot.storage.backend import Backend
from hardshot_models.data.episodes import Pool
from hardshot_models.data.loading import Loader
from hardshot_models.evaluation.accuracy import SHOTS
from hardshot_models.evaluation.comparison import ComparedModel, compare
from hardshot_models.hardness.banks import read_banks
from hardshot_models.model import Model, load_model
from hardshot_models.spec.card import MIXED, read_card, read_file
from hardshot_models.spec.errors import EncoderUnavailableError

log = logging.getLogger(__name__)

_IMAGES_PER_CLASS = 40  # The other model's encoder may be a slow one that has yet to see them.


def compare_with_baseline(
    backend: Backend, job: TrainingRow, loader: Loader, folder: Path, shots: Sequence[int]
) -> Comparison:
    """Against the name's promoted version, else the job's base, else the default."""
    with backend.db.read() as session:
        promoted = versions.find_version(session, job.name)
        default = versions.find_version(session, versions.default_name(session))
        baseline = promoted or _unless_refused(session, job.base_version) or default
    assert baseline is not None
    theirs = versions.fetch_version(backend, baseline.id, folder.with_name("baseline"))
    models = (loader.model, load_model(theirs).to(loader.model.device))

    own, mixed, limit = None, None, max(_IMAGES_PER_CLASS, 2 * max(shots))
    try:
        tests = [replace(loader, model=m).embeddings("test", limit) for m in models]
        loader.progress("Comparing", 0, 2)
        own = _paired(models, tests, shots)
    except EncoderUnavailableError as error:
        log.warning("Job %s cannot be compared on its data set: %s", job.id, error)
    loader.progress("Comparing", 1, 2)
    ours, others = _mixed(folder), _mixed(theirs)
    if ours and others and ours.domains == others.domains:
        mixed = _paired(models, [ours, others], SHOTS)
    return Comparison(
        reference=ModelRef(name=baseline.name, version=baseline.version),
        verdict=own.verdict if own else "inconclusive",
        dataset=own,
        mixed=mixed,
    )


def _unless_refused(session: Session, base: ModelVersionRow | None) -> ModelVersionRow | None:
    """In place of a base that was itself found worse, the model that it lost to. Otherwise a few
    more steps would take any broken model past the gate."""
    while base and not base.promoted_at:
        made_by = select(TrainingRow.comparison).where(TrainingRow.model_version_id == base.id)
        stored = session.scalar(made_by)
        if stored is None or (earlier := Comparison.model_validate(stored)).verdict != "worse":
            break
        base = versions.find_version(session, str(earlier.reference))
    return base


def _paired(
    models: Sequence[Model], embeddings: Sequence[Pool], shots: Sequence[int]
) -> PairedComparison:
    candidate, baseline = (
        ComparedModel(model.head, replace(pool, items=model.adapt(pool.items)))
        for model, pool in zip(models, embeddings, strict=True)
    )
    compared = asdict(compare(candidate, baseline, shots))
    for difference in (compared["mean"], compared["hard_tail"]):
        difference["reference"] = difference.pop("baseline")  # As the API calls it.
    return PairedComparison.model_validate(compared)


def _mixed(folder: Path) -> Pool | None:
    card = read_card(folder)
    domains = card.benchmarks.get(MIXED)
    return read_banks({d: read_file(folder, card.banks[d]) for d in domains}) if domains else None
