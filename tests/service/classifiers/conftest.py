import uuid

import pytest

from tests.service.classifiers.line import Line


@pytest.fixture
def owner(local):
    return local.http(local.new_key(uuid.uuid4().hex))


@pytest.fixture
def line(owner):
    """A classifier of cats and dogs, with three labels each, in the service of this process."""
    return Line(owner)
