"""The client's methods for classifiers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from hardshot.client._connection import Connection, HardshotError
from hardshot.client._uploads import as_parameters, dry_run, setup_parameters
from hardshot.intake.layouts import names
from hardshot.schemas import Key, NewKey, Notice, Page
from hardshot.schemas.classifiers import (
    Answer,
    Batch,
    Classifier,
    Member,
    MemberRole,
    Monitor,
    Plan,
    ReviewItem,
    Sample,
    Trial,
    Version,
)
from hardshot.schemas.testing import ScoreWithMistakes
from hardshot.schemas.uploads import Reading, UploadOptions
from hardshot_models.spec.catalogue import Effort
from hardshot_models.spec.progress import ProgressCallback, silent

_Body = TypeVar("_Body", bound=BaseModel)
_Job = TypeVar("_Job", Batch, Classifier, Trial)

_CLASSIFIERS = "/v1/classifiers"
_WAIT = {"Prefer": "wait=10"}
_UNFINISHED = ("queued", "running")
_BRIEFLY = {"Prefer": "wait=1"}


class Classifiers:
    """Your classifiers and those shared with you, as `client.classifiers`.

    Example:
        >>> with Client() as client:
        ...     pets = client.classifiers.create("my-episode", name="pets", model="conv4-r2d2")
        ...     answer = pets.predict("new.jpg")
        ...     pets.label({answer.id: "dog"}).version
        2
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getitem__(self, name_or_id: str) -> "ClassifierClient":
        """One that exists. Nothing is sent until a method is called."""
        return ClassifierClient(self._connection, name_or_id)

    def create(
        self,
        path: str | Path | None = None,
        *,
        episode: str | None = None,
        name: str | None = None,
        model: str | None = None,
        benchmark: str | None = None,
        effort: Effort | None = None,
        normal: str | None = None,
        false_alarms: float | None = None,
        region: Sequence[float] | None = None,
        allow_training: bool | None = None,
        options: UploadOptions | None = None,
        progress: ProgressCallback = silent,
    ) -> "ClassifierClient":
        """Make a classifier, and wait until it is ready.

        Args:
            path: A folder, zip or tar of class folders, or laid out as an episode.
            episode: Instead of a path, the id of the episode whose images and labels to take.
            name: A name to find it by. The default is the episode's, or one that is made up.
            model: `NAME` or `NAME@VERSION`. The default is the episode's, or the service's.
            benchmark: Which of the model's benchmarks to rank it in.
            effort: The stage that every image gets: `quick`, `standard` or `thorough`. With
                `auto`, each goes only as far as it needs.
            normal: The class of good parts. Anything unlike it is a defect. One class implies it.
            false_alarms: With a normal class, the share of good parts that may be flagged.
            region: Left, top, right and bottom, as fractions of the frame. The rest is ignored.
            allow_training: Whether admins may train on its labelled images. The default is not.
            options: Overrules how the upload is read.
            progress: Called with the name of the current task, how much is done, and the total.

        Raises:
            HardshotError: The upload is refused, the name is taken, or an image is damaged.
        """
        if (path is None) == (episode is None):
            raise ValueError("Give either a path or an episode.")
        params = {
            "name": name,
            "model": model,
            "benchmark": benchmark,
            "effort": effort,
            **setup_parameters(normal, false_alarms, region),
            "allow_training": allow_training,
            **as_parameters(options),
        }
        response = (
            self._connection.send("POST", _CLASSIFIERS, params=params, json={"episode": episode})
            if path is None
            else self._connection.send_zip(_CLASSIFIERS, Path(path), params, {}, progress)
        )
        made = self[Classifier.model_validate_json(response.content).id]
        made._finish(Classifier, "", progress)
        return made

    def preview(
        self,
        path: str | Path,
        *,
        name: str | None = None,
        model: str | None = None,
        normal: str | None = None,
        options: UploadOptions | None = None,
        progress: ProgressCallback = silent,
    ) -> Reading:
        """See how `create` would read an upload, and store nothing.

        Args:
            path: As for `create`.
            name: The name that it would have.
            model: `NAME` or `NAME@VERSION`.
            normal: The class of good parts.
            options: Overrules how the upload is read.
            progress: Called with the name of the current task, how much is done, and the total.
        """
        params = {"name": name, "model": model, "normal": normal}
        return dry_run(self._connection, _CLASSIFIERS, path, params, options, progress)

    def list(self, *, mine: bool = False) -> list[Classifier]:
        """List them, newest first.

        Args:
            mine: For an admin, only their own and those shared with them, and not everyone's.
        """
        return list(self._connection.pages(_CLASSIFIERS, Page[Classifier], mine=mine))


