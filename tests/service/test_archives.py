"""Tar archives, and names as zips and forms encode them."""

import base64
import io
import struct
import tarfile
import zipfile
import zlib
from urllib.parse import quote

import pytest

from harness.images import tiny_episode, zipped
from tests.service.intake import codes, filled, form, meaning, read, refused, tarred

EPISODE = tiny_episode(shots=1)


def member(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_is_read_as_a_zip_is(compression, kind):
    files = {f"./{'ä' * 60}/{name}": image for name, image in EPISODE.items()}
    manifest = read(tarred(files | {"./._support": b"x"}, compression, format=kind))
    assert (meaning(manifest), manifest.warnings) == (meaning(read(EPISODE)), [])


@pytest.mark.parametrize("name", ["README", "labels.csv", "query/a.png"])
def test_any_file_with_a_bad_checksum_can_be_skipped(name):
    content = b"file,label\n"
    checksum = zlib.crc32(content).to_bytes(4, "little")
    damaged = zipped(EPISODE | {name: content}).replace(checksum, bytes(4))
    assert refused(damaged).reasons == {name: "is damaged inside the zip"}
    manifest = read(damaged, options={"skip_unreadable": True})
    assert meaning(manifest) == meaning(read(EPISODE))
    assert [warning.files for warning in manifest.warnings] == [[name]]


def test_a_hard_link_is_its_file_and_a_symbolic_link_is_skipped_with_a_warning():
    links = [
        member("query/again.png", type=tarfile.LNKTYPE, linkname="support/cat/0.png"),
        member("query/elsewhere.png", type=tarfile.SYMTYPE, linkname="../elsewhere.png"),
    ]
    manifest = read(tarred(EPISODE, more=links))
    twin = {"query/again.png": EPISODE["support/cat/0.png"]}
    assert (meaning(manifest), codes(manifest)) == (meaning(read(EPISODE | twin)), ["skipped_link"])


def test_a_tar_that_is_cut_short_anywhere_is_refused():
    plain, packed = tarred(EPISODE), tarred(EPISODE, "gz")
    cuts = [plain[:end] for end in range(512, len(plain.rstrip(b"\0")), 256)]
    cuts += [packed[:end] for end in (10, len(packed) // 2, len(packed) - 4)]
    assert {refused(cut).code for cut in cuts} == {"bad_archive"}


def test_a_tar_past_the_limits_is_refused_by_its_headers():
    huge = member("a.bin", size=10**12).tobuf()
    assert refused(huge + bytes(1024)).code == "episode_too_large"
    flood = tarred({}, "gz", more=[member(str(n)) for n in range(100)])
    assert refused(flood, max_support_images=2, max_queries=2).code == "too_many_files"
    assert "header is too long" in refused(tarred({}, "gz", more=[member("a" * 10**6)])).detail


@pytest.mark.parametrize(("head", "kind"), [(b"7z\xbc\xaf'\x1c", "7z"), (b"Rar!\x1a\x07", "RAR")])
def test_another_kind_of_archive_is_named(head, kind):
    assert f"a {kind} file" in refused(head + bytes(100)).detail


@pytest.mark.parametrize(("renamed", "classes"), [(False, ["γάτα", "σκύλος"]), (True, ["0", "1"])])
def test_a_zips_unicode_path_is_read_unless_the_file_was_renamed_since(renamed, classes):
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for n, (name, image) in enumerate(filled(["γάτα", "σκύλος"]).items()):
            info = zipfile.ZipInfo(f"{n}/0.png")
            field = struct.pack("<BL", 1, zlib.crc32(info.filename.encode()) + renamed)
            info.extra = (
                struct.pack("<HH", 0x7075, len(field + name.encode())) + field + name.encode()
            )
            archive.writestr(info, image)
    manifest = read(output.getvalue())
    assert (manifest.classes, manifest.warnings) == (classes, [])


def test_an_encoded_name_that_is_no_text_is_kept_as_it_was_sent():
    image, name = EPISODE["support/cat/0.png"], "=?utf-7?q?+2AA-?="
    manifest = read(*form([(f"support[{label}]", (name, image)) for label in "ab"]))
    assert manifest.images[0].file == f"support/a/{name}"


@pytest.mark.parametrize("extended", [False, True])
def test_a_form_from_dot_net_has_its_names_decoded(extended):
    def word(text):
        return f'"=?utf-8?B?{base64.b64encode(text.encode()).decode()}?="'

    image = EPISODE["support/cat/0.png"]
    content, kind = form([("FIELD", ("NAME", image)), ("support[b]", ("b.png", image))])
    name = f"x.png; filename*=utf-8''{quote('苹果 1.png')}" if extended else word("苹果 1.png")
    content = content.replace(b'"FIELD"', word("support[Äpfel]").encode())
    manifest = read(content.replace(b'"NAME"', name.encode()), kind)
    assert [i.file for i in manifest.images] == ["support/b/b.png", "support/Äpfel/苹果 1.png"]
