# ruff: noqa: E402 - the settings below must come before the imports.
import gc
import os
import sys

# One thread for each of pytest-xdist's workers. torch reads this as it loads.
os.environ["OMP_NUM_THREADS"] = "1"
# Without bytecode, each process that a test starts would take a second to compile Hardshot.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

import pytest

from harness.servers import NotInstalledError
from tests import library_fixtures, memory, scheduling, seeds
from tests.needs import lacking
from tests.service.reach import ReachCheck

_SLOW_FIXTURES = {"postgresql", "embedded", "scaled_out", "chromium", "dinov2", "start_service"}


def pytest_itemcollected(item):
    if _SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)


def pytest_configure(config):
    gc.set_threshold(100_000)  # Collecting takes a fifth of the time of large imports.
    for plugin in (ReachCheck(config), library_fixtures, memory, scheduling, seeds):
        config.pluginmanager.register(plugin)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    """A test that needs a program that is not installed is skipped, except in CI."""
    try:
        return (yield)
    except NotInstalledError as error:
        return lacking(str(error))


pytest_runtest_call = pytest_runtest_setup
