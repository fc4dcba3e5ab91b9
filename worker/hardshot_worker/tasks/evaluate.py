"""The evaluate job: from an episode's stored images to its stored result."""

import contextlib
from collections import Counter
from collections.abc import Sequence

import torch
from pydantic_core import to_json
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from hardshot.db.scores import ScoreRow, microseconds
from hardshot.db.tables import EpisodeRow, ImageRow
from hardshot.errors import InvalidError
from hardshot.jobs import lifecycle, tasks
from hardshot.schemas import Effect, Result
from hardshot.storage import references, scores
from hardshot_models.analysis.outcome import solve
from hardshot_models.classifier import FittedClassifier
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.inspector import Inspector
from hardshot_models.predictor import Predictor
from hardshot_models.spec.catalogue import Effort
from hardshot_models.task import Example, Task, copy_groups
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.batching import waiting_images
from hardshot_worker.embedding.cache import embed_images
from hardshot_worker.tasks import effects
from hardshot_worker.tasks.diagnosis import earlier
from hardshot_worker.tasks.predictors import SLICE_SECONDS, Predictors
from hardshot_worker.tasks.results import render
from hardshot_worker.tasks.second_look import SecondLook
from hardshot_worker.tasks.threads import threads_for


def evaluate(attempt: Attempt, predictors: Predictors) -> None:
    backend, episode_id = attempt.backend, attempt.claim.job_id
    with backend.db.read() as session:
        episode = session.get(EpisodeRow, episode_id)
        listed = select(ImageRow).where(ImageRow.episode_id == episode_id)
        images = session.scalars(listed.order_by(ImageRow.position)).all()
    if episode is None or not images:
        raise lifecycle.ClaimLostError

    # The job refers to the images too, so that deleting the episode leaves no thumbnail behind.
    with contextlib.ExitStack() as held:
        with attempt.uninterrupted(len(images)):
            owner = held.enter_context(references.temporary(backend, (i.key for i in images)))
        # Renewing the lease proves that no image was deleted before we referenced it.
        with backend.db.write() as session:
            lifecycle.renew(session, attempt.claim, backend.settings.lease_seconds)
        setup = episode.setup
        predictor = predictors.get(attempt, episode.model_version_id, region=setup.region)
        look = SecondLook(attempt, predictors, images)
        encoder = (
            predictor.lasting_encoder(episode.effort)
            if setup.normal
            else _encoder_for(attempt, predictor, episode.effort, images, look)
        )

        def fill(room: int) -> list[str]:
            most = max(len(images), lifecycle.SHORT_JOB)  # This episode waits for their decoding.
            version_id = episode.model_version_id
            return waiting_images(backend, owner, version_id, encoder.digest, min(room, most))

        embeddings = embed_images(
            attempt,
            encoder,
            images,
            lambda session, done, _: lifecycle.advance(session, attempt.claim, done),
            slice_seconds=SLICE_SECONDS,
            fill=fill if setup.is_plain and _shares_batches(attempt, predictors.device) else None,
        )
        support, queries = (
            [
                Example(i.file, embeddings[i.key], i.label, look.source(i.key))
                for i in images
                if i.role == role
            ]
            for role in ("support", "query")
        )
        support.sort(key=lambda image: str(image.label))  # The result lists its classes so.
        with attempt.uninterrupted(len(images)):
            task = Task(support, effort=episode.effort)
            outcome, reference = _solve(predictor, episode, task, queries)
            result = render(outcome, encoder.runtime.name)
            if setup.is_plain:
                earlier.add_finding(
                    attempt, predictors, predictor, encoder, episode, images, embeddings, result
                )
            lines = b"\n".join(map(to_json, result.predictions or []))
            key = references.put(backend, owner, lines)
        shots = Counter(image.label for image in support)
        score = _score(episode, result, shots)

        def group_copies(keys: list[str]) -> list[int]:
            some = [Example(key, embeddings[key]) for key in keys]
            return copy_groups(support + some)[len(support) :]

        parent = effects.stored_answers(backend, episode.parent_id) if episode.parent_id else None
        answers = effects.Answers.of(images, outcome.predictions or [], setup.normal)
        effect = effects.compare(parent, answers, group_copies) if parent else None
        _store(attempt, result, key, score, reference, effect)
    # After the commit, so that of two episodes that finish together, one sees the other.
    if episode.parent_id and not parent:
        effects.record(backend, episode.parent_id, episode_id, group_copies)
    for revision_id in effects.finished_revisions(backend, episode_id):
        effects.record(backend, episode_id, revision_id, group_copies)


