"""A typed client for a Hardshot service.

>>> with Client() as client:
...     episode = client.predict("my-episode/")
...     print(episode.result.hardness)
"""

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote

from hardshot.client._admin import AdminClient
from hardshot.client._connection import Connection, HardshotError
from hardshot.client._fixes import combined
from hardshot.schemas import (
    Episode,
    EpisodeImage,
    Finding,
    Fix,
    Forecast,
    Key,
    ModelVersion,
    NewKey,
    Page,
    Prediction,
    Problem,
    Result,
    Status,
)
from hardshot.schemas.admin import Comparison, Dataset, TrainingJob, Worker
from hardshot_models.spec.progress import ProgressCallback, silent

__all__ = [
    "Client",
    "Comparison",
    "Dataset",
    "Episode",
    "EpisodeImage",
    "Finding",
    "Fix",
    "Forecast",
    "HardshotError",
    "Key",
    "ModelVersion",
    "NewKey",
    "Prediction",
    "Problem",
    "Result",
    "TrainingJob",
    "Worker",
]


class Client(AdminClient):
    """Left out, `url` and `api_key` are HARDSHOT_URL and HARDSHOT_API_KEY, or else those of the
    service on this machine. `timeout` is the seconds to wait for any one answer."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, timeout: float = 300
    ) -> None:
        super().__init__(Connection(url, api_key, timeout))
        self.url = self._connection.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def predict(
        self,
        path: str | Path,
        *,
        model: str | None = None,
        benchmark: str | None = None,
        name: str | None = None,
        progress: ProgressCallback = silent,
    ) -> Episode:
        """Upload a folder or zip and wait for its result. Raises if the episode fails."""
        queued = self.upload(path, model=model, benchmark=benchmark, name=name, progress=progress)
        return self._result_of(queued, progress)

    def upload(
        self,
        path: str | Path,
        *,
        model: str | None = None,
        benchmark: str | None = None,
        name: str | None = None,
        idempotency_key: str | None = None,
        progress: ProgressCallback = silent,
    ) -> Episode:
        """Upload a folder or zip, without waiting for the result."""
        params = {"model": model, "benchmark": benchmark, "name": name}
        return self._upload("/v1/episodes", Path(path), params, progress, idempotency_key)

    def add_images(
        self,
        episode_id: str,
        path: str | Path,
        *,
        append: bool = False,
        model: str | None = None,
        benchmark: str | None = None,
        name: str | None = None,
        progress: ProgressCallback = silent,
    ) -> Episode:
        """Revise an episode with a folder or zip, and wait for the result.

        Its `support/` is added. Its `query/`, or all of a folder that has neither, replaces the
        old queries, or joins them under `append`.
        """
        queries = "append" if append else None
        params = {"model": model, "benchmark": benchmark, "name": name, "queries": queries}
        queued = self._upload(f"{_episode(episode_id)}/revisions", Path(path), params, progress)
        return self._result_of(queued, progress)

    def revise(
        self,
        episode_id: str,
        *,
        fixes: Iterable[Fix | None] = (),
        drop: Iterable[str] = (),
        labels: Mapping[str, str | None] | None = None,
        move_to_support: Iterable[str] = (),
        model: str | None = None,
        benchmark: str | None = None,
        name: str | None = None,
        progress: ProgressCallback = silent,
    ) -> Episode:
        """Revise an episode without uploading anything, and wait for the result.

        `fixes` are those of its findings. Where they name a file that the other arguments name
        too, the other arguments win.
        """
        changes = combined(filter(None, fixes), list(drop), labels or {}, list(move_to_support))
        response = self._send(
            "POST",
            f"{_episode(episode_id)}/revisions",
            params={"model": model, "benchmark": benchmark, "name": name},
            headers=_once(),
            json=changes,
        )
        return self._result_of(Episode.model_validate_json(response.content), progress)

    def wait(
        self, episode_id: str, *, timeout: float | None = None, progress: ProgressCallback = silent
    ) -> Episode:
        """The episode once it has succeeded or failed. Raises TimeoutError after `timeout`."""
        started = time.monotonic()
        while True:
            response = self._send("GET", _episode(episode_id), headers={"Prefer": "wait=1"})
            episode = Episode.model_validate_json(response.content)
            task = "Waiting for a worker" if episode.status == "queued" else "Reading images"
            progress(task, episode.progress.done, episode.progress.total)
            if episode.finished:
                return episode
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"The episode {episode_id} is still {episode.status}.")

    def get_episode(self, episode_id: str, *, predictions: bool = True) -> Episode:
        response = self._send("GET", _episode(episode_id), params={"predictions": predictions})
        return Episode.model_validate_json(response.content)

    def list_episodes(
        self, *, name: str | None = None, status: Status | None = None, model: str | None = None
    ) -> Iterator[Episode]:
        """Newest first, without predictions."""
        return self._connection.pages(
            "/v1/episodes", Page[Episode], name=name, status=status, model=model
        )

    def newest_episode(self, name: str) -> Episode:
        """Your own newest episode of this name that has not failed, without predictions."""
        for episode in self._connection.pages(
            "/v1/episodes", Page[Episode], name=name, mine=True, limit=5
        ):
            if episode.name == name and episode.status != "failed":
                return episode
        raise HardshotError(
            "episode_not_found",
            f"You have no episode named '{name}', or only failed ones. "
            "Name one as you upload it: hardshot predict FOLDER --name NAME.",
        )

    def list_images(self, episode_id: str) -> list[EpisodeImage]:
        return list(
            self._connection.pages(f"{_episode(episode_id)}/images", Page[EpisodeImage], limit=1000)
        )

    def predictions_csv(self, episode_id: str) -> str:
        return self._send("GET", f"{_episode(episode_id)}/predictions.csv").text

    def delete_episode(self, episode_id: str) -> None:
        self._send("DELETE", _episode(episode_id))

    def list_models(self) -> list[ModelVersion]:
        return list(self._connection.pages("/v1/models", Page[ModelVersion]))

    def _upload(
        self,
        route: str,
        path: Path,
        params: dict[str, str | None],
        progress: ProgressCallback,
        idempotency_key: str | None = None,
    ) -> Episode:
        response = self._connection.send_zip(route, path, params, _once(idempotency_key), progress)
        return Episode.model_validate_json(response.content)

    def _result_of(self, queued: Episode, progress: ProgressCallback) -> Episode:
        episode = self.wait(queued.id, progress=progress)
        if episode.error:
            raise HardshotError(episode.error.code, episode.error.detail, episode.error)
        return episode


def _episode(episode_id: str) -> str:
    return f"/v1/episodes/{quote(episode_id, safe='')}"


def _once(idempotency_key: str | None = None) -> dict[str, str]:
    """The header that makes a request safe to send again."""
    return {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
