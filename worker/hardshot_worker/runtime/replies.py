"""Telling the API how its requests for predictions have ended."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hardshot.errors import ServiceError
from hardshot.jobs.predictions import PredictRequest, PredictResponse
from hardshot.process.logs import log_fields
from hardshot.process.outages import cause, explain

log = logging.getLogger(__name__)

Say = Callable[[str], None]
"""Announces one line. Several threads call it."""


@dataclass(frozen=True)
class Replies:
    say: Say

    def send(self, request_id: str, response: PredictResponse) -> None:
        self.say(f"{request_id} {response.model_dump_json()}")

    def fail(self, requests: Sequence[PredictRequest], error: Exception) -> None:
        for request in requests:
            with log_fields(request_id=request.request_id):
                self.send(request.id, PredictResponse(problem=_explained(error).problem()))


def _explained(error: Exception) -> ServiceError:
    if isinstance(error, ServiceError):
        return error
    explained = explain(error)
    log.error("A prediction failed: %s", cause(error), exc_info=None if explained else error)
    detail = "The worker failed on this image. Its log has the details."
    return explained or ServiceError("internal_error", detail)
