"""The two ways to run give the same results, with real processes."""

import pytest

from hardshot_models.spec.card import DEFAULT_MODEL
from harness.images import sample, tiny_episode
from harness.processes import (
    result_of,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("model", ["conv4-protonet", "conv4-r2d2", "conv4-metaoptnet"])
def test_celery_and_the_embedded_runner_give_the_same_result(embedded, scaled_out, model):
    one, other = (result_of(s.http(), sample("hard"), model=model) for s in (embedded, scaled_out))
    assert one == other


@pytest.mark.usefixtures("dinov2")
def test_the_default_model_ranks_among_the_mixed_benchmark_either_way(embedded, scaled_out):
    files = tiny_episode()
    result = result_of(embedded.http(), files, model="")
    assert result == result_of(scaled_out.http(), files, model=DEFAULT_MODEL)
    assert len(result["hardness"]["reference"]["domains"]) == 9
    other = result_of(embedded.http(), files, model="", benchmark="mini-imagenet")
    assert other["hardness"]["reference"]["domains"] == ["mini-imagenet"]
    assert other["predictions"] == result["predictions"]
