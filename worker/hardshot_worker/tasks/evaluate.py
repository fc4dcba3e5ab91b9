"""The evaluate job: from an episode's stored images to its stored result."""

import functools
import io
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch
from pydantic_core import to_json
from sqlalchemy import select, update

from hardshot.db.database import insert
from hardshot.db.tables import (
    EpisodeRow,
    ImageRow,
    ModelVersionRow,
    ReferenceLossesRow,
    ScoreRow,
    now,
)
from hardshot.errors import InvalidError, UnavailableError
from hardshot.jobs import lifecycle
from hardshot.jobs.kinds import EXPLAIN
from hardshot.schemas import Result
from hardshot.storage import references
from hardshot.storage.backend import Backend
from hardshot.storage.blobs import content_key
from hardshot_models.embedding.embedder import Embedder
from hardshot_models.inference.examples import Example
from hardshot_models.inference.outcome import Hardness, Outcome
from hardshot_models.inference.predictor import Predictor
from hardshot_models.spec.card import ModelCard
from hardshot_models.spec.errors import EncoderUnavailableError
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.batching import waiting_images
from hardshot_worker.embedding.cache import embed_images
from hardshot_worker.tasks.download import Downloads
from hardshot_worker.tasks.explain import explain
from hardshot_worker.tasks.trial import try_other_model

_CACHED_PREDICTORS = 8
_CACHED_CARDS = 256
_SIGNIFICANT_DIGITS = 9
_SLICE_SECONDS = 5


class Predictors:
    """The model versions that a worker has loaded, and their reference losses."""

    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._backend, self.device = backend, device
        self._downloads = Downloads()
        self.loaded = functools.lru_cache(maxsize=_CACHED_PREDICTORS)(self._load)
        self._card = functools.lru_cache(maxsize=_CACHED_CARDS)(self._read_card)

    def get(self, attempt: Attempt, version_id: str) -> Predictor:
        with self._backend.db.read() as session:
            if (row := session.get_one(ModelVersionRow, version_id)).deleted_at:
                detail = f"{row.name}@{row.version} has been deleted. Revise with another model."
                raise InvalidError("unknown_model", detail)
        if pretrained := self._card(version_id).architecture.pretrained:
            self._downloads.wait_for(attempt, pretrained)
        return self.loaded(version_id)

    def named(self, name: str) -> Predictor | None:
        """The version that a model's name means now, without waiting for its encoder."""
        promoted = select(ModelVersionRow.id).filter_by(name=name, promoted=True)
        with self._backend.db.read() as session:
            version_id = session.scalar(promoted)
        return self.loaded(version_id) if version_id else None

    def promoted(self) -> dict[str, ModelCard]:
        """The card of the version that each model's name means now."""
        listed = select(ModelVersionRow.name, ModelVersionRow.id).where(ModelVersionRow.promoted)
        with self._backend.db.read() as session:
            versions = session.execute(listed).all()
        return {name: self._card(version_id) for name, version_id in versions}

    def _read_card(self, version_id: str) -> ModelCard:
        with self._backend.db.read() as session:
            return ModelCard.model_validate(session.get_one(ModelVersionRow, version_id).card)

    def _load(self, version_id: str) -> Predictor:
        return Predictor(
            self._card(version_id),
            read=lambda file: self._backend.blobs.read(file.sha256),
            device=self.device,
            cache=functools.partial(self._losses, version_id),
            runtime=self._backend.settings.runtime,
        )

    def _losses(self, version_id: str, key: str, compute: Callable[[], list[float]]) -> list[float]:
        """In the database, so that every worker ranks an episode among the very same losses."""
        with self._backend.db.write() as session:
            this = update(ReferenceLossesRow).filter_by(model_version_id=version_id, key=key)
            if losses := session.scalar(
                this.values(used_at=now()).returning(ReferenceLossesRow.losses)
            ):
                return list(losses)
        values = {"model_version_id": version_id, "key": key, "losses": compute()}
        with self._backend.db.write() as session:
            session.execute(
                insert(session, ReferenceLossesRow).values(values).on_conflict_do_nothing()
            )
            return session.get_one(ReferenceLossesRow, (version_id, key)).losses


class Evaluate:
    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._predictors = Predictors(backend, device)

    def __call__(self, attempt: Attempt) -> None:
        try:
            if attempt.claim.kind == EXPLAIN:
                explain(attempt, functools.partial(self._predictors.get, attempt), _SLICE_SECONDS)
            else:
                _evaluate(attempt, self._predictors)
        except EncoderUnavailableError as error:
            raise UnavailableError("encoder_unavailable", str(error)) from error
        except torch.OutOfMemoryError as error:
            self._predictors.loaded.cache_clear()
            detail = "The worker's GPU has no memory left for even one image. Try again later."
            raise UnavailableError("out_of_memory", detail) from error


