import io
import random
import unicodedata
import zipfile

import pytest

from hardshot.client._packing import as_zip
from hardshot.errors import ServiceError
from hardshot.intake.changes import apply_changes
from hardshot.intake.repeats import Inheritance
from hardshot.schemas import Revision
from hardshot.settings import Settings
from harness.images import pattern, tiny_episode, write_files, zipped
from tests.service.intake import form, meaning, read, zipped_as

EPISODE = tiny_episode(shots=1)
IMAGE = pattern(5, 5)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"my episode/{name}",
        lambda name: f"train/{name}",
        lambda name: f"./{name}",
        lambda name: name.replace("/", "\\"),
        lambda name: name.replace("support", "Support").replace("query", "QUERY"),
        lambda name: name.replace("support", "train").replace("query", "test"),
        lambda name: name.replace("support", "Training").replace("query", "Testing"),
        lambda name: name.replace("cat/", "cat/monday/"),
        lambda name: name.replace("support/", "train/train/"),
        lambda name: name.removesuffix(".png"),
    ],
)
def test_ordinary_layouts_mean_the_same(rename):
    clutter = {"__MACOSX/support/cat/._0.png": b"x", ".DS_Store": b"x", "query/Thumbs.db": b"x"}
    manifest = read({rename(name): content for name, content in EPISODE.items()} | clutter)
    assert (meaning(manifest), manifest.warnings) == (meaning(read(EPISODE)), [])


def test_class_names_come_back_as_written():
    names = ["10", "2", "query", "support", unicodedata.normalize("NFD", "Äpfel")]
    content = zipped({f"support/{name}/0.png": IMAGE for name in [*names, "XXXXXX"]})
    unflagged = content.replace(b"XXXXXX", "苹果".encode())
    assert read(unflagged).classes == ["10", "2", "query", "support", "Äpfel", "苹果"]


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp437", ["Birnen", "Äpfel"]),
        ("cp437", ["Größe", "Süßes", "niño", "élève"]),
        ("gbk", ["狗", "猫"]),
        ("gbk", ["苹果", "蘋果"]),
        ("utf-8", ["кот", "猫"]),
        ("cp866", ["кошка", "собака"]),
        ("big5", ["合格", "裂紋"]),
        ("cp949", ["불량", "정상"]),
        ("cp932", ["りんご", "バナナ"]),
    ],
)
def test_names_in_a_systems_own_encoding_come_back_as_written(encoding, classes):
    files = {f"support/{name}/0.png": IMAGE for name in classes}
    manifest = read(zipped_as(files, encoding))
    assert manifest.classes == classes
    assert [w.code for w in manifest.warnings] == ["guessed_encoding"] * (encoding != "utf-8")


@pytest.mark.parametrize("wrapper", ["", "pets/", "2026/pets/"])
def test_class_folders_alone_are_support(wrapper):
    support = {name: content for name, content in EPISODE.items() if name.startswith("support/")}
    alone = {name.replace("support/", wrapper): content for name, content in support.items()}
    assert meaning(read(alone)) == meaning(read(support))
    with pytest.raises(ServiceError, match="no support images: bird"):
        read(alone | {f"{wrapper}bird/": b""})
    with pytest.raises(ServiceError, match=r"no class or query folder: .*loose\.png"):
        read(alone | {f"{wrapper}loose.png": IMAGE})


def test_a_zip_that_understates_a_size_yields_no_more_than_it_states():
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in EPISODE:
            archive.writestr(name, IMAGE + bytes(10**7))
            archive.infolist()[-1].file_size = len(IMAGE)
    with pytest.raises(ServiceError, match="damaged inside the zip"):
        read(output.getvalue())


def test_a_flood_of_entries_is_refused_before_the_directory_is_read(monkeypatch):
    flood = zipped({str(n): b"" for n in range(500)})
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(ServiceError, match="too many files"):
        read(flood, max_support_images=2, max_queries=2)


def test_other_files_are_skipped_with_a_warning():
    (warning,) = read(EPISODE | {"notes.txt": b"hi", "support/cat/a.csv": b""}).warnings
    assert (warning.code, warning.files) == ("skipped_file", ["notes.txt", "support/cat/a.csv"])


def test_a_hidden_image_is_skipped_with_a_warning_however_it_is_sent(tmp_path):
    hidden = ["support/.22cal/0.png", "support/cat/.2.png"]
    files = EPISODE | dict.fromkeys([*hidden, "support/cat/._0.png"], IMAGE)
    with as_zip(write_files(tmp_path, files)) as packed:
        packed.seek(0)
        sent = [[files], [packed.read()], form([("folder", each) for each in files.items()])]
    for arguments in sent:
        assert [(w.code, w.files) for w in read(*arguments).warnings] == [("hidden_file", hidden)]


def test_form_files_of_one_name_get_a_suffix_and_a_warning():
    names = ["a.png", "C:\\photos\\a.png", "a-2.png"]
    fields = [("support[dog]", ("b.png", IMAGE))] + [("support[Ä]", (n, IMAGE)) for n in names]
    manifest = read(*form(fields))
    assert [image.file for image in manifest.images][1:] == [
        "support/Ä/a-2.png", "support/Ä/a.png", "support/Ä/a-3.png",
    ]  # fmt: skip
    assert [(w.code, w.files) for w in manifest.warnings] == [
        ("renamed_file", ["support/Ä/a-3.png"])
    ]


