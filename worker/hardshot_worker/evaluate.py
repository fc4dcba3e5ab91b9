"""The evaluate job: from an episode's stored images to its stored result."""

import io
from collections import Counter

import torch
from pydantic_core import to_json
from sqlalchemy import select, update

from hardshot.core import holds, jobs
from hardshot.core.backend import Backend
from hardshot.core.blobs import content_key
from hardshot.core.errors import UnavailableError
from hardshot.core.tables import EpisodeRow, ImageRow, ScoreRow
from hardshot.schemas import Result
from hardshot_models.examples import Example
from hardshot_worker.attempt import Attempt
from hardshot_worker.embeddings import embed_images
from hardshot_worker.predictors import Predictors
from hardshot_worker.results import render_result


class Evaluate:
    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._predictors = Predictors(backend, device)

    def __call__(self, attempt: Attempt) -> None:
        try:
            _evaluate(attempt, self._predictors)
        except torch.OutOfMemoryError as error:
            self._predictors.get.cache_clear()
            detail = "The worker's GPU has no memory left for even one image. Try again later."
            raise UnavailableError("out_of_memory", detail) from error


def _evaluate(attempt: Attempt, predictors: Predictors) -> None:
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
        embeddings = embed_images(
            attempt,
            predictor.embed,
            images,
            lambda session, done, _: jobs.advance(session, attempt.claim, done),
        )
        support, queries = (
            [Example(i.file, embeddings[i.key], i.label) for i in images if i.role == role]
            for role in ("support", "query")
        )
        outcome = predictor.solve(support, queries, episode.benchmark)
        result = render_result(outcome, queries)
        score = _score(episode, result, Counter(image.label for image in support))
        _store(attempt, holder, result, score, outcome.hardness.reference.key)


def _score(episode: EpisodeRow, result: Result, shots: Counter[str | None]) -> ScoreRow:
    hardness = result.hardness
    return ScoreRow(
        episode_id=episode.id,
        user_id=episode.user_id,
        model=episode.model_version.name,
        day=episode.created_at.toordinal(),
        ways=len(shots),
        shots=min(shots.values()),
        percentile=hardness.percentile,
        loss=hardness.loss,
        accuracy=result.accuracy if hardness.source == "measured" else None,
        forecast=result.forecast.accuracy,
    )


def _store(attempt: Attempt, holder: str, result: Result, score: ScoreRow, reference: str) -> None:
    backend, episode_id = attempt.backend, attempt.claim.job_id
    content = b"\n".join(map(to_json, result.predictions or []))
    key = content_key(content)
    with backend.db.write() as session:
        holds.hold(session, holder, [key])
    backend.blobs.put(key, io.BytesIO(content))
    summary = result.model_dump(mode="json", exclude={"predictions"})
    with backend.db.write() as session:
        jobs.succeed(session, attempt.claim)
        holds.hold(session, episode_id, [key])
        this = update(EpisodeRow).where(EpisodeRow.id == episode_id)
        session.execute(this.values(result=summary, predictions_key=key, reference_key=reference))
        session.add(score)
