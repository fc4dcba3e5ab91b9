"""`python -m benchmarks.gpu`, without a GPU and without the service's dependencies."""

import os
import subprocess
import sys

import pytest

from benchmarks.gpu.tests import ROOT

pytestmark = pytest.mark.slow

NOT_ON_A_BARE_MACHINE = (
    "alembic", "boto3", "celery", "chardet", "fastapi", "imagecodecs", "openpyxl", "openvino",
    "plotly", "psycopg", "pydantic_settings", "redis", "sqlalchemy", "uvicorn",
)  # fmt: skip


@pytest.fixture
def python(tmp_path):
    """Runs Python where importing any of those packages fails."""
    for name in NOT_ON_A_BARE_MACHINE:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('{name} is lacking')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    options = {"cwd": ROOT, "env": os.environ | {"PYTHONPATH": path}, "capture_output": True}
    return lambda *words: subprocess.run(
        [sys.executable, *words], check=False, text=True, **options
    )


def test_a_part_that_cannot_start_shows_why_and_stops_no_other(python):
    ended = python("-m", "benchmarks.gpu", "serving", "training", "--rehearse")
    assert "is lacking" in ended.stderr
    assert ended.stderr.endswith("Failed: serving.\n")
    assert (ended.returncode, ended.stdout.count(" ms a step")) == (1, 6)


def test_the_first_parts_import_nothing_of_the_services(python):
    modules = (
        "benchmarks.gpu.heads, benchmarks.gpu.encoders, tests.library_fixtures, "
        "tests.models.conftest, tests.models.fusion, tests.models.test_cuda, "
        "tests.models.test_devices"
    )
    ended = python("-c", f"import {modules}")
    assert ended.returncode == 0, ended.stderr
