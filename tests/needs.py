"""What some tests need from the machine. Without it they skip, but under CI=true they fail."""

import os

import pytest


def lacking(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI must run this test")
    pytest.skip(reason)
