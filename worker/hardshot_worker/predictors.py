"""The model versions that a worker keeps warm, and their reference losses."""

import functools
from collections.abc import Callable

import torch

from hardshot.core.backend import Backend
from hardshot.core.database import insert
from hardshot.core.tables import ModelVersionRow, ReferenceRow
from hardshot_models.card import ModelCard
from hardshot_models.predictor import Predictor

_KEPT_WARM = 8


class Predictors:
    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._backend, self._device = backend, device
        self.get = functools.lru_cache(maxsize=_KEPT_WARM)(self._load)

    def _load(self, version_id: str) -> Predictor:
        with self._backend.db.read() as session:
            card = ModelCard.model_validate(session.get_one(ModelVersionRow, version_id).card)
        return Predictor(
            card,
            read=lambda file: self._backend.blobs.read(file.sha256),
            device=self._device,
            cache=functools.partial(self._losses, version_id),
        )

    def _losses(self, version_id: str, key: str, compute: Callable[[], list[float]]) -> list[float]:
        """In the database, so that every worker ranks an episode among the very same losses."""
        with self._backend.db.read() as session:
            if row := session.get(ReferenceRow, (version_id, key)):
                return row.losses
        values = {"model_version_id": version_id, "key": key, "losses": compute()}
        with self._backend.db.write() as session:
            session.execute(insert(session, ReferenceRow).values(values).on_conflict_do_nothing())
            return session.get_one(ReferenceRow, (version_id, key)).losses
