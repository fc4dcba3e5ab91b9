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


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ({"user": "  "}, "user: It must not be empty, or only spaces."),
        ({"user": "a\tb"}, "user: It must be one line of text"),
        ({"user": "a", "rate_limit": 1.5}, "rate_limit: It must be a whole number."),
        ({"usr": "a"}, "user: It is required. usr: There is no such field."),
    ],
)
def test_a_bad_field_is_named_in_plain_words(local, body, detail):
    assert local.http().post("/v1/admin/keys", json=body).json()["detail"].startswith(detail)


def test_an_unknown_parameter_gets_a_warning_header_of_safe_text(local):
    def warnings(query):
        return local.http().get(f"/v1/episodes?{query}").headers.get_list("warning")

    assert warnings("limit=1&model=x&mine=true") == []
    assert warnings("modle=x&modle=y") == [
        "299 hardshot \"The parameter 'modle' is not known, and was ignored. "
        "Did you mean 'model'?\""
    ]
    assert "'a%22??%C3%BC'" in warnings("a%22%0D%0Aü=1")[0]
    many = warnings("&".join(f"{n}{'x' * 300}" for n in range(20)))
    assert len("".join(many)) < 1000


def test_an_upload_keeps_the_warning_of_its_unknown_parameter(user):
    (warning,) = upload(user, tiny_episode(), modle=MODEL).json()["warnings"]
    assert warning["code"] == "unknown_parameter"
    assert "Did you mean 'model'?" in warning["message"]
