"""The explain job: from one query of an episode that has a result, to its stored heat map."""

import functools
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image
from sqlalchemy import select, update

from hardshot.db.tables import EpisodeRow, ExplanationRow, ImageRow
from hardshot.errors import unreadable_images
from hardshot.jobs import lifecycle
from hardshot.storage import references
from hardshot.storage.backend import Backend
from hardshot_models.analysis.heat_maps.explanation import explain_frame
from hardshot_models.analysis.heat_maps.occlusion import Floats
from hardshot_models.classifier import FittedClassifier
from hardshot_models.images import PICTURE_SIZE, Decoded, Pixels, decode_image, detail_for, paint
from hardshot_models.predictor import Predictor
from hardshot_models.spec.catalogue import Effort
from hardshot_models.spec.errors import ImageError
from hardshot_models.spec.results import Prediction
from hardshot_models.task import Example, Task, examples_of
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.cache import embed_images
from hardshot_worker.tasks.predictors import SLICE_SECONDS, Predictors
from hardshot_worker.tasks.second_look import SecondLook

_DECIMALS = 3
_JPEG_QUALITY = 85


def explain(attempt: Attempt, predictors: Predictors) -> None:
    """The job that makes a query's heat map."""
    backend = attempt.backend
    with backend.db.read() as session:
        row = session.get(ExplanationRow, attempt.claim.job_id)
        episode = row and session.get(EpisodeRow, row.episode_id)
        query = row and session.get(ImageRow, (row.episode_id, row.position))
        if not (row and episode and query):
            raise lifecycle.ClaimLostError
        listed = select(ImageRow).filter_by(episode_id=episode.id, role="support")
        support = session.scalars(listed).all()

    with references.temporary(backend, (image.key for image in [*support, query])) as owner:
        # Renewing the lease proves that no image was deleted before we referenced it.
        with backend.db.write() as session:
            lifecycle.renew(session, attempt.claim, backend.settings.lease_seconds)
        region = episode.setup.region
        if episode.normal:
            heat_map = _anomaly_map(backend, episode, query)
        else:
            predictor = predictors.get(attempt, episode.model_version_id, region=region)
            task = _task(attempt, predictors, predictor, support, episode.effort)
            frame = predictor.encoder.frame(_decode(backend, query, predictor.encoder.detail))
            alone = functools.partial(examples_of, predictor.encoder, [frame.pixels])
            classifier = FittedClassifier(predictor, task, queries=alone)
            heat_map = explain_frame(classifier, frame, row.label, row.against).heat_map
        large = _decode(backend, query, detail_for(PICTURE_SIZE, region))
        picture = large.within(region).pixels(PICTURE_SIZE)
        _store(attempt, owner, episode.id, heat_map, picture)


def _anomaly_map(backend: Backend, episode: EpisodeRow, query: ImageRow) -> Floats:
    """The one that its prediction has. It is blank for a good part."""
    with backend.blobs.open(str(episode.predictions_key)) as lines:
        own = next(p for p in map(Prediction.model_validate_json, lines) if p.file == query.file)
    return np.array(own.anomaly_map or [[0.0]])


def _task(
    attempt: Attempt,
    predictors: Predictors,
    predictor: Predictor,
    support: Sequence[ImageRow],
    effort: Effort,
) -> Task:
    embeddings = embed_images(
        attempt,
        predictor.lasting_encoder(effort),
        support,
        lambda session, done, _: lifecycle.advance(session, attempt.claim, done),
        slice_seconds=SLICE_SECONDS,
    )
    source = SecondLook(attempt, predictors, support).source
    examples = (Example(i.file, embeddings[i.key], i.label, source(i.key)) for i in support)
    return Task(examples, effort=effort)


def _decode(backend: Backend, image: ImageRow, size: int) -> Decoded:
    with backend.blobs.open(image.key) as file:
        try:
            return decode_image(file, size, backend.settings.pixel_limits, lenient=True)
        except ImageError as error:  # The limits may have been lowered since its episode ran.
            raise unreadable_images({image.file: error}) from error


def _store(attempt: Attempt, owner: str, episode_id: str, heat_map: Floats, large: Pixels) -> None:
    backend, files = attempt.backend, [_jpeg(Image.fromarray(large)), _jpeg(paint(large, heat_map))]
    picture, overlay = (references.put(backend, owner, content) for content in files)
    cells = heat_map.round(_DECIMALS).tolist()
    with backend.db.write() as session:
        lifecycle.succeed(session, attempt.claim)
        references.add(session, episode_id, [picture, overlay])
        this = update(ExplanationRow).where(ExplanationRow.id == attempt.claim.job_id)
        session.execute(this.values(heat_map=cells, picture_key=picture, overlay_key=overlay))


def _jpeg(image: Image.Image) -> bytes:
    image.save(output := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return output.getvalue()
