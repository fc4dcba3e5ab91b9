"""What a person takes away: enlarged images, tables for Excel, and tables at a terminal."""

import codecs
import io

import pytest
from PIL import Image

from hardshot.cli import terminal
from harness.images import encode, tiny_episode
from harness.processes import upload
from tests.service.classifiers.line import Line


def test_an_image_is_enlarged_in_its_own_proportions_for_its_owner_alone(local, user):
    wide = {"query/wide.png": encode(Image.new("RGB", (600, 200), "teal"))}
    url = upload(user, tiny_episode(9101) | wide).headers["location"]
    assert Image.open(io.BytesIO(user.get(f"{url}/images/6/picture").content)).size == (600, 200)
    assert user.get(f"{url}/images/7/picture").json()["code"] == "image_not_found"
    stranger = local.http(local.new_key("no pictures"))
    assert stranger.get(f"{url}/images/6/picture").json()["code"] == "episode_not_found"


def test_a_table_for_excel_differs_only_by_its_mark_and_its_name(user):
    episode = upload(user, tiny_episode(9102), name='../é";x').headers["location"]
    names = []
    for url in (f"{episode}/predictions.csv", f"{Line(user).url}/samples.csv"):
        excel = user.get(url, params={"excel": True})
        assert excel.content == codecs.BOM_UTF8 + user.get(url).content
        names.append(excel.headers["content-disposition"].partition("UTF-8''")[2])
    assert (names[0], names[1].endswith("%20samples.csv")) == ("_%C3%A9_%3Bx.csv", True)


@pytest.mark.parametrize("length", [5, 45, 70, 120])
def test_a_file_name_is_never_broken_at_80_columns(length, monkeypatch):
    monkeypatch.setattr(terminal.out, "_width", 80)
    file, like = f"query/my {'x' * length}.png", "coat/an example.png"
    with terminal.out.capture() as printed:
        rows = [[file, "coat, shirt, pullover, t-shirt", like]]
        terminal.print_files(["File", "Or", "Like"], rows, whole=["File", "Like"])
    assert [text in printed.get() for text in (file, like, "pullover")] == [True] * 3
    assert max(map(len, printed.get().splitlines())) <= max(80, len(file))
