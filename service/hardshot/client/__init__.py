"""A typed client for a Hardshot service.

Example:
    >>> with Client() as client:
    ...     episode = client.predict("my-episode", model="conv4-r2d2")
    >>> episode.status
    'succeeded'
"""

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from hardshot.client._admin import AdminClient
from hardshot.client._classifiers import ClassifierClient, Classifiers
from hardshot.client._connection import Connection, HardshotError
from hardshot.client._fixes import combined
from hardshot.client._tasks import Tasks
from hardshot.client._uploads import as_parameters, dry_run, setup_parameters
from hardshot.client._webhooks import Webhooks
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
from hardshot.schemas.admin import Comparison, Dataset, Estimate, TrainingJob, Worker
from hardshot.schemas.classifiers import (
    Answer,
    Classifier,
    Monitor,
    Plan,
    ReviewItem,
    Sample,
    Trial,
)
from hardshot.schemas.explanations import Explanation
from hardshot.schemas.overview import HardnessOverview, Sort
from hardshot.schemas.tasks import Task, TaskDetail
from hardshot.schemas.uploads import Reading, UploadOptions
from hardshot.schemas.webhooks import Delivery, NewWebhook, Webhook
from hardshot_models.spec.catalogue import Effort
from hardshot_models.spec.progress import ProgressCallback, silent

__all__ = [
    "Answer",
    "Classifier",
    "ClassifierClient",
    "Client",
    "Comparison",
    "Dataset",
    "Delivery",
    "Episode",
    "EpisodeImage",
    "Estimate",
    "Explanation",
    "Finding",
    "Fix",
    "Forecast",
    "HardnessOverview",
    "HardshotError",
    "Key",
    "ModelVersion",
    "Monitor",
    "NewKey",
    "NewWebhook",
    "Plan",
    "Prediction",
    "Problem",
    "Reading",
    "Result",
    "ReviewItem",
    "Sample",
    "Task",
    "TaskDetail",
    "TrainingJob",
    "Trial",
    "UploadOptions",
    "Webhook",
    "Worker",
]