class ClassifierClient:
    """One classifier. A method that changes it waits until it has learned the change, and returns
    its new state."""

    def __init__(self, _connection: Connection, _name_or_id: str) -> None:
        self._connection, self._url = _connection, f"{_CLASSIFIERS}/{_quoted(_name_or_id)}"

    def get(self) -> Classifier:
        """Read its classes, version and forecast."""
        return self._call(Classifier, "GET", "")

    def predict(self, image: str | Path | bytes, *, store: bool = True) -> Answer:
        """Classify one image at once.

        Args:
            image: A file's path, or its bytes.
            store: Whether to keep it as a sample, which can be labelled and is monitored.
        """
        params = {"store": store, "file": None if isinstance(image, bytes) else Path(image).name}
        content = image if isinstance(image, bytes) else Path(image).read_bytes()
        return self._call(Answer, "POST", "/predict", params=params, content=content)

    def defect(self, sample_id: str) -> bytes:
        """Fetch a JPEG of a flagged image, the map of its defect and the nearest good part.

        Args:
            sample_id: The `id` of its answer.
        """
        return self._connection.send(
            "GET", f"{self._url}/samples/{_quoted(sample_id)}/defect"
        ).content

    def upload(
        self,
        path: str | Path,
        *,
        test: bool | None = None,
        options: UploadOptions | None = None,
        warn: Callable[[Notice], None] | None = None,
        progress: ProgressCallback = silent,
    ) -> list[Sample]:
        """Send many images, and wait for their samples.

        Args:
            path: An image, a folder or a zip. Images in `support/<class>/`, or in a folder that is
                named after a class, are learned. The others are classified.
            test: Whether its labelled images join the test set instead. By default those in a
                folder named `test` do, which may be `path` itself.
            options: Overrules how the upload is read.
            warn: Called with each warning, such as one about a skipped file.
            progress: Called with the name of the current task, how much is done, and the total.
        """
        params = {"test": _for_testing(path, test), **as_parameters(options)}
        response = self._connection.send_zip(
            f"{self._url}/samples", Path(path), params, {}, progress
        )
        batch = Batch.model_validate_json(response.content)
        if warn:
            for warning in batch.warnings:
                warn(warning)
        finished = self._finish(Batch, f"/batches/{batch.id}", progress)
        if warn:
            for warning in finished.warnings[len(batch.warnings) :]:  # The worker's.
                warn(warning)
        self._learned(self.get())
        return list(self.samples(batch=batch.id))

    def preview(
        self,
        path: str | Path,
        *,
        test: bool | None = None,
        options: UploadOptions | None = None,
        progress: ProgressCallback = silent,
    ) -> Reading:
        """See how `upload` would read its images, and store nothing.

        Args:
            path: As for `upload`.
            test: As for `upload`.
            options: Overrules how the upload is read.
            progress: Called with the name of the current task, how much is done, and the total.
        """
        params = {"test": _for_testing(path, test)}
        return dry_run(self._connection, f"{self._url}/samples", path, params, options, progress)

    def samples(self, **filters: str | bool | int | None) -> Iterator[Sample]:
        """Go through its samples, newest first.

        Args:
            **filters: Any of `label`, `true_label`, `labelled`, `accepted`, `unknown`, `random`,
                `test`, `batch` and `window`.
        """
        return self._connection.pages(f"{self._url}/samples", Page[Sample], **filters)

    def samples_csv(self, **filters: str | bool | int | None) -> str:
        """Get its samples as CSV text.

        Args:
            **filters: As for `samples`.
        """
        return self._connection.send("GET", f"{self._url}/samples.csv", params=filters).text

    def label(
        self, labels: Mapping[str, str | None], *, replacing: Mapping[str, str | None] | None = None
    ) -> Classifier:
        """Confirm or correct predictions.

        Args:
            labels: By sample id. A new label starts a class, and None withdraws one.
            replacing: By sample id, the label that you expect it to have now, or None for none.

        Raises:
            HardshotError: One has another label. The code is `label_changed`.
        """
        changes = {"labels": dict(labels), "expected": {"labels": dict(replacing or {})}}
        return self._change("PATCH", "/labels", changes)

    def delete_sample(self, sample_id: str) -> None:
        """Delete a sample for good, also from earlier versions.

        Args:
            sample_id: The `id` of a prediction.
        """
        self._connection.send("DELETE", f"{self._url}/samples/{_quoted(sample_id)}")

    def change_classes(
        self, *, rename: Mapping[str, str] | None = None, remove: Iterable[str] = ()
    ) -> Classifier:
        """Rename, merge or remove classes.

        Args:
            rename: From the old name to the new, all at once. Those with one new name merge.
            remove: Their images stay, without labels.
        """
        changes = {"rename": dict(rename or {}), "remove": list(remove)}
        return self._change("PATCH", "/classes", changes)

    def review(self, limit: int = 20) -> list[ReviewItem]:
        """Get the images to label next, best first. Others are not offered them for five minutes.

        Args:
            limit: The most to get.
        """
        url, params = f"{self._url}/review", {"limit": limit}
        items = self._connection.send("GET", url, params=params, headers=_WAIT).json()["items"]
        return list(map(ReviewItem.model_validate, items))

    def plan(self, target: float = 0.95) -> Plan:
        """Find how many more labels an accuracy needs.

        Args:
            target: The accuracy, from 0 to 1.
        """
        return self._call(Plan, "GET", "/plan", params={"target": target}, headers=_WAIT)

    def monitor(self) -> Monitor:
        """Read the windows of its recent predictions, and its alerts."""
        return self._call(Monitor, "GET", "/monitor", headers=_WAIT)

    def test(self, version: int | None = None) -> ScoreWithMistakes:
        """Read its score and its mistakes on the test set.

        Args:
            version: An earlier version's number. The default is the current one.

        Raises:
            HardshotError: The code is `no_test_set`, or `not_scored` if the version has no score.
        """
        while (state := self._call(Classifier, "GET", "", headers=_BRIEFLY)).testing:
            _unless_failed(state)
        return self._call(ScoreWithMistakes, "GET", "/test", params={"version": version})

    def versions(self) -> Iterator[Version]:
        """Go through its versions, newest first, each with what changed and who changed it."""
        return self._connection.pages(f"{self._url}/versions", Page[Version])

    def restore(self, version: int) -> Classifier:
        """Roll back, by making a new version with an earlier one's labels and model.

        Args:
            version: The earlier one's number.
        """
        return self._change("POST", f"/versions/{version}/restore")

    def try_model(self, model: str, *, progress: ProgressCallback = silent) -> Trial:
        """See how another model would do with the same labels, without changing anything.

        Args:
            model: `NAME` or `NAME@VERSION`.
            progress: Called with the name of the current task, how much is done, and the total.
        """
        trial = self._call(Trial, "POST", "/trials", json={"model": model})
        return self._finish(Trial, f"/trials/{trial.id}", progress)

    def update(
        self,
        *,
        name: str | None = None,
        model: str | None = None,
        effort: Effort | None = None,
        normal: str | None = None,
        false_alarms: float | None = None,
        region: Sequence[float] | None = None,
        confirm: Iterable[str] = (),
        precision: float | None = None,
        class_precision: Mapping[str, float | None] | None = None,
        min_confidence: float | None = None,
        allow_training: bool | None = None,
    ) -> Classifier:
        """Rename it, move it to another model, or change its settings.

        Args:
            name: Its new name.
            model: `NAME` or `NAME@VERSION`.
            effort: `auto`, `quick`, `standard` or `thorough`, as for `create`.
            normal: The class of good parts. An empty name ends inspection.
            false_alarms: The share of good parts that may be flagged.
            region: As for `create`. `(0, 0, 1, 1)` is the whole frame.
            confirm: The ids of samples of the normal class that are good, however odd they look.
            precision: The share of `accepted` predictions that must be right.
            class_precision: A higher one for the predictions of some classes. None for a class
                takes its own away.
            min_confidence: A floor under every threshold.
            allow_training: Whether admins may train on its labelled images. False takes them out
                of every data set, and marks the models that were trained on them.
        """
        given = {
            "name": name,
            "model": model,
            "effort": effort,
            "false_alarms": false_alarms,
            "region": region and list(region),
            "confirm": list(confirm) or None,
            "precision": precision,
            "class_precision": class_precision and dict(class_precision),
            "min_confidence": min_confidence,
            "allow_training": allow_training,
        }
        changes = {field: value for field, value in given.items() if value is not None}
        return self._change(
            "PATCH", "", changes | ({} if normal is None else {"normal": normal or None})
        )

    def members(self) -> list[Member]:
        """List those with whom it is shared."""
        return list(self._connection.pages(f"{self._url}/members", Page[Member]))

    def share(self, user: str, role: MemberRole | None) -> None:
        """Give a user a role, or take theirs away.

        Args:
            user: Their name.
            role: `predict`, `label`, `manage`, or None.
        """
        url = f"{self._url}/members/{_quoted(user)}"
        self._connection.send("PUT" if role else "DELETE", url, json=role and {"role": role})

    def create_key(self) -> NewKey:
        """Make a key that can only predict with it. The key is shown only this once."""
        return self._call(NewKey, "POST", "/keys")

    def list_keys(self) -> list[Key]:
        """List its keys, newest first."""
        return list(self._connection.pages(f"{self._url}/keys", Page[Key]))

    def revoke_key(self, key_id: str) -> None:
        """Revoke one of its keys.

        Args:
            key_id: The key's `id`.
        """
        self._connection.send("DELETE", f"{self._url}/keys/{_quoted(key_id)}")

    def export(self, path: str | Path) -> None:
        """Save a zip that runs offline, with onnxruntime, numpy and Pillow alone.

        Args:
            path: The file to write.
        """
        while True:
            try:
                return self._connection.download(f"{self._url}/export", Path(path), _WAIT)
            except HardshotError as error:
                if error.code != "export_not_ready":
                    raise

    def download_originals(self, path: str | Path) -> None:
        """Save a zip of class folders, with each labelled and test image without its metadata.

        Args:
            path: The file to write.
        """
        self._connection.download(f"{self._url}/originals", Path(path))

    def delete(self) -> None:
        """Delete it, with its versions, keys and samples."""
        self._connection.send("DELETE", self._url)

    def _call(self, body: type[_Body], method: str, path: str, **options: Any) -> _Body:
        response = self._connection.send(method, self._url + path, **options)
        return body.model_validate_json(response.content)

    def _change(self, method: str, path: str, changes: object = None) -> Classifier:
        return self._learned(self._call(Classifier, method, path, json=changes, headers=_WAIT))

    def _learned(self, state: Classifier) -> Classifier:
        self._url = f"{_CLASSIFIERS}/{state.id}"  # Its name may change.
        while state.learning and not state.error:
            state = self._call(Classifier, "GET", "", headers=_BRIEFLY)
        return _unless_failed(state) if state.learning else state

    def _finish(self, job: type[_Job], path: str, progress: ProgressCallback) -> _Job:
        while (state := self._call(job, "GET", path, headers=_BRIEFLY)).status in _UNFINISHED:
            progress(*state.progress.as_bar("Embedding"))
        return _unless_failed(state)


def _for_testing(path: str | Path, test: bool | None) -> bool:
    """A folder's own name is not sent, so the service cannot tell that it is `test`."""
    folder = Path(path).absolute()
    if test is not None or not (folder.is_dir() and names.is_test_set(folder.name)):
        return bool(test)
    inner = [each.name for each in folder.iterdir() if each.is_dir()]
    return bool(inner) and not any(map(names.plain_part, inner))


def _unless_failed(state: _Job) -> _Job:
    if state.error:
        raise HardshotError(state.error.code, state.error.detail, state.error)
    return state


def _quoted(segment: str) -> str:
    return quote(segment, safe="")
