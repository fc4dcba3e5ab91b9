"""The API against its OpenAPI document, on requests that schemathesis makes up."""

import socket
import subprocess
import sys
from unittest import mock

import pytest

from hardshot.jobs import receivers
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, upload
from tests.service.in_process import Service

pytestmark = pytest.mark.slow

SCHEMATHESIS = """
import schemathesis.cli

schemathesis.serializer.alias("application/zip", "application/octet-stream")
schemathesis.cli.schemathesis()
"""
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
)


def test_no_request_gets_a_500_or_an_answer_outside_the_document(tmp_path, postgresql, monkeypatch):
    # Nothing may be sent to the URLs that it makes up for webhooks.
    monkeypatch.setattr(receivers, "resolve", mock.Mock(side_effect=socket.gaierror))
    # PostgreSQL is the stricter of the two about text and numbers.
    with Service(tmp_path, database_url=postgresql.new_database()) as deployment:
        deployment.listen_in_process()
        assert upload(deployment.http(), tiny_episode()).json()["status"] == "succeeded"
        command = [
            sys.executable, "-c", SCHEMATHESIS,
            "run", f"{deployment.url}/openapi.json", f"--header=Authorization: Bearer {ADMIN_KEY}",
            f"--checks={','.join(CHECKS)}", "--phases=examples,coverage,fuzzing", "--seed=1",
            "--max-examples=25", "--suppress-health-check=all", "--request-timeout=120",
        ]  # fmt: skip
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stdout + run.stderr
