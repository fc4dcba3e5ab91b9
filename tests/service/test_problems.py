"""Errors, as the API answers them."""

import pytest

from harness.images import tiny_episode
from harness.processes import (
    MODEL,
    assert_problem,
    upload,
)


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"model": "resnet"}, "unknown_model"),
        ({"model": f"{MODEL}@2"}, "unknown_model"),
        ({"model": f"{MODEL}@{10**30}"}, "unknown_model"),
        ({"benchmark": "mixed"}, "unknown_benchmark"),
        ({"name": "a\0b"}, "invalid_request"),
    ],
)
def test_bad_parameters_are_refused(user, params, code):
    assert_problem(upload(user, tiny_episode(), **params), 422, code)


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/nothing", 404, "not_found"),
        ("PUT", "/v1/episodes", 405, "method_not_allowed"),
        ("POST", "/v1/episodes", 415, "unsupported_media_type"),
        ("GET", "/v1/episodes?limit=0", 422, "invalid_request"),
        ("GET", "/v1/episodes/%00", 422, "invalid_request"),
        ("GET", "/v1/episodes?cursor=ü", 422, "invalid_cursor"),
        ("GET", "/v1/episodes?cursor=WzFd", 422, "invalid_cursor"),
    ],
)
def test_every_error_is_a_problem_document(user, method, path, status, code):
    assert_problem(user.request(method, path), status, code)
