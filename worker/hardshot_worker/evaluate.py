"""The evaluate job: from an episode's stored images to its stored result."""

import dataclasses
import io
from collections.abc import Sequence

from pydantic_core import to_json
from sqlalchemy import select, update

from hardshot import schemas
from hardshot.core import holds, jobs
from hardshot.core.blobs import content_key
from hardshot.core.tables import EpisodeRow, ImageRow
from hardshot_models.predictor import Embedding, Hardness, Outcome
from hardshot_worker.attempt import Attempt
from hardshot_worker.embeddings import embed_images
from hardshot_worker.predictors import Predictors


def evaluate(attempt: Attempt, predictors: Predictors) -> None:
    backend, episode_id = attempt.backend, attempt.claim.job_id
    with backend.db.read() as session:
        episode = session.get(EpisodeRow, episode_id)
        listed = select(ImageRow).where(ImageRow.episode_id == episode_id)
        images = session.scalars(listed.order_by(ImageRow.position)).all()
    if episode is None or not images:
        raise jobs.ClaimLostError

    # The job holds the images too, so that deleting the episode leaves no thumbnail behind.
    with holds.holding(backend, (image.key for image in images)) as holder:
        with backend.db.write() as session:  # Still ours, so nothing went before it was held.
            jobs.renew(session, attempt.claim, backend.settings.lease_seconds)
        predictor = predictors.get(episode.model_version_id)
        embeddings = embed_images(attempt, predictor, images)
        support: dict[str, list[Embedding]] = {name: [] for name in episode.classes}
        for image in images:
            if image.role == "support" and image.label is not None:
                support[image.label].append(embeddings[image.key])
        queries = [image for image in images if image.role == "query"]
        outcome = predictor.solve(
            support,
            [embeddings[query.key] for query in queries],
            [query.label for query in queries],
            episode.benchmark,
        )
        _store(attempt, holder, outcome, queries)


def _store(attempt: Attempt, holder: str, outcome: Outcome, queries: Sequence[ImageRow]) -> None:
    backend, episode_id = attempt.backend, attempt.claim.job_id
    content = to_json(_predictions(outcome, queries))
    key = content_key(content)
    with backend.db.write() as session:
        holds.hold(session, holder, [key])
    backend.blobs.put(key, io.BytesIO(content))
    result = _summary(outcome).model_dump(mode="json", exclude={"predictions"})
    with backend.db.write() as session:
        jobs.succeed(session, attempt.claim)
        holds.hold(session, episode_id, [key])
        this = update(EpisodeRow).where(EpisodeRow.id == episode_id)
        session.execute(this.values(result=result, predictions_key=key))


def _predictions(outcome: Outcome, queries: Sequence[ImageRow]) -> list[schemas.Prediction]:
    return [
        schemas.Prediction(
            file=query.file,
            label=label,
            true_label=query.label,
            probabilities=dict(zip(outcome.classes, map(_rounded, row), strict=True)),
        )
        for query, label, row in zip(queries, outcome.labels, outcome.probabilities, strict=True)
    ]


def _summary(outcome: Outcome) -> schemas.Result:
    measured = None
    if outcome.measured:
        values = dataclasses.asdict(outcome.measured)
        measured = schemas.Measured.model_validate({k: _rounded(v) for k, v in values.items()})
    hardness = _hardness(outcome.hardness) if outcome.hardness else None
    return schemas.Result(hardness=hardness, measured=measured)


def _hardness(hardness: Hardness) -> schemas.Hardness:
    reference = hardness.reference
    return schemas.Hardness(
        source="measured",
        loss=_rounded(hardness.loss),
        percentile=_rounded(hardness.percentile),
        reference=schemas.Reference(
            benchmark=reference.benchmark,
            split="test",
            domains=reference.domains,
            ways=reference.shape.ways,
            shots=list(reference.shape.shots),
            queries=list(reference.shape.queries),
            episodes=len(reference.losses),
            exact=reference.exact,
        ),
    )


def _rounded(value: float) -> float:
    """Nine significant digits: all that is real, and none of the order of summation."""
    return float(f"{value:.9g}")