def _solve(
    predictor: Predictor, episode: EpisodeRow, task: Task, queries: Sequence[Example]
) -> tuple[Result, str | None]:
    """The result, and the key of the reference losses that it was ranked among."""
    if episode.normal:
        inspector = Inspector(
            predictor, task, episode.normal, episode.false_alarms, confirmed=episode.confirmed
        )
        return inspector.assess(queries), None
    classifier = FittedClassifier(predictor, task, queries=lambda: queries)
    with threads_for(len(task.given) + len(queries)):
        outcome = solve(classifier, queries, episode.benchmark)
    return outcome, outcome.reference_key


def _encoder_for(
    attempt: Attempt,
    predictor: Predictor,
    effort: Effort,
    images: Sequence[ImageRow],
    look: SecondLook,
) -> Encoder:
    """The encoder that every image is to get. The support may have to try `quick` for that."""
    support = [image for image in images if image.role == "support"]
    first = predictor.first_stage(effort, Counter(image.label for image in support).values())
    if effort != "auto" or first is not predictor.quick:
        return first.encoder

    def record(session: Session, done: int, fresh: int) -> None:
        if fresh:  # An earlier attempt may have gone beyond these.
            lifecycle.advance(session, attempt.claim, done)

    try:
        found = embed_images(attempt, first.encoder, support, record, slice_seconds=SLICE_SECONDS)
    except InvalidError:  # The pass over all images names every one that cannot be read.
        return first.encoder
    look.known["quick"] |= found
    with attempt.uninterrupted(len(support)), threads_for(len(support)):
        examples = (Example(i.file, found[i.key], i.label, look.source(i.key)) for i in support)
        tried = predictor.fit(Task(examples, effort="quick"))
        return first.encoder if tried.suits_quick else predictor.encoder


def _shares_batches(attempt: Attempt, device: torch.device) -> bool:
    """Whether other episodes' images may fill this one's GPU batches. They may only at its first
    attempt, or one of them could crash it every time."""
    return device.type != "cpu" and attempt.claim.attempt == 1


def _score(episode: EpisodeRow, result: Result, shots: Counter[str | None]) -> ScoreRow:
    score = ScoreRow(
        episode_id=episode.id,
        user_id=episode.user_id,
        model=episode.model_version.name,
        version=episode.model_version.version,
        uploaded=microseconds(episode.created_at),
    )
    if not episode.normal:
        hardness, forecast = result.ranked
        score.ways, score.shots = len(shots), min(shots.values())
        score.percentile, score.loss = hardness.percentile, hardness.loss
        score.accuracy = result.accuracy if hardness.source == "measured" else None
        score.forecast = forecast.accuracy
    return score


def _store(
    attempt: Attempt,
    result: Result,
    key: str,
    score: ScoreRow,
    reference: str | None,
    effect: Effect | None,
) -> None:
    """Store the result and end the job. `key` is the blob of its predictions."""
    backend, episode_id = attempt.backend, attempt.claim.job_id
    summary = result.model_dump(mode="json", exclude={"predictions"})
    with backend.db.write() as session:
        lifecycle.succeed(session, attempt.claim)
        references.add(session, episode_id, [key])
        this = update(EpisodeRow).where(EpisodeRow.id == episode_id)
        session.execute(this.values(result=summary, predictions_key=key, reference_key=reference))
        if effect:  # A result that is computed again keeps its effect if the parent has gone.
            session.execute(this.values(effect=effect.model_dump()))
        episode = session.get_one(EpisodeRow, episode_id)
        scores.add(session, episode, score)
        tasks.add_episode(session, episode)
