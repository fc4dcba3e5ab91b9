"""Small inputs that must not take much memory, nor hold up other requests."""

import base64
import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from hardshot.errors import InvalidError
from hardshot.intake.entries import clean_name
from hardshot.intake.single import decode_base64
from hardshot.intake.tables import grids, search
from hardshot.process import space
from harness.images import pattern, tiny_episode, zipped
from tests.service import bombs
from tests.service.intake import read, refused, tarred

TOO_MUCH_TEXT = "is more than can be read"
CAUSES = {
    "xlsx shared text": TOO_MUCH_TEXT,
    "xlsx merged text": "names none of the images",
    "xlsx shared blank": "Nothing gives these images a class",
    "xlsx namespace": "a namespace or format has over",
    "xlsx number format": "a namespace or format has over",
    "xlsx one sheet often": "lists a sheet twice",
    "json class of files": TOO_MUCH_TEXT,
    "json class by number": "which is not in the upload",
    "json list by number": "which is not in the upload",
    "json header": "has no column that is surely the label",
    "json split": "has a label of over 1024 characters",
    "json marks": "labels.json",
    "json within its limits": "which is not in the upload",
    "xml namespace": "a namespace or format has over",
    "csv marks": "In labels.csv, line 2",
    "csv short cells": "is more than can be read",
    "zip names": "may have 1024 characters",
    "tar names": "may have 1024 characters",
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
def test_each_is_refused_for_its_cause_under_a_cap_on_memory():
    command, root = [sys.executable, "-m", bombs.__name__, *bombs.BOMBS], Path(__file__).parents[2]
    child = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert child.returncode == 0, child.stderr[-2000:]
    details = dict(map(json.loads, child.stdout.splitlines()))
    assert [name for name in bombs.BOMBS if CAUSES[name] not in details[name]] == []


@pytest.mark.parametrize("packed", [zipped, tarred])
def test_an_archive_is_not_unpacked_into_the_disks_reserve(monkeypatch, packed):
    monkeypatch.setattr(space, "spare_bytes", lambda *_, **__: 10**5)
    assert read(packed(tiny_episode())).classes
    with pytest.raises(OSError, match="beyond the reserve"):
        read(packed(tiny_episode() | {"query/a.png": pattern(0, 0) + bytes(10**6)}))


def test_a_long_note_in_an_unused_column_does_no_harm():
    rows = [
        {"file": file, "label": "ab"[n % 2], "note": bombs.LONG}
        for n, file in enumerate(bombs.IMAGES)
    ]
    assert read(*bombs.beside_images("labels.json", rows)).classes == ["a", "b"]


WIDE = ",".join(["file", *(f"c{n}" for n in range(1900))])


@pytest.mark.parametrize(
    ("count", "table"),
    [
        (40, f"{WIDE}\n0.png{',1' * 1900}"),
        (1, WIDE + "\n0.png,1" * 7000),
        (1, "file,label" + "\n" * 2 * 10**6 + "0.png,a"),
        (1, json.dumps([{"file": "0.png", f"c{n % 1900}": 1} for n in range(7000)])),
    ],
    ids=["columns", "short rows", "blank lines", "sparse records"],
)
def test_the_tables_of_an_upload_share_one_limit_on_their_work(count, table):
    problem = refused(bombs.IMAGES | {f"{n}.csv": table.encode() for n in range(count)})
    assert (problem.status, "is more than can be read" in problem.detail) == (413, True)


def test_a_table_that_is_too_much_work_is_not_passed_over_beside_another():
    tables = {"a.csv": b"file,label\n0.png,a\n1.png,b", "b.csv": b"file,label" + b"\n" * 2 * 10**6}
    assert refused(bombs.IMAGES | tables).files == ["b.csv"]
    assert read(bombs.IMAGES | tables, options={"table": ["a.csv"]}).classes == ["a", "b"]


def test_many_wide_tables_of_a_real_export_are_within_that_limit():
    def table(sample):
        measures = ("".join(f"\t{n * m}.5" for m in range(160)) for n in range(20))
        rows = (f"{sample % 4}.png\t{'ab'[sample % 2]}{each}" for each in measures)
        return "\n".join(["file\tlabel" + "".join(f"\tm{m}" for m in range(160)), *rows]).encode()

    manifest = read(bombs.IMAGES | {f"{sample}.tsv": table(sample) for sample in range(50)})
    assert (manifest.classes, manifest.warnings) == (["a", "b"], [])


BY_DAY = {
    f"day{n % 2}/frame{n}.png": image for n, image in enumerate([*bombs.IMAGES.values()] * 10)
}
RECORDS = [{"file": file, "label": "ab"[n // 20]} for n, file in enumerate(BY_DAY)]


@pytest.mark.parametrize(
    ("ending", "content", "table"),
    [
        (".csv", b"x,y\n1,2", "labels.json"),
        ("_meta.json", b'{"iso": 100}', "meta/labels.json"),
        (".json", b'{"imageData": "%s"}' % (b"A" * 999_980), "labels.json"),
    ],
    ids=["tables", "records", "sidecars"],
)
def test_a_file_for_each_image_does_not_crowd_out_the_table(monkeypatch, ending, content, table):
    monkeypatch.setattr(search, "_MOST_TABLES", 30)
    monkeypatch.setattr("hardshot.intake.tables.sheet._STEPS_A_BYTE", 1)
    each = {file.replace(".png", ending): content for file in BY_DAY}
    assert read(BY_DAY | each | {table: json.dumps(RECORDS).encode()}).classes == ["a", "b"]


@pytest.mark.parametrize(("gap", "is_large"), [(1, False), (1900, True)])
def test_a_table_takes_its_turn_by_what_it_grows_to_and_ends_with_it(monkeypatch, gap, is_large):
    seen, real = [], grids.with_header

    def noting(*arguments):
        seen.append((sheet := real(*arguments), search._ONE_LARGE_AT_A_TIME.locked()))
        return sheet

    monkeypatch.setattr(grids, "with_header", noting)
    table = "0.png,a\n" + "," * gap + "1.png,b\n" + "9.png,a\n" * 200
    assert refused(*bombs.beside_images("labels.csv", table)).code == "invalid_label_table"
    assert [(sheet.lines, had_turn) for sheet, had_turn in seen] == [([], is_large)]
    assert not search._ONE_LARGE_AT_A_TIME.locked()


def lengths_given_to(monkeypatch, module, name, argument):
    lengths, real = [], getattr(module, name)

    def noting(*arguments, **options):
        lengths.append(len(arguments[argument]))
        return real(*arguments, **options)

    monkeypatch.setattr(module, name, noting)
    return lengths


def test_a_run_of_combining_marks_is_normalised_in_short_parts(monkeypatch):
    lengths = lengths_given_to(monkeypatch, unicodedata, "normalize", 1)
    assert clean_name(f"e\u0301 {bombs.MARKS}").startswith("é ")
    assert max(lengths) < 100


@pytest.mark.parametrize("encode", [base64.encodebytes, base64.urlsafe_b64encode])
def test_base64_is_decoded_in_steps_between_which_other_requests_run(monkeypatch, encode):
    content = bytes(range(256)) * 8000 + b"ab"
    text = encode(content).decode()
    lengths = lengths_given_to(monkeypatch, base64, "b64decode", 0)
    assert decode_base64(f"data:image/png;base64,{text}") == content
    assert decode_base64(text.rstrip("=\n")) == content
    assert max(lengths) < len(text) / 5
    for wrong in ("é", "!"):
        with pytest.raises(InvalidError, match="base64"):
            decode_base64(text + wrong)
