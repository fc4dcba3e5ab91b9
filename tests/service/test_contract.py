"""The API against its OpenAPI document, on requests that schemathesis makes up."""

import socket
import subprocess
import sys
from unittest import mock

import pytest

from hardshot.jobs import receivers
from harness.images import pattern, tiny_episode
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


def things(http):
    """By the name of its parameter in a path."""
    episode, wait = upload(http, tiny_episode()).json()["id"], {"Prefer": "wait=55"}
    classifier = http.post("/v1/classifiers", json={"episode": episode}, headers=wait).json()["id"]
    answer = http.post(f"/v1/classifiers/{classifier}/predict", content=pattern(0, 99)).json()
    return {"episode_id": episode, "classifier": classifier, "sample_id": answer["id"]}


def test_no_request_gets_a_500_or_an_answer_outside_the_document(tmp_path, postgresql, monkeypatch):
    # Nothing may be sent to the URLs that it makes up for webhooks.
    monkeypatch.setattr(receivers, "resolve", mock.Mock(side_effect=socket.gaierror))
    # PostgreSQL is the stricter of the two about text and numbers.
    with Service(tmp_path, database_url=postgresql.new_database()) as deployment:
        deployment.listen_in_process()
        # Most requests then get past a 404. Those that delete still have made-up names.
        real = ", ".join(
            f'"path.{name}" = {id_!r}' for name, id_ in things(deployment.http()).items()
        )
        config = f'[[operations]]\nexclude-method = "DELETE"\nparameters = {{{real}}}\n'
        (tmp_path / "schemathesis.toml").write_text(config)
        command = [
            sys.executable, "-c", SCHEMATHESIS,
            "run", f"{deployment.url}/openapi.json", f"--header=Authorization: Bearer {ADMIN_KEY}",
            f"--checks={','.join(CHECKS)}", "--phases=examples,coverage,fuzzing", "--seed=1",
            "--max-examples=25", "--suppress-health-check=all", "--request-timeout=120",
        ]  # fmt: skip
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stdout + run.stderr
