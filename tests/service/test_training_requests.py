"""The requests to train that are refused at once."""

import pytest

from harness.processes import assert_problem
from tests.service.in_process import NoWorkers
from tests.service.training import JOBS, ask, new_dataset

FROM_SCRATCH = {"base_model": None, "backbone": "conv4"}


@pytest.fixture(scope="module")
def dataset(local):
    return new_dataset(local.http(), 6, 6)


@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({"dataset": "nothing"}, "unknown_dataset", "Choose from"),
        ({"shots": 6}, "too_few_images", "at least 7 images"),
        ({"name": "conv4-r2d2"}, "reserved_name", "shipped"),
        ({"name": "a@2"}, "invalid_request", "name"),
        ({"base_model": "resnet"}, "unknown_model", "conv4-r2d2"),
        ({"base_model": None}, "invalid_training", "Give a base_model"),
        ({"backbone": "conv4"}, "invalid_training", "brings its own"),
        (FROM_SCRATCH | {"backbone": "vgg"}, "invalid_training", "resnet12"),
        (
            FROM_SCRATCH | {"strategy": "uniform", "offline": True},
            "invalid_training",
            "needs a base",
        ),
        ({"learner": "svm"}, "invalid_training", "metaoptnet"),
        ({"learner": "maml"}, "invalid_training", "cannot be served"),
        ({"strategy": "hardest"}, "invalid_training", "curriculum"),
        ({"strategy": "easy", "pooled": True}, "invalid_training", "at, act"),
        ({"recipe": "quick"}, "invalid_training", "finetune"),
        ({"learning_rate": 1e41}, "invalid_training", "learning_rate"),
        ({"images_per_class": 3}, "invalid_training", "over the shots"),
        ({"epochs": 0}, "invalid_request", "epochs"),
    ],
)
def test_a_request_that_cannot_work_makes_no_job(local, dataset, fields, code, named):
    http = local.http()
    before = http.get(JOBS).json()
    response = ask(http, **{"dataset": dataset} | fields)
    assert named in assert_problem(response, 422, code)["detail"]
    assert http.get(JOBS).json() == before


def test_a_job_that_would_take_days_says_so_before_it_starts(local, dataset):
    http, request = local.http(), {"name": "long", "dataset": dataset, "recipe": "lee2019"}
    before = http.get(JOBS).json()
    short, long = (
        http.post("/v1/admin/training-estimates", json=request | start).json()
        for start in ({"backbone": "conv4", "epochs": 1}, {"backbone": "resnet12"})
    )
    assert short["warning"] is None
    assert "days" in long["warning"]
    assert http.get(JOBS).json() == before


def test_a_waiting_job_names_those_ahead_of_it_and_states_its_cap(fresh):
    http = fresh.listen_in_process(NoWorkers).http()
    name = new_dataset(http, 6, 8)
    first, second = (ask(http, name, images_per_class=7).json() for _ in range(2))
    assert (first["ahead"], second["ahead"]) == ([], [{"id": first["id"], "name": first["name"]}])
    assert second["images_per_class"] == 7
    assert "2 classes have over 7 images" in second["notes"][-1]
