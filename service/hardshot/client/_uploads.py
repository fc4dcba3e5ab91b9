"""What every kind of upload shares."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hardshot.client._connection import Connection
from hardshot.schemas.uploads import Reading, UploadOptions
from hardshot_models.spec.progress import ProgressCallback


def as_parameters(options: UploadOptions | None) -> dict[str, Any]:
    return options.parameters() if options else {}


def setup_parameters(
    normal: str | None, false_alarms: float | None, region: Sequence[float] | None
) -> dict[str, Any]:
    edges = region and ",".join(map(str, region))
    return {"normal": normal, "false_alarms": false_alarms, "region": edges}


def dry_run(
    connection: Connection,
    route: str,
    path: str | Path,
    params: dict[str, Any],
    options: UploadOptions | None,
    progress: ProgressCallback,
) -> Reading:
    params = params | as_parameters(options) | {"dry_run": True}
    response = connection.send_zip(route, Path(path), params, {}, progress)
    return Reading.model_validate_json(response.content)
