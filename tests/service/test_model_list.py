"""The route that lists model versions."""

from hardshot_models.spec.card import DEFAULT_MODEL, shipped_models


def test_the_shipped_models_are_listed(user):
    first = user.get("/v1/models", params={"limit": 4}).json()
    models = (
        first["items"] + user.get("/v1/models", params={"cursor": first["next"]}).json()["items"]
    )
    assert [model["name"] for model in models][:6] == list(shipped_models())
    (default,) = [model for model in models if model["default"]]
    assert (default["name"], default["version"]) == (DEFAULT_MODEL, 1)
    assert default["benchmarks"] == ["mixed", "cifar-fs", "mini-imagenet"]
    assert [metrics["shots"] for metrics in default["report"]["mixed"]] == [1, 5]
