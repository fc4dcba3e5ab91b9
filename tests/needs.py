"""What some tests need from the machine. Without it they skip, but under CI=true they fail."""

import os
import shutil
from pathlib import Path

import pytest


def lacking(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI must run this test")
    pytest.skip(reason)


def program(*names):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([os.environ["PATH"], *map(str, debian)])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    return lacking(f"{names[0]} is not installed")
