"""A plugin with the fixtures that need none of the service's dependencies.

On a machine without those, it stands in for `tests/conftest.py`:

    python -m pytest --confcutdir tests/models -p tests.library_fixtures tests/models/test_cuda.py
"""

import os

import pytest

from hardshot_models.spec import slowdowns
from hardshot_models.spec.errors import EncoderUnavailableError
from tests.needs import lacking


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_own_service(request, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    if hasattr(request.config, "workerinput"):  # The workers compile each encoder once in all.
        (graphs := tmp_path_factory.getbasetemp().parent / "graphs").mkdir(exist_ok=True)
        (cache / "graphs").symlink_to(graphs, target_is_directory=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("HARDSHOT_", "AWS_"))]:
            patch.delenv(name)
        patch.setenv("HARDSHOT_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("HARDSHOT_CACHE_DIR", str(cache))
        patch.setenv("HARDSHOT_DEVICE", "cpu")
        yield


@pytest.fixture(autouse=True)
def _no_slowdown_outlasts_its_test():
    yield
    slowdowns._reasons.clear()


@pytest.fixture(scope="session")
def tiny_fusion(tmp_path_factory, _away_from_the_users_own_service):
    """The folder of a model with two stages, which needs no download."""
    from tests.models.fusion import make_fusion_model  # noqa: PLC0415 - loads torch

    return make_fusion_model(tmp_path_factory.mktemp("fusion"))


@pytest.fixture(scope="session")
def dinov2():
    """The default encoder, downloaded if need be."""
    from hardshot_models.encoders.backbones import pretrained  # noqa: PLC0415 - loads torch

    try:
        return pretrained.describe_pretrained(pretrained.DEFAULT_SOURCE, 224)
    except EncoderUnavailableError as error:
        return lacking(str(error))
