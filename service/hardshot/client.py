"""A typed client for a Hardshot service.

>>> with Client() as client:
...     episode = client.predict("my-episode/")
...     print(episode.result.hardness)
"""

import contextlib
import functools
import os
import tempfile
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Self, TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic import BaseModel, ValidationError

from hardshot.core.settings import DEFAULT_HOST, DEFAULT_PORT, Settings, load_settings
from hardshot.schemas import (
    Episode,
    EpisodeImage,
    Key,
    ModelVersion,
    NewKey,
    Page,
    Prediction,
    Problem,
    Result,
    Status,
)
from hardshot_models.images import is_clutter
from hardshot_models.progress import Progress, silent

__all__ = [
    "Client",
    "Episode",
    "EpisodeImage",
    "HardshotError",
    "Key",
    "ModelVersion",
    "NewKey",
    "Prediction",
    "Problem",
    "Result",
]

_Item = TypeVar("_Item", bound=BaseModel)
_RETRY_AFTER_SECONDS = (0.5, 1, 2)
_CHUNK_BYTES = 2**18


class HardshotError(Exception):
    """The service refused a request, failed an episode, or could not be reached."""

    def __init__(self, code: str, detail: str, problem: Problem | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.problem = problem
        """What the service said, if it said anything."""

    @classmethod
    def _of(cls, problem: Problem) -> Self:
        return cls(problem.code, problem.detail, problem)


class Client:
    """Left out, `url` and `api_key` are HARDSHOT_URL and HARDSHOT_API_KEY, or else those of the
    service on this machine. `timeout` is the seconds to wait for any one answer."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, timeout: float = 300
    ) -> None:
        settings = load_settings()
        self.url = (url or settings.url or _local_url(settings)).rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise HardshotError("bad_url", f"'{self.url}' must start with http:// or https://.")
        key = api_key or _configured_key(settings, self.url)
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=10),
            trust_env=not _is_loopback(self.url),  # No proxy can reach this machine's loopback.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def predict(
        self,
        path: str | Path,
        *,
        model: str | None = None,
        benchmark: str | None = None,
        name: str | None = None,
        progress: Progress = silent,
    ) -> Episode:
        """Upload a folder or zip and wait for its result. Raises if the episode fails."""
        queued = self.upload(path, model=model, benchmark=benchmark, name=name, progress=progress)
        episode = self.wait(queued.id, progress=progress)
        if episode.error:
            raise HardshotError._of(episode.error)
        return episode

    def upload(
        self,
        path: str | Path,
        *,
        model: str | None = None,
        benchmark: str | None = None,
        name: str | None = None,
        idempotency_key: str | None = None,
        progress: Progress = silent,
    ) -> Episode:
        """Upload a folder or zip, without waiting for the result."""
        with _as_zip(Path(path)) as archive:
            size = archive.seek(0, os.SEEK_END)
            response = self._send(
                "POST",
                "/v1/episodes",
                params={"model": model, "benchmark": benchmark, "name": name},
                headers={
                    "Content-Type": "application/zip",
                    "Content-Length": str(size),
                    "Idempotency-Key": idempotency_key or uuid.uuid4().hex,
                },
                body=functools.partial(_chunks, archive, size, progress),
            )
        return Episode.model_validate_json(response.content)

    def wait(
        self, episode_id: str, *, timeout: float | None = None, progress: Progress = silent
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
        return self._list("/v1/episodes", Page[Episode], name=name, status=status, model=model)

    def list_images(self, episode_id: str) -> list[EpisodeImage]:
        return list(self._list(f"{_episode(episode_id)}/images", Page[EpisodeImage]))

    def predictions_csv(self, episode_id: str) -> str:
        return self._send("GET", f"{_episode(episode_id)}/predictions.csv").text

    def delete_episode(self, episode_id: str) -> None:
        self._send("DELETE", _episode(episode_id))

    def list_models(self) -> list[ModelVersion]:
        return list(self._list("/v1/models", Page[ModelVersion]))

    def create_key(self, user: str, *, admin: bool = False) -> NewKey:
        response = self._send("POST", "/v1/admin/keys", json={"user": user, "admin": admin})
        return NewKey.model_validate_json(response.content)

    def list_keys(self) -> list[Key]:
        return list(self._list("/v1/admin/keys", Page[Key]))

    def revoke_key(self, key_id: str) -> None:
        self._send("DELETE", f"/v1/admin/keys/{quote(key_id, safe='')}")

    def _list(self, path: str, page_type: type[Page[_Item]], **params: Any) -> Iterator[_Item]:
        while True:
            page = page_type.model_validate_json(self._send("GET", path, params=params).content)
            yield from page.items
            if page.next is None:
                return
            params["cursor"] = page.next

    def _send(
        self,
        method: str,
        path: str,
        *,
        params: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        json: object = None,
        body: Callable[[], Iterator[bytes]] | None = None,
    ) -> httpx.Response:
        """Send a request, again after a broken connection if that can do no harm."""
        repeatable = method == "GET" or "Idempotency-Key" in (headers or {})
        pauses = list(_RETRY_AFTER_SECONDS if repeatable else ())
        given = {name: value for name, value in (params or {}).items() if value is not None}
        while True:
            content = body() if body else None
            try:
                response = self._http.request(
                    method, path, params=given, headers=headers, json=json, content=content
                )
            except httpx.TransportError as error:
                if not pauses:
                    raise HardshotError(
                        "unreachable",
                        f"No Hardshot service answers at {self.url} ({error}). "
                        "Start one with `hardshot serve`, or set HARDSHOT_URL.",
                    ) from error
                time.sleep(pauses.pop(0))
            else:
                return _checked(response)


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        detail = f"{response.url} answered {response.status_code}, and not as Hardshot would."
        raise HardshotError("unexpected_response", detail) from None
    if problem.code == "missing_key":
        detail = "The service needs a key. Set HARDSHOT_API_KEY to yours."
        raise HardshotError(problem.code, detail, problem)
    raise HardshotError._of(problem)


def _episode(episode_id: str) -> str:
    return f"/v1/episodes/{quote(episode_id, safe='')}"


def _local_url(settings: Settings) -> str:
    with contextlib.suppress(OSError):
        return settings.url_file.read_text().strip()
    return f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"


def _is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


def _configured_key(settings: Settings, url: str) -> str | None:
    if settings.api_key:
        return settings.api_key.get_secret_value()
    # The local service's admin key never goes to another machine.
    if _is_loopback(url) or url == _local_url(settings):
        if settings.admin_key:
            return settings.admin_key.get_secret_value()
        with contextlib.suppress(OSError):
            return settings.admin_key_file.read_text()
    return None


@contextlib.contextmanager
def _as_zip(path: Path) -> Iterator[IO[bytes]]:
    if not path.is_dir():
        with path.open("rb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as file:
        # Stored, not deflated: images are compressed already.
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for member in _walk(path):
                name = os.fsencode(member.relative_to(path)).decode(errors="replace")
                archive.write(member, name)
        yield file


def _walk(folder: Path) -> Iterator[Path]:
    """Everything under a folder, through links, and empty folders too: each may be a class."""
    for path in sorted(folder.iterdir()):
        if not is_clutter(path.name):
            yield path
            if path.is_dir():
                yield from _walk(path)


def _chunks(file: IO[bytes], size: int, progress: Progress) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk
        progress("Uploading", file.tell(), size)
