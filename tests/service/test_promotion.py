"""Which version a name means, and which model is the default."""

from harness.images import tiny_episode
from harness.processes import (
    assert_problem,
    upload,
)
from tests.service.training import BETTER, DATASET, DESCENDANT, NAME, WORSE, promote


def serving(http, name):
    episode = upload(http, tiny_episode(), model=name).json()
    assert episode["status"] == "succeeded", episode
    return episode["model"]


def test_a_name_means_nothing_until_a_version_is_promoted(retrained):
    response = upload(retrained.http(), tiny_episode(), model=DESCENDANT["name"])
    assert "is promoted yet" in assert_problem(response, 422, "unknown_model")["detail"]


def test_a_promoted_version_says_that_it_knows_one_domain(retrained):
    version = promote(retrained.http(), BETTER).json()
    assert (version["benchmarks"], version["forecast_domains"]) == ([DATASET], [DATASET])
    assert "fitted in one domain" in version["notes"]


def test_a_worse_version_is_refused(retrained):
    http = retrained.http()
    assert "force" in assert_problem(promote(http, WORSE), 409, "worse_model")["detail"]
    assert serving(http, NAME) == BETTER


def test_a_worse_version_can_be_forced_and_rolled_back(retrained):
    http = retrained.http()
    assert promote(http, WORSE, force=True).json()["promoted"]
    assert serving(http, NAME) == WORSE
    assert promote(http, BETTER).json()["promoted"]
    assert serving(http, NAME) == BETTER


def test_a_version_that_was_forced_must_be_forced_again_to_be_the_default(retrained):
    http = retrained.http()
    promote(http, WORSE, force=True).raise_for_status()
    promote(http, BETTER).raise_for_status()
    assert_problem(promote(http, WORSE, default=True), 409, "worse_model")


def test_a_version_that_does_not_exist_is_not_found(retrained):
    assert_problem(promote(retrained.http(), {"name": NAME, "version": 3}), 404, "model_not_found")
