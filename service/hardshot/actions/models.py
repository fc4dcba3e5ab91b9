"""Model versions: taking them into the store, listing them, and choosing one for an upload."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session, undefer

from hardshot.actions.paging import Paging, page_of
from hardshot.core import holds
from hardshot.core.backend import Backend
from hardshot.core.errors import InvalidError
from hardshot.core.tables import ModelVersionRow
from hardshot.schemas import ModelVersion, Page
from hardshot_models.card import DEFAULT_MODEL, ModelCard, read_card, read_file, shipped_models


@dataclass(frozen=True)
class ModelChoice:
    version_id: str
    benchmark: str


def install_shipped(backend: Backend) -> None:
    for name, folder in shipped_models().items():
        install_model(backend, name, folder)


def install_model(backend: Backend, name: str, folder: Path) -> None:
    """Copy a model into the store as its name's next, promoted version, unless it is there.

    Earlier versions stay, so an upgrade never takes away the model that scored an episode.
    """
    card = read_card(folder)
    named = ModelVersionRow.name == name
    seen = select(ModelVersionRow.id).where(named, ModelVersionRow.digest == card.digest)
    with backend.db.read() as session:
        if session.scalar(seen):
            return
    with holds.holding(backend, (file.sha256 for file in card.files)) as holder:
        for file in card.files:
            backend.blobs.put(file.sha256, io.BytesIO(read_file(folder, file)))
        with backend.db.exclusive() as session:
            if session.scalar(seen):  # Another process, starting too, was quicker.
                return
            latest = session.scalar(select(func.max(ModelVersionRow.version)).where(named)) or 0
            session.execute(update(ModelVersionRow).where(named).values(promoted=False))
            holds.keep(session, holder)
            session.add(
                ModelVersionRow(
                    id=holder,
                    name=name,
                    version=latest + 1,
                    digest=card.digest,
                    card=card.model_dump(mode="json"),
                    promoted=True,
                )
            )


def list_models(backend: Backend, paging: Paging) -> Page[ModelVersion]:
    query = select(ModelVersionRow).options(undefer(ModelVersionRow.card))
    order = (ModelVersionRow.name, ModelVersionRow.version)
    with backend.db.read() as session:
        return page_of(session, query, order, paging, _render)


def choose_model(
    backend: Backend, model: str | None, benchmark: str | None, preferred: str | None = None
) -> ModelChoice:
    """`NAME` means the promoted version, `NAME@VERSION` any, and nothing the default.

    Without a `benchmark`, the `preferred` one is used if the model has it.
    """
    with backend.db.read() as session:
        row = _find(session, model or DEFAULT_MODEL)
        card = ModelCard.model_validate(row.card)
    if benchmark and benchmark not in card.benchmarks:
        raise InvalidError(
            "unknown_benchmark",
            f"{row.name} has no benchmark '{benchmark}'. It has: {', '.join(card.benchmarks)}.",
        )
    usual = preferred if preferred in card.benchmarks else None
    return ModelChoice(row.id, benchmark or usual or card.default_benchmark)


def _find(session: Session, model: str) -> ModelVersionRow:
    if pinned := re.fullmatch(r"(.+)@([0-9]{1,9})", model):
        wanted = (ModelVersionRow.name == pinned[1]) & (ModelVersionRow.version == int(pinned[2]))
    else:
        wanted = (ModelVersionRow.name == model) & ModelVersionRow.promoted
    if row := session.scalar(select(ModelVersionRow).where(wanted)):
        return row
    names = session.scalars(select(ModelVersionRow.name).distinct().order_by(ModelVersionRow.name))
    raise InvalidError(
        "unknown_model",
        f"There is no model '{model}'. Choose from: {', '.join(names)}. "
        "GET /v1/models lists their versions.",
    )


def _render(row: ModelVersionRow) -> ModelVersion:
    card = ModelCard.model_validate(row.card)
    return ModelVersion.model_validate(
        card.model_dump(include={"default_benchmark", "report", "data", "notes"})
        | card.architecture.model_dump()
        | {
            "name": row.name,
            "version": row.version,
            "promoted": row.promoted,
            "default": row.promoted and row.name == DEFAULT_MODEL,
            "benchmarks": list(card.benchmarks),
        }
    )