class Client(AdminClient):
    """A connection to a Hardshot service. Use it in a `with` block, or `close` it.

    Every method raises `HardshotError` if the service refuses it or cannot be reached. Reading,
    uploading and revising are tried three more times after a broken connection or an outage,
    after the pause that the service asks for; no episode is made twice. Any request that the
    key's rate limit refuses is sent again after such a pause, up to ten times.

    Args:
        url: The service's address. The default is HARDSHOT_URL, or the service on this machine.
        api_key: The default is HARDSHOT_API_KEY, or the admin key of the service on this machine.
        timeout: The seconds to wait for any one answer.

    Attributes:
        classifiers: Has `create`, `preview` and `list`, and a `ClassifierClient` for `[name]`.
        tasks: Has `list`, `get`, `picture`, and a method for each remedy.
        webhooks: Has `create`, `list`, `delete` and `deliveries`.

    Example:
        >>> with Client() as client:
        ...     episode = client.predict("my-episode", model="conv4-r2d2", name="pets")
        ...     fixes = [finding.fix for finding in episode.result.findings]
        ...     revision = client.revise(episode.id, fixes=fixes)
        >>> revision.parent_id == episode.id
        True
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, timeout: float = 300
    ) -> None:
        super().__init__(Connection(url, api_key, timeout))
        self.url = self._connection.url
        self.classifiers = Classifiers(self._connection)
        self.tasks = Tasks(self._connection)
        self.webhooks = Webhooks(self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self._connection.http.close()

    def predict(
        self,
        path: str | Path,
        *,
        model: str | None = None,
        benchmark: str | None = None,
        effort: Effort | None = None,
        normal: str | None = None,
        false_alarms: float | None = None,
        region: Sequence[float] | None = None,
        name: str | None = None,
        allow_training: bool | None = None,
        keep: bool | None = None,
        options: UploadOptions | None = None,
        progress: ProgressCallback = silent,
    ) -> Episode:
        """Upload an episode and wait for its result.

        Args:
            path: A folder, zip or tar: with `support/<class>/` and `query/`, for one.
            model: `NAME` or `NAME@VERSION`. The default is the service's.
            benchmark: Which of the model's benchmarks to rank the episode in.
            effort: The stage that every image gets: `quick`, `standard` or `thorough`. With
                `auto`, each goes only as far as it needs.
            normal: The class of good parts. Anything unlike it is a defect. One class implies it.
            false_alarms: With a normal class, the share of good parts that may be flagged.
            region: Left, top, right and bottom, as fractions of the frame. The rest is ignored.
            name: A name to find the episode by.
            allow_training: Whether admins may train on its labelled images. The default is your
                account's.
            keep: Whether it stays when the service removes old episodes. By default it does not.
            options: Overrules how the upload is read.
            progress: Called with the name of the current task, how much is done, and the total.

        Returns:
            The episode, with its `result`.

        Raises:
            HardshotError: The upload is refused, or the episode fails.
        """
        queued = self.upload(
            path,
            model=model,
            benchmark=benchmark,
            effort=effort,
            normal=normal,
            false_alarms=false_alarms,
            region=region,
            name=name,
            allow_training=allow_training,
            keep=keep,
            options=options,
            progress=progress,
        )
        return self._result_of(queued, progress)

    def upload(
        self,
        path: str | Path,
        *,
        model: str | None = None,
        benchmark: str | None = None,
        effort: Effort | None = None,
        normal: str | None = None,
        false_alarms: float | None = None,
        region: Sequence[float] | None = None,
        name: str | None = None,
        allow_training: bool | None = None,
        idempotency_key: str | None = None,
        keep: bool | None = None,
        options: UploadOptions | None = None,
        progress: ProgressCallback = silent,
    ) -> Episode:
        """Upload an episode, without waiting for its result.

        Args:
            path: A folder, zip or tar, as for `predict`.
            model: `NAME` or `NAME@VERSION`. The default is the service's.
            benchmark: Which of the model's benchmarks to rank the episode in.
            effort: The stage that every image gets: `quick`, `standard` or `thorough`. With
                `auto`, each goes only as far as it needs.
            normal: The class of good parts. Anything unlike it is a defect. One class implies it.
            false_alarms: With a normal class, the share of good parts that may be flagged.
            region: Left, top, right and bottom, as fractions of the frame. The rest is ignored.
            name: A name to find the episode by.
            allow_training: Whether admins may train on its labelled images. The default is your
                account's.
            idempotency_key: The same upload under the same key gives the same episode again.
            keep: Whether it stays when the service removes old episodes. By default it does not.
            options: Overrules how the upload is read.
            progress: Called with the name of the current task, how much is done, and the total.

        Returns:
            The episode, which is usually still queued. Pass its id to `wait`.
        """
        params = {
            "model": model,
            "benchmark": benchmark,
            "effort": effort,
            **setup_parameters(normal, false_alarms, region),
            "name": name,
            "allow_training": allow_training,
            "keep": keep,
            **as_parameters(options),
        }
        return self._upload("/v1/episodes", Path(path), params, progress, idempotency_key)

    def preview(
        self,
        path: str | Path,
        *,
        episode_id: str | None = None,
        append: bool = False,
        model: str | None = None,
        benchmark: str | None = None,
        normal: str | None = None,
        options: UploadOptions | None = None,
        progress: ProgressCallback = silent,
    ) -> Reading:
        """See how an upload is read, and store nothing.

        Args:
            path: A folder, zip or tar, as for `predict`.
            episode_id: The episode that it would be added to, as for `add_images`.
            append: Whether that episode would keep its old queries too.
            model: `NAME` or `NAME@VERSION`.
            benchmark: Which of the model's benchmarks to rank the episode in.
            normal: The class of good parts.
            options: Overrules how the upload is read.
            progress: Called with the name of the current task, how much is done, and the total.

        Returns:
            Its classes, each image's role and label, and the warnings.

        Raises:
            HardshotError: It would be refused. If it is ambiguous, the error's `problem` has
                `choices`, and `UploadOptions(**choice.parameters)` makes one.

        Example:
            >>> with Client() as client:
            ...     reading = client.preview("my-episode", options=UploadOptions(table=["none"]))
            >>> list(reading.support) == reading.classes
            True
        """
        route = f"{_episode(episode_id)}/revisions" if episode_id else "/v1/episodes"
        params = {"model": model, "benchmark": benchmark, "queries": "append" if append else None}
        return dry_run(
            self._connection, route, path, params | {"normal": normal}, options, progress
        )

    def add_images(
        self,
        episode_id: str,
        path: str | Path,
        *,
        append: bool = False,
        model: str | None = None,
        benchmark: str | None = None,
        effort: Effort | None = None,
        normal: str | None = None,
        false_alarms: float | None = None,
        region: Sequence[float] | None = None,
        name: str | None = None,
        allow_training: bool | None = None,
        keep: bool | None = None,
        if_newest: bool = False,
        options: UploadOptions | None = None,
        progress: ProgressCallback = silent,
    ) -> Episode:
        """Revise an episode with more images, and wait for the result.

        Args:
            episode_id: The episode to start from. It stays as it is.
            path: An image, a folder or an archive. Its `support/` is added. Its `query/`, or all
                of it if it has neither, replaces the old queries.
            append: Whether to keep the old queries too.
            model: Another model than the episode's.
            benchmark: Another benchmark than the episode's.
            effort: Another effort than the episode's: `auto`, `quick`, `standard` or `thorough`.
            normal: Another normal class than the episode's.
            false_alarms: Another share of false alarms than the episode's.
            region: Another region than the episode's. `(0, 0, 1, 1)` is the whole frame.
            name: Another name than the episode's.
            allow_training: Other consent than the episode's.
            keep: Whether it stays when old episodes are removed. The default is as the episode.
            if_newest: Whether to refuse, with `newer_revision`, if it has been revised since.
            options: Overrules how the upload is read.
            progress: Called with the name of the current task, how much is done, and the total.

        Returns:
            The revision, which is a new episode, with its `result` and its `effect`.
        """
        queries = "append" if append else None
        params = {
            "model": model,
            "benchmark": benchmark,
            "effort": effort,
            **setup_parameters(normal, false_alarms, region),
            "name": name,
            "allow_training": allow_training,
            "keep": keep,
            "if_newest": if_newest or None,
            **as_parameters(options),
            "queries": queries,
        }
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
        confirm: Iterable[str] = (),
        model: str | None = None,
        benchmark: str | None = None,
        effort: Effort | None = None,
        normal: str | None = None,
        false_alarms: float | None = None,
        region: Sequence[float] | None = None,
        name: str | None = None,
        allow_training: bool | None = None,
        keep: bool | None = None,
        if_newest: bool = False,
        progress: ProgressCallback = silent,
    ) -> Episode:
        """Revise an episode without uploading anything, and wait for the result.

        Args:
            episode_id: The episode to start from. It stays as it is.
            fixes: Those of its findings. Where they name a file that the other arguments name too,
                the other arguments win.
            drop: The files to leave out.
            labels: New labels by file. None takes a query's label away.
            move_to_support: The labelled queries to learn from.
            confirm: The files of the normal class that are good parts, however odd they look.
            model: Another model than the episode's.
            benchmark: Another benchmark than the episode's.
            effort: Another effort than the episode's: `auto`, `quick`, `standard` or `thorough`.
            normal: Another normal class than the episode's.
            false_alarms: Another share of false alarms than the episode's.
            region: Another region than the episode's. `(0, 0, 1, 1)` is the whole frame.
            name: Another name than the episode's.
            allow_training: Other consent than the episode's.
            keep: Whether it stays when old episodes are removed. The default is as the episode.
            if_newest: Whether to refuse, with `newer_revision`, if it has been revised since.
            progress: Called with the name of the current task, how much is done, and the total.

        Returns:
            The revision, which is a new episode, with its `result` and its `effect`.
        """
        changes = combined(
            filter(None, fixes), list(drop), labels or {}, list(move_to_support), list(confirm)
        )
        queued = self._call(
            Episode,
            "POST",
            f"{_episode(episode_id)}/revisions",
            params={
                "model": model,
                "benchmark": benchmark,
                "effort": effort,
                **setup_parameters(normal, false_alarms, region),
                "name": name,
                "allow_training": allow_training,
                "keep": keep,
                "if_newest": if_newest or None,
            },
            headers=_once(),
            json=changes,
        )
        return self._result_of(queued, progress)

    def wait(
        self, episode_id: str, *, timeout: float | None = None, progress: ProgressCallback = silent
    ) -> Episode:
        """Wait until an episode has succeeded or failed.

        Args:
            episode_id: From `upload`.
            timeout: The most seconds to wait. The default is for as long as it takes.
            progress: Called with the name of the current task, how much is done, and the total.

        Returns:
            The episode, with its `result` or its `error`.

        Raises:
            TimeoutError: It has not finished in time.
        """
        started = time.monotonic()
        while True:
            episode = self._call(Episode, "GET", _episode(episode_id), headers={"Prefer": "wait=1"})
            task = "Waiting for a worker" if episode.status == "queued" else "Reading images"
            progress(*episode.progress.as_bar(task))
            if episode.finished:
                return episode
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"The episode {episode_id} is still {episode.status}.")

    def get_episode(self, episode_id: str, *, predictions: bool = True) -> Episode:
        """Get an episode as it is now.

        Args:
            episode_id: One of your own, or anyone's for an admin.
            predictions: Whether its result includes the predictions, which can be large.
        """
        return self._call(Episode, "GET", _episode(episode_id), params={"predictions": predictions})

    def list_episodes(
        self,
        *,
        name: str | None = None,
        status: Status | None = None,
        model: str | None = None,
        sort: Sort = "newest",
        **filters: str | float | date | None,
    ) -> Iterator[Episode]:
        """Go through your episodes, or everyone's for an admin, without predictions.

        Args:
            name: Only those of this name.
            status: Only those that are `queued`, `running`, `succeeded` or `failed`.
            model: Only those of the model of this name.
            sort: `newest`, `oldest`, `hardest`, `easiest` or `name`.
            **filters: Any other filter of `hardness`. `revisions` is True unless you say otherwise.
        """
        chosen = {"name": name, "status": status, "model": model, "sort": sort}
        return self._connection.pages("/v1/episodes", Page[Episode], **chosen, **filters)

    def hardness(self, **filters: str | float | date | None) -> HardnessOverview:
        """Get the Hardness page's figures for your episodes, or everyone's for an admin.

        Args:
            **filters: `name`, `search`, `model`, `user`, `min_percentile`, `below_percentile`,
                `shape` such as "5x1", the days `since` and `until`, `measured`, `revisions`,
                `task` and `everyone`.
        """
        return self._call(HardnessOverview, "GET", "/v1/hardness", params=filters)

    def newest_episode(self, name: str) -> Episode:
        """Get your own newest episode of a name that has not failed, without predictions.

        Args:
            name: The one that it was uploaded with.

        Raises:
            HardshotError: There is none. The code is `episode_not_found`.
        """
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
        """List an episode's images, support first, each with its file, role, label and thumbnail.

        Args:
            episode_id: One of your own, or anyone's for an admin.
        """
        return list(
            self._connection.pages(f"{_episode(episode_id)}/images", Page[EpisodeImage], limit=1000)
        )

    def explain(self, episode_id: str, file: str, *, timeout: float | None = None) -> Explanation:
        """Find which regions of a query spoke for its class and against the runner-up.

        A worker takes a few seconds the first time, and the answer is kept with the episode.

        Args:
            episode_id: One that has succeeded.
            file: The query, as its prediction names it.
            timeout: The most seconds to wait. The default is for as long as it takes.

        Returns:
            The explanation, with its `heat_map` and the query's `nearest_support`.

        Raises:
            HardshotError: The file is no query of the episode, or no worker could explain it.
            TimeoutError: It has not finished in time.

        Example:
            >>> from pathlib import Path
            >>> with Client() as client:
            ...     episode = client.predict("my-episode", model="conv4-r2d2")
            ...     explanation = client.explain(episode.id, episode.result.predictions[0].file)
            ...     size = Path("why.jpg").write_bytes(client.overlay(explanation))
            >>> len(explanation.heat_map)
            16
        """
        started, route = time.monotonic(), f"{_episode(episode_id)}/explanations"
        explanation = self._call(Explanation, "POST", route, json={"file": file})
        while not explanation.finished:
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"The explanation of {file} is still {explanation.status}.")
            url = self._connection.follow(explanation.url)
            explanation = self._call(Explanation, "GET", url, headers={"Prefer": "wait=1"})
        if explanation.error:
            raise HardshotError(explanation.error.code, explanation.error.detail, explanation.error)
        return explanation

    def overlay(self, explanation: Explanation) -> bytes:
        """Get a query under its heat map as a JPEG: orange for its class, blue for the runner-up.

        Args:
            explanation: From `explain`.
        """
        return self._send("GET", self._connection.follow(explanation.overlay_url)).content

    def predictions_csv(self, episode_id: str) -> str:
        """Get an episode's predictions as CSV text, with one row a query.

        Args:
            episode_id: One that has succeeded.
        """
        return self._send("GET", f"{_episode(episode_id)}/predictions.csv").text

    def update_episode(
        self,
        episode_id: str,
        *,
        allow_training: bool | None = None,
        name: str | None = None,
        keep: bool | None = None,
    ) -> Episode:
        """Give or withdraw consent to training, rename an episode, or keep it.

        Args:
            episode_id: One of your own.
            allow_training: Whether admins may train on its labelled images. False takes them out
                of every data set, and marks the models that were trained on them.
            name: Its new name.
            keep: Whether it stays when the service removes old episodes.

        Returns:
            The episode, without its predictions.
        """
        given = {"allow_training": allow_training, "name": name, "keep": keep}
        changes = {field: value for field, value in given.items() if value is not None}
        return self._call(Episode, "PATCH", _episode(episode_id), json=changes)

    def update_account(self, *, allow_training: bool) -> None:
        """Set your default for later uploads. Earlier episodes stay as they are.

        Args:
            allow_training: Whether admins may train on their labelled images.
        """
        self._send("PATCH", "/v1/account", json={"allow_training": allow_training})

    def delete_episode(self, episode_id: str) -> None:
        """Delete an episode, and every image that no other episode uses. Its revisions stay.

        Args:
            episode_id: One of your own, or anyone's for an admin.
        """
        self._send("DELETE", _episode(episode_id))

    def list_models(self) -> list[ModelVersion]:
        """List every version of every model, with its benchmarks and test metrics."""
        return list(self._connection.pages("/v1/models", Page[ModelVersion]))

    def _upload(
        self,
        route: str,
        path: Path,
        params: dict[str, Any],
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
