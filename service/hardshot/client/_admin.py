"""The client's methods that need an admin's key."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hardshot.client._connection import Connection
from hardshot.schemas import Key, ModelVersion, NewKey, Page
from hardshot.schemas.admin import Dataset, TrainingJob, Worker
from hardshot_models.spec.progress import ProgressCallback, silent

_DATASETS = "/v1/admin/datasets"
_JOBS = "/v1/admin/training-jobs"


class AdminClient:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._send = connection, connection.send

    def create_key(self, user: str, *, admin: bool = False) -> NewKey:
        response = self._send("POST", "/v1/admin/keys", json={"user": user, "admin": admin})
        return NewKey.model_validate_json(response.content)

    def list_keys(self) -> list[Key]:
        return list(self._connection.pages("/v1/admin/keys", Page[Key]))

    def revoke_key(self, key_id: str) -> None:
        self._send("DELETE", f"/v1/admin/keys/{quote(key_id, safe='')}")

    def list_workers(self) -> list[Worker]:
        return list(self._connection.pages("/v1/admin/workers", Page[Worker]))

    def upload_dataset(
        self, path: str | Path, name: str, *, progress: ProgressCallback = silent
    ) -> Dataset:
        """From a folder of class folders, or a zip of one."""
        response = self._connection.send_zip(_DATASETS, Path(path), {"name": name}, {}, progress)
        return Dataset.model_validate_json(response.content)

    def list_datasets(self) -> list[Dataset]:
        return list(self._connection.pages(_DATASETS, Page[Dataset]))

    def delete_dataset(self, name: str) -> None:
        self._send("DELETE", f"{_DATASETS}/{quote(name, safe='')}")

    def start_training(self, name: str, dataset: str, **options: Any) -> TrainingJob:
        """`options` are the other fields of the request, such as `strategy` and `base_model`."""
        response = self._send("POST", _JOBS, json={"name": name, "dataset": dataset, **options})
        return TrainingJob.model_validate_json(response.content)

    def get_training(self, job_id: str, *, alpha: float | None = None) -> TrainingJob:
        response = self._send("GET", _job(job_id), params={"alpha": alpha})
        return TrainingJob.model_validate_json(response.content)

    def wait_training(
        self, job_id: str, *, timeout: float | None = None, progress: ProgressCallback = silent
    ) -> TrainingJob:
        """The job once it has ended, in whatever way. Raises TimeoutError after `timeout`."""
        started = time.monotonic()
        while not (job := self.get_training(job_id)).finished:
            progress(job.progress.task, job.progress.done, job.progress.total)
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"The training job {job_id} is still {job.status}.")
            time.sleep(1)
        return job

    def list_training(self) -> Iterator[TrainingJob]:
        """Newest first, without the tracked episodes."""
        return self._connection.pages(_JOBS, Page[TrainingJob])

    def cancel_training(self, job_id: str) -> TrainingJob:
        return TrainingJob.model_validate_json(self._send("POST", f"{_job(job_id)}/cancel").content)

    def resume_training(self, job_id: str) -> TrainingJob:
        return TrainingJob.model_validate_json(self._send("POST", f"{_job(job_id)}/resume").content)

    def promote(
        self, name: str, version: int, *, default: bool = False, force: bool = False
    ) -> ModelVersion:
        """Also rolls back."""
        route = f"/v1/admin/models/{quote(name, safe='')}/versions/{version}/promote"
        response = self._send("POST", route, json={"default": default, "force": force})
        return ModelVersion.model_validate_json(response.content)


def _job(job_id: str) -> str:
    return f"{_JOBS}/{quote(job_id, safe='')}"
