"""The explain job: from one query of an episode that has a result, to its stored heat map."""

from collections.abc import Callable

from sqlalchemy import select, update

from hardshot.db.tables import EpisodeRow, ExplanationRow, ImageRow
from hardshot.jobs import lifecycle
from hardshot_models.embedding.embedder import Embedded
from hardshot_models.inference.predictor import Predictor
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.cache import embed_images


def explain(attempt: Attempt, load: Callable[[str], Predictor], slice_seconds: float) -> None:
    backend = attempt.backend
    with backend.db.read() as session:
        if (row := session.get(ExplanationRow, attempt.claim.job_id)) is None:
            raise lifecycle.ClaimLostError
        episode = session.get_one(EpisodeRow, row.episode_id)
        query = session.get_one(ImageRow, (episode.id, row.position))
        support = session.scalars(
            select(ImageRow).filter_by(episode_id=episode.id, role="support")
        ).all()
    predictor = load(episode.model_version_id)
    embeddings = embed_images(
        attempt, [(predictor.embed_support, support)], lambda *_: None, slice_seconds=slice_seconds
    )
    classes: dict[str, list[Embedded]] = {}
    for image in support:
        classes.setdefault(str(image.label), []).append(embeddings[image.key])
    explanation = predictor.fit(classes).explain(
        backend.blobs.read(query.key), row.label, row.against
    )
    with backend.db.write() as session:
        lifecycle.succeed(session, attempt.claim)
        session.execute(
            update(ExplanationRow)
            .filter_by(id=row.id)
            .values(heat_map=explanation.heat_map.tolist())
        )
