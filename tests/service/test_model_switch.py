"""The finding that another installed model should do better, and its fix."""

import json
import re
import shutil

import pytest

from hardshot.actions.models.registry import add_model
from hardshot.client import Client
from hardshot_models.spec.card import CARD_FILE, SHIPPED
from harness.images import sample
from harness.processes import ADMIN_KEY, upload
from tests.service.in_process import Service


def add_claiming(service, folder, name, accuracy):
    """A copy of a small model whose card reports this accuracy."""
    card = json.loads((SHIPPED / "conv4-protonet" / CARD_FILE).read_bytes())
    shutil.copytree(SHIPPED / "conv4-protonet", folder)
    for bank in card["banks"].values():
        shutil.copy(SHIPPED / "banks" / bank["name"], folder)
    for metrics in card["report"]["cifar-fs"]:
        metrics["accuracy"] = accuracy
    (folder / CARD_FILE).write_text(json.dumps(card))
    add_model(service.backend(), name, folder)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """With the model `best`, whose second version claims more still but is not promoted."""
    folder = tmp_path_factory.mktemp("switch")
    with Service(folder) as service:
        service.listen_in_process()
        add_claiming(service, folder / "first", "best", 0.993)
        add_claiming(service, folder / "second", "best", 1.0)
        yield service


@pytest.fixture(scope="module")
def episode(site):
    return upload(site.http(), sample("hard")).json()


@pytest.fixture
def finding(episode):
    (found,) = [each for each in episode["result"]["findings"] if each["kind"] == "better_model"]
    return found


def test_the_fix_names_the_promoted_version_and_can_be_posted_as_it_is(site, episode, finding):
    assert "it gets 99%" in finding["message"]
    revised = site.http().post(f"/v1/episodes/{episode['id']}/revisions", json=finding["fix"])
    assert revised.json()["model"] == {"name": "best", "version": 1}


def test_the_client_applies_it_with_the_other_fixes(site, episode):
    with Client(site.url, ADMIN_KEY) as client:
        fixes = [each.fix for each in client.get_episode(episode["id"]).result.findings]
        revised = client.revise(episode["id"], fixes=fixes)
    assert (revised.model.name, revised.result.measured.queries) == ("best", 16)
    assert "better_model" not in [each.kind for each in revised.result.findings]


def test_the_command_applies_it_by_its_number(site, episode):
    shown = site.cli("predict", "--support", episode["id"]).stdout
    number = re.search(r"Fix\s+(\d+):\s+switch\s+to\s+best", shown)[1]
    assert "best@1" in site.cli("predict", "--support", episode["id"], "--fix", number).stdout


def test_the_pages_button_posts_it(site, episode):
    page = site.signed_in().get(f"/episodes/{episode['id']}").text
    assert re.search(r"""data-revise='[^']*"model": "best"[^']*'[^>]*>Apply the fix""", page)