def _evaluate(attempt: Attempt, predictors: Predictors) -> None:
    backend, episode_id = attempt.backend, attempt.claim.job_id
    with backend.db.read() as session:
        episode = session.get(EpisodeRow, episode_id)
        listed = select(ImageRow).where(ImageRow.episode_id == episode_id)
        images = session.scalars(listed.order_by(ImageRow.position)).all()
    if episode is None or not images:
        raise lifecycle.ClaimLostError

    # The job refers to the images too, so that deleting the episode leaves no thumbnail behind.
    with references.temporary(backend, (image.key for image in images)) as owner:
        with backend.db.write() as session:  # Still ours, so nothing went before it was referenced.
            lifecycle.renew(session, attempt.claim, backend.settings.lease_seconds)
        predictor = predictors.get(attempt, episode.model_version_id)

        def fill(room: int) -> list[str]:
            version_id, digest = episode.model_version_id, predictor.embed.digest
            most = max(len(images), lifecycle.SHORT_JOB)  # This episode waits for their decoding.
            return waiting_images(backend, owner, version_id, digest, min(room, most))

        embeddings = embed_images(
            attempt,
            _by_embedder(predictor, images),
            lambda session, done, _: lifecycle.advance(session, attempt.claim, done),
            slice_seconds=_SLICE_SECONDS,
            fill=fill if _shares_batches(attempt, predictors.device) else None,
        )
        support, queries = (
            [Example(i.file, embeddings[i.key], i.label) for i in images if i.role == role]
            for role in ("support", "query")
        )
        others = predictors.promoted()
        try_other = functools.partial(
            try_other_model, attempt, images, predictor.card, others, predictors.named
        )
        outcome = predictor.solve(support, queries, episode.benchmark, others, try_other)
        result = _render(outcome, queries, predictor.embed.runtime.name)
        score = _score(episode, result, Counter(image.label for image in support))
        _store(attempt, owner, result, score, outcome.hardness.reference.key)


def _by_embedder(
    predictor: Predictor, images: Sequence[ImageRow]
) -> list[tuple[Embedder, Sequence[ImageRow]]]:
    if predictor.embed_support is predictor.embed:
        return [(predictor.embed, images)]
    support = [image for image in images if image.role == "support"]
    return [(predictor.embed_support, support), (predictor.embed, images)]


def _shares_batches(attempt: Attempt, device: torch.device) -> bool:
    """Only at the first attempt, or another episode's image could crash this one every time."""
    return device.type != "cpu" and attempt.claim.attempt == 1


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


def _store(attempt: Attempt, owner: str, result: Result, score: ScoreRow, reference: str) -> None:
    backend, episode_id = attempt.backend, attempt.claim.job_id
    content = b"\n".join(map(to_json, result.predictions or []))
    key = content_key(content)
    with backend.db.write() as session:
        references.add(session, owner, [key])
    backend.blobs.put(key, io.BytesIO(content))
    summary = result.model_dump(mode="json", exclude={"predictions"})
    with backend.db.write() as session:
        lifecycle.succeed(session, attempt.claim)
        references.add(session, episode_id, [key])
        this = update(EpisodeRow).where(EpisodeRow.id == episode_id)
        session.execute(this.values(result=summary, predictions_key=key, reference_key=reference))
        session.add(score)


def _render(outcome: Outcome, queries: Sequence[Example], runtime: str) -> Result:
    predictions = [
        {
            "file": query.file,
            "label": outcome.labels[row],
            "true_label": query.label,
            "probabilities": dict(
                sorted(zip(outcome.classes, outcome.probabilities[row], strict=True))
            ),
            "label_set": outcome.label_sets[row],
            "unknown": outcome.unknown[row],
            "novelty": outcome.novelty[row],
            "nearest_support": outcome.nearest_support[row],
        }
        for row, query in enumerate(queries)
    ]
    result = {
        "hardness": _hardness(outcome.hardness),
        "measured": outcome.measured and asdict(outcome.measured),
        "forecast": asdict(outcome.forecast),
        "findings": [asdict(finding) for finding in outcome.findings],
        "balanced_accuracy": outcome.balanced_accuracy,
        "by_class": {name: asdict(outcome.by_class[name]) for name in sorted(outcome.by_class)},
        "runtime": runtime,
        "predictions": predictions,
    }
    return Result.model_validate(_rounded(result))


def _hardness(hardness: Hardness) -> dict[str, Any]:
    reference = hardness.reference
    return {
        "source": hardness.source,
        "loss": hardness.loss,
        "percentile": hardness.percentile,
        "reference": {
            "benchmark": reference.benchmark,
            "split": "test",
            "domains": reference.domains,
            "ways": reference.shape.ways,
            "shots": reference.shape.shots,
            "queries": reference.shape.queries,
            "episodes": len(reference.losses),
            "exact": reference.exact,
        },
    }


def _rounded(value: Any) -> Any:
    """Without the last digits, which depend on the order of summation."""
    match value:
        case float():
            return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
        case dict():
            return {key: _rounded(each) for key, each in value.items()}
        case list() | tuple():
            return [_rounded(each) for each in value]
    return value