def encrypted():
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        archive.writestr("support/cat/0.png", IMAGE)
        archive.infolist()[0].flag_bits |= 1
    return output.getvalue()


@pytest.mark.parametrize(
    ("content", "code", "named"),
    [
        (b"", "bad_archive", "not a zip"),
        (zipped(EPISODE)[:-30], "bad_archive", "cut short"),
        (encrypted(), "encrypted_archive", "support/cat/0.png"),
        (zipped(EPISODE, zipfile.ZIP_BZIP2), "unsupported_compression", "query/dog/1.png"),
        ({f"{day}/{c}/0.png": IMAGE for day in "ab" for c in ("cat", "dog")}, "ambiguous_layout",
         "share: cat, dog"),
        ({"a.png": IMAGE, "labels.xlsx": b"PK"}, "invalid_label_table", "labels.xlsx"),
        ({"a.png": IMAGE}, "misplaced_image", "labels.csv"),
        ({"notes.txt": b"hi"}, "no_images", "support/<class>/"),
        (EPISODE | {"support/loose.png": IMAGE}, "misplaced_image", "support/loose.png"),
        (EPISODE | {"old/cat/0.png": IMAGE}, "misplaced_image", "old/cat/0.png"),
        (EPISODE | {"support/bird/": b""}, "empty_class", "bird"),
        ({"support/defects/0.png": IMAGE}, "too_few_classes", "name it as the normal class"),
        (EPISODE | {"query/Cat/0.png": IMAGE}, "unknown_query_class", "images: Cat"),
        (EPISODE | {"query/a.jpg": b"<html>", "query/b.png": b""}, "unreadable_image",
         "query/a.jpg is a web page, not an image; query/b.png is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_bad_zip_names_the_cause(content, code, named):
    with pytest.raises(ServiceError) as refusal:
        read(content)
    assert (refusal.value.status, refusal.value.code) == (422, code)
    assert named in refusal.value.detail


def test_a_bad_form_names_the_cause():
    content, content_type = form([("support[cat]", ("0.png", IMAGE))])
    for arguments, reason in [
        ((content[:-20], content_type), "cut short"),
        ((content, "multipart/form-data"), "no multipart boundary"),
        ((content.replace(b"Content-Disposition:", b"\0:"), content_type), "cannot be read"),
        (form([("images", ("0.png", IMAGE))]), "field 'images'"),
        (form({"archive": ("a.zip", zipped(EPISODE))}, {"model": "x"}), "in the URL's query"),
    ]:
        with pytest.raises(ServiceError, match=reason):
            read(*arguments)


@pytest.mark.parametrize(
    ("limit", "value", "code"),
    [
        ("max_classes", 1, "too_many_classes"),
        ("max_support_images", 1, "too_many_images"),
        ("max_queries", 1, "too_many_images"),
        ("max_image_bytes", 100, "image_too_large"),
        ("max_episode_bytes", 2000, "episode_too_large"),
    ],
)
def test_a_limit_names_its_setting(limit, value, code):
    with pytest.raises(ServiceError, match=f"HARDSHOT_{limit.upper()}") as refusal:
        read(EPISODE, **{limit: value})
    assert refusal.value.code == code


def test_a_revision_counts_its_parents_images_against_the_limits():
    parent = read(EPISODE)
    inherited = Inheritance(parent.images, append_queries=True)
    size = sum(parent.sizes.values())
    for limit, value in [("max_queries", 2), ("max_episode_bytes", size + 1)]:
        with pytest.raises(ServiceError, match=f"HARDSHOT_{limit.upper()}"):
            read({"query/new.png": IMAGE}, parent=inherited, **{limit: value})
    changes = Revision(move_to_support=["query/cat/1.png"])
    with pytest.raises(ServiceError, match="HARDSHOT_MAX_SUPPORT_IMAGES"):
        apply_changes(parent.images, changes, Settings(max_support_images=2))


def test_too_many_pixels_are_refused_at_upload():
    with pytest.raises(ServiceError, match="16 x 16 pixels") as refusal:
        read(EPISODE, max_image_pixels=255)
    assert (refusal.value.status, len(refusal.value.files)) == (413, 4)


@pytest.mark.parametrize("kind", ["zip", "form"])
def test_damage_anywhere_is_either_harmless_or_a_clear_refusal(kind):
    fields = [(f"support[{name}]", ("0.png", pattern(0, 0, size=4))) for name in "ab"]
    files = {f"support/{name}/0.png": pattern(0, 0, size=4) for name in "ab"}
    content, content_type = form(fields) if kind == "form" else (zipped(files), "application/zip")
    rng, statuses = random.Random(0), []
    for _ in range(600):
        damaged = bytearray(content)
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            read(bytes(damaged), content_type)
        except ServiceError as refusal:
            statuses.append(refusal.status)
    assert len(statuses) > 100
    assert set(statuses) <= {413, 422}
