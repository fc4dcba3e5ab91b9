"""Revisions: new episodes from an old one's images, which are not sent or embedded again."""

from dataclasses import replace

from sqlalchemy import select

from hardshot.actions.episodes import find_episode
from hardshot.actions.keys import Caller
from hardshot.actions.uploads import Parent, UploadRequest, admit, create_episode
from hardshot.core.backend import Backend
from hardshot.core.dispatch import Dispatcher
from hardshot.core.errors import InvalidError
from hardshot.core.tables import ImageRow
from hardshot.intake.changes import apply_changes
from hardshot.intake.manifest import Image
from hardshot.schemas import Revision


def read_parent(backend: Backend, caller: Caller, episode_id: str) -> Parent:
    with backend.db.read() as session:
        rows = session.scalars(select(ImageRow).where(ImageRow.episode_id == episode_id)).all()
        row = find_episode(session, caller, episode_id)  # Still there, so those were all of them.
    return Parent(
        id=row.id,
        name=row.name,
        model=f"{row.model_version.name}@{row.model_version.version}",
        benchmark=row.benchmark,
        images=[Image(r.file, r.role, r.label, r.key, r.size) for r in rows],
    )


def change_episode(
    backend: Backend, dispatcher: Dispatcher, request: UploadRequest, changes: Revision
) -> str:
    """Returns the id of the revision."""
    assert request.parent is not None
    if request.model and changes.model and request.model != changes.model:
        raise InvalidError(
            "conflicting_changes",
            f"The URL names the model {request.model} and the body {changes.model}. Name one.",
        )
    manifest = apply_changes(request.parent.images, changes, backend.settings)
    request = replace(request, model=request.model or changes.model)
    return create_episode(backend, dispatcher, request, admit(backend, request), manifest)
