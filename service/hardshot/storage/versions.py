"""Model versions in the store: finding, adding and fetching them."""

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from hardshot.db.tables import DefaultModelRow, ModelVersionRow, now
from hardshot.storage import references
from hardshot.storage.backend import Backend
from hardshot_models.spec.card import (
    CARD_FILE,
    DEFAULT_MODEL,
    FIRST_DEFAULT_MODEL,
    ModelCard,
    read_file,
)

EXISTS = ModelVersionRow.deleted_at.is_(None)


def default_name(session: Session) -> str:
    """The name whose promoted version serves uploads that name no model."""
    return session.scalar(select(DefaultModelRow.name)) or DEFAULT_MODEL


def pin_default(session: Session) -> None:
    """Store the default, so that no upgrade changes it. Call in an exclusive transaction, before
    any shipped model is installed."""
    if session.scalar(select(DefaultModelRow.name)) is None:
        upgraded = session.scalar(select(ModelVersionRow.id).limit(1))
        session.add(DefaultModelRow(id=1, name=FIRST_DEFAULT_MODEL if upgraded else DEFAULT_MODEL))


def find_version(session: Session, model: str) -> ModelVersionRow | None:
    """`NAME` means the promoted version, and `NAME@VERSION` any that is not deleted."""
    if pinned := re.fullmatch(r"(.+)@([0-9]{1,9})", model):
        wanted = (ModelVersionRow.name == pinned[1]) & (ModelVersionRow.version == int(pinned[2]))
    else:
        wanted = (ModelVersionRow.name == model) & ModelVersionRow.promoted
    return session.scalar(select(ModelVersionRow).where(wanted, EXISTS))


def find_default(session: Session) -> ModelVersionRow:
    row = find_version(session, default_name(session))
    assert row is not None  # The default's name cannot be withdrawn.
    return row


@contextlib.contextmanager
def stored(backend: Backend, folder: Path, card: ModelCard) -> Iterator[str]:
    """Copy a model's files into the store. They stay if the block calls `add_version` with the
    owner that it is given."""
    with references.temporary(backend, (file.sha256 for file in card.files)) as owner:
        for file in card.files:
            backend.blobs.put(file.sha256, io.BytesIO(read_file(folder, file)))
        yield owner


def add_version(session: Session, owner: str, name: str, card: ModelCard) -> ModelVersionRow:
    """The name's next version, unpromoted. Call in an exclusive transaction."""
    latest = select(func.max(ModelVersionRow.version)).where(ModelVersionRow.name == name)
    row = ModelVersionRow(
        id=owner,
        name=name,
        version=(session.scalar(latest) or 0) + 1,
        digest=card.digest,
        card=card.model_dump(mode="json"),
        promoted=False,
        private=False,
        consent_withdrawn=False,
    )
    references.make_permanent(session, owner)
    session.add(row)
    session.flush()
    return row


def make_promoted(session: Session, row: ModelVersionRow) -> None:
    """Call in an exclusive transaction."""
    others = (ModelVersionRow.name == row.name) & (ModelVersionRow.id != row.id)
    session.execute(update(ModelVersionRow).where(others).values(promoted=False))
    row.promoted, row.promoted_at, row.private, row.rolled_back_at = True, now(), False, None


def fetch_version(backend: Backend, version_id: str, folder: Path) -> Path:
    """Write a version out as a model's folder."""
    with backend.db.read() as session:
        card = ModelCard.model_validate(session.get_one(ModelVersionRow, version_id).card)
    folder.mkdir(exist_ok=True)
    for file in card.files:
        (folder / file.name).write_bytes(backend.blobs.read(file.sha256))
    (folder / CARD_FILE).write_text(card.model_dump_json(), "utf-8")
    return folder
