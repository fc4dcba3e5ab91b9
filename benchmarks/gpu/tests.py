"""The tests that run on a GPU. Those of DINOv2's models skip unless its weights are cached."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gpu.parts import PartFailedError, Setup

ROOT = Path(__file__).parents[2]
_FILES = ("tests/models/test_cuda.py", "tests/models/test_devices.py")
_WITHOUT_THE_SERVICE = ("--confcutdir=tests/models", "-p", "tests.library_fixtures")
_OPTIONS = ("-q", "-rfEs", "--tb=short", "--override-ini=addopts=")  # Those need pytest-xdist.


def run(setup: Setup) -> Iterator[str]:
    pytest = [sys.executable, "-m", "pytest", *_OPTIONS, *_WITHOUT_THE_SERVICE]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    ended = subprocess.run(
        [*pytest, *_FILES, "-k", setup.device], cwd=ROOT, env=offline, check=False
    )
    if ended.returncode:
        raise PartFailedError(f"pytest ended with the code {ended.returncode}. See its output.")
    yield "No test failed."
