"""Seeded properties of the intake."""

import csv
import hashlib
import io
import json
import random
import unicodedata
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hardshot.errors import ServiceError
from hardshot.storage.blobs import content_key
from hardshot_models.spec.image_files import is_clutter
from harness.images import pattern
from tests.service.intake import form, meaning, places, read, tarred, zipped_as
from tests.service.test_table_formats import IMAGES as TABLED
from tests.service.test_table_formats import TABLES, workbook

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
IMAGES = [pattern(0, n, size=4) for n in range(12)]
NAMES = st.text(st.sampled_from("abZ019 _,;'&=[]%é苹Ä"), min_size=1, max_size=6).filter(
    lambda name: name == name.strip() and "'=" not in name.replace(" ", "") and name[:2] != "['"
)
PATHS = st.lists(
    st.sampled_from(["support", "query", "Test", "cat", "dog", "..", "", ".git", "é", "a\\b"]),
    max_size=4,
).map("/".join)
# Few random trees are episodes, so half are grown from a sound support set.
TREES = st.lists(PATHS, max_size=8) | st.lists(PATHS, max_size=8).map(
    lambda paths: ["support/cat", "support/dog", *(f"query/cat/{path}" for path in paths)]
)
ROWS = st.none() | st.binary(max_size=30) | st.text('01.png,\n"x').map(str.encode)


@st.composite
def episodes(draw):
    """A role, a label and an image for each file."""
    classes = draw(st.lists(NAMES, min_size=2, max_size=4, unique=True))
    more = st.tuples(st.sampled_from(["support", "query"]), st.sampled_from(classes))
    places = [("support", name) for name in classes]
    places += draw(st.lists(more | st.just(("query", "")), max_size=8))
    return [(*place, image) for place, image in zip(places, IMAGES, strict=False)]


@seeded
@given(episodes(), st.sampled_from(["NFC", "NFD"]), st.sampled_from(",;\t"), st.randoms())
def test_every_way_to_send_an_episode_means_that_episode(episode, accents, separator, rng):
    meant = sorted((role, name, hashlib.sha256(image).hexdigest()) for role, name, image in episode)
    rng.shuffle(episode)
    spelt = [(role, unicodedata.normalize(accents, name), image) for role, name, image in episode]
    files = {f"wrap/{role}/{name}/{n}.png": image for n, (role, name, image) in enumerate(spelt)}
    fields = [(f"{role}[{name}]" if name else role, ("a.png", data)) for role, name, data in spelt]
    rows = [(f"{n}.png", name, role) for n, (role, name, _) in enumerate(spelt)]
    csv.writer(table := io.StringIO(), delimiter=separator).writerows(
        [("file", "label", "split"), *rows]
    )
    flat = {f"{n}.png": image for n, (_, _, image) in enumerate(spelt)}
    for arguments in (
        [files],
        [zipped_as({name.replace("/", "\\"): data for name, data in files.items()}, "utf-8")],
        form(fields),
        form([("folder", each) for each in files.items()]),
        [flat | {"labels.csv": table.getvalue().encode()}],
    ):
        assert meaning(read(*arguments)) == meant


def test_any_tree_is_refused_clearly_or_keeps_every_image():
    accepted, refused = [], []

    @seeded
    @given(TREES, ROWS)
    def check(folders, rows):
        files = {f"{folder}/{n}.png": IMAGES[n] for n, folder in enumerate(folders)}
        table = {} if rows is None else {"labels.csv": b"file,label\n" + rows}
        try:
            manifest = read(files | table)
        except ServiceError as refusal:
            refused.append(refusal.status)
            return
        kept = [content_key(image) for name, image in files.items() if not is_clutter(name)]
        assert sorted(image.key for image in manifest.images) == sorted(kept)
        accepted.append(folders)

    check()
    assert set(refused) == {422}
    assert len(accepted) >= 10


FOLDERS = st.lists(
    st.sampled_from(
        ["train", "val", "test", "seg_train", "seg_test", "images", "masks", "no_label", "a", "b"]
    ),
    max_size=3,
).map("/".join)


def test_any_layout_accounts_for_every_image_and_offers_only_choices_that_work():
    outcomes = Counter()

    @seeded
    @given(st.sampled_from(["", "train/", "x_train/x_train/"]), st.lists(FOLDERS, max_size=5))
    def check(support, folders):
        folders = [f"{support}a", f"{support}b", *folders]
        files = {f"{folder}/{n}.png".lstrip("/"): IMAGES[n] for n, folder in enumerate(folders)}
        try:
            readings = [manifest := read(files)]
            choices = manifest.layout.choices
        except ServiceError as refusal:
            readings, choices = [], refusal.choices
        outcomes.update(read=len(readings), offered=len(choices))
        for manifest in (*readings, *(read(files, options=c.parameters) for c in choices)):
            left_out = (w for w in manifest.warnings if w.code in ("skipped_mask", "unused_folder"))
            assert sorted([*places(manifest), *(f for w in left_out for f in w.files)]) == sorted(
                files
            )

    check()
    assert min(outcomes.values()) >= 20


@settings(seeded, max_examples=40)
@given(episodes(), st.sampled_from(["", "gz", "bz2", "xz"]))
def test_every_format_of_table_in_every_tar_means_that_episode(episode, compression):
    meant = sorted((role, name, content_key(image)) for role, name, image in episode)
    flat = {f"{n}.png": image for n, (_, _, image) in enumerate(episode)}
    header = ["file", "label", "split"]
    rows = [[f"{n}.png", name, role] for n, (role, name, _) in enumerate(episode)]
    records = [dict(zip(header, row, strict=True)) for row in rows]
    tables = {
        "t.json": json.dumps(records).encode(),
        "t.jsonl": "\n".join(map(json.dumps, records)).encode(),
        "t.xlsx": workbook(A=[header, *rows]),
    }
    for name, table in tables.items():
        assert meaning(read(tarred(flat | {name: table}, compression))) == meant


@pytest.mark.parametrize("kind", ["tar", "gz", "bz2", "xz", *sorted(TABLES)])
def test_damage_to_a_tar_or_a_table_is_harmless_or_a_clear_refusal(kind):
    files = TABLED | {"_classes.csv": TABLES["_classes.csv"]}
    content = TABLES.get(kind) or tarred(files, kind.removeprefix("tar")).rstrip(b"\0") + bytes(
        1024
    )
    rng, statuses = random.Random(0), []
    for _ in range(40):
        damaged = bytearray(content)
        damaged[rng.randrange(len(damaged.rstrip(b"\0")))] = rng.randrange(256)
        try:
            read(TABLED | {kind: bytes(damaged)} if kind in TABLES else bytes(damaged))
        except ServiceError as refusal:
            statuses.append(refusal.status)
    assert statuses
    assert set(statuses) <= {413, 422}
