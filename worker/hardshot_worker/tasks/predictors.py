"""The model versions that a worker has loaded."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch
from sqlalchemy import update

from hardshot.db.database import insert
from hardshot.db.tables import (
    ModelVersionRow,
    ReferenceLossesRow,
    now,
)
from hardshot.errors import InvalidError, UnavailableError
from hardshot.storage import versions
from hardshot.storage.backend import Backend
from hardshot_models.devices import is_out_of_memory
from hardshot_models.encoders.backbones.pretrained import PretrainedBackbone
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.runtimes import candidates
from hardshot_models.predictor import Predictor
from hardshot_models.spec.card import ModelCard
from hardshot_models.spec.errors import EncoderUnavailableError
from hardshot_models.spec.setup import Box
from hardshot_worker.attempt import Attempt
from hardshot_worker.tasks.download import Downloads

SLICE_SECONDS = 5
"""How long a job embeds before another may preempt it."""
_CACHED_PREDICTORS = 8
_CACHED_CARDS = 256


class Predictors:
    """An LRU cache of loaded models."""

    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._backend, self.device = backend, device
        self._downloads = Downloads()
        self._loaded = functools.lru_cache(maxsize=_CACHED_PREDICTORS)(self._load)
        self._card = functools.lru_cache(maxsize=_CACHED_CARDS)(self._read_card)

    def get(
        self,
        attempt: Attempt,
        version_id: str,
        precision: str | None = None,
        region: Box | None = None,
    ) -> Predictor:
        """A model that embeds this region, in this precision or else in the worker's own."""
        with self._backend.db.read() as session:
            if (row := session.get_one(ModelVersionRow, version_id)).deleted_at:
                detail = f"{row.name}@{row.version} has been deleted. Revise with another model."
                raise InvalidError("unknown_model", detail)
        if pretrained := self._card(version_id).architecture.pretrained:
            self._downloads.wait_for(attempt, pretrained, "standard")
        return self._in_precision(version_id, precision).within(region)

    def get_now(
        self, version_id: str, precision: str | None = None, region: Box | None = None
    ) -> Predictor:
        """For a request, which is refused while its encoder is being downloaded."""
        if pretrained := self._card(version_id).architecture.pretrained:
            self._downloads.require(pretrained, "standard")
        return self._in_precision(version_id, precision).within(region)

    def own_precision(self, version_id: str) -> str:
        """That of the runtime that this worker tries first for a model."""
        backbone = self._loaded(version_id, None).encoder.backbone
        return candidates(backbone, self.device, self._backend.settings.runtime)[0].split("-")[1]

    def fetch_second(self, attempt: Attempt | None, encoder: Encoder) -> None:
        """Call before any use of a later stage's encoder. Only that of `thorough` may be missing.
        A job waits for its download, and a request, which has no attempt, is refused."""
        if encoder.stage != "thorough":
            return
        assert isinstance(encoder.backbone, PretrainedBackbone)
        if attempt:
            self._downloads.wait_for(attempt, encoder.backbone.pretrained, "thorough")
        else:
            self._downloads.require(encoder.backbone.pretrained, "thorough")

    @contextlib.contextmanager
    def failing_clearly(self) -> Iterator[None]:
        """Turn a missing encoder or a full GPU into an error that users can read."""
        try:
            yield
        except EncoderUnavailableError as error:
            raise UnavailableError("encoder_unavailable", str(error)) from error
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._loaded.cache_clear()
            detail = "The worker's GPU has no memory left for even one image. Try again later."
            raise UnavailableError("out_of_memory", detail) from error

    def _in_precision(self, version_id: str, precision: str | None) -> Predictor:
        """Where it is the worker's own, episodes and classifiers share one loaded model."""
        is_own = precision is None or precision == self.own_precision(version_id)
        return self._loaded(version_id, None if is_own else precision)

    def _read_card(self, version_id: str) -> ModelCard:
        with self._backend.db.read() as session:
            return ModelCard.model_validate(session.get_one(ModelVersionRow, version_id).card)

    def _load(self, version_id: str, precision: str | None) -> Predictor:
        with self._backend.db.read() as session:
            ref = session.get_one(ModelVersionRow, version_id).ref
        return Predictor(
            self._card(version_id),
            read=functools.partial(versions.read, self._backend, ref),
            device=self.device,
            cache=functools.partial(self._losses, version_id),
            runtime=self._backend.settings.runtime,
            precision=precision,
        )

    def _losses(self, version_id: str, key: str, compute: Callable[[], list[float]]) -> list[float]:
        """A benchmark's losses, cached in the database so that every worker ranks an episode among
        the same ones."""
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
