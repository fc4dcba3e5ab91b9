"""Label tables as tools export them: their names, formats and columns."""

import io
import json
import zipfile

import openpyxl
import pytest

from hardshot.intake.files import Inheritance
from harness.images import pattern, zipped
from tests.service.intake import codes, filled, places, read, refused

S, Q = "support", "query"
IMAGES = {f"{n:04d}.png": pattern(0, n, size=4) for n in range(1, 5)}
LABELS = dict(zip(IMAGES, ("cat", "cat", "dog", "dog"), strict=True))
MEANT = {file: (S, label) for file, label in LABELS.items()}


def lines(header, row):
    rows = (
        row.format(file=f, label=c, n=int(f[:4]), cat=int(c == "cat"), dog=int(c == "dog"))
        for f, c in LABELS.items()
    )
    return "\n".join([header, *rows]).encode()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
            for cell in sheet[sheet.max_row]:
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    book.save(output := io.BytesIO())
    return output.getvalue()


def task(file, label):
    result = [{"value": {"choices": [label]}, "type": "choices"}]
    cancelled = {"result": [{"value": {"choices": ["owl"]}}], "was_cancelled": True}
    return {
        "data": {"image": f"/data/upload/3/0a1b2c3d-{file}"},
        "annotations": [{"result": result}, cancelled],
    }


TABLES = {
    "Train Labels.CSV": lines("Image ID;Class", "{n};{label}"),
    "breeds.tsv": lines("id\tbreed", "{file}\t{label}"),
    "pandas.csv": lines(",fname,label", "{n},{file},{label}"),
    "_classes.csv": lines("filename, cat, dog", "{file}, {cat}, {dog}"),
    "truth.csv": lines("image,width,cat,dog", "{file},640,{cat}.0,{dog}.0"),
    "list.txt": lines("", "{file} {label}"),
    "studio.csv": lines("annotator,choice,id,image", "1,{label},9,/data/upload/3/0a1b2c3d-{file}"),
    "urls.csv": lines("image,choice", "/data/local-files/?d=my%20set/{file},{label}"),
    "metadata.jsonl": lines("", '{{"file_name": "{file}", "label": "{label}"}}'),
    "studio.json": json.dumps([task(*each) for each in LABELS.items()]).encode(),
    "map.json": json.dumps(LABELS).encode("utf-16"),
    "lists.json": json.dumps({"cat": list(IMAGES)[:2], "dog": list(IMAGES)[2:]}).encode(),
    "annotations.xml": lines("<annotations>", '<image name="{file}"><tag label="{label}"/></image>')
    + b"</annotations>",
    "book.xlsx": workbook(
        A=[["Week 3"], ["ID", "Label"], *([int(f[:4]), c] for f, c in LABELS.items())]
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_found_whatever_its_name_and_format(name):
    manifest = read(IMAGES | {name: TABLES[name]})
    assert (places(manifest), codes(manifest)) == (MEANT, [])
    assert [(table.file, table.used) for table in manifest.layout.tables] == [(name, True)]


def in_splits(*folders):
    return {
        f"{folder}/{file}": pattern(seed, n, size=4)
        for seed, folder in enumerate(folders)
        for n, file in enumerate(IMAGES)
    }


@pytest.mark.parametrize("name", ["_classes.csv", "metadata.jsonl"])
def test_each_split_may_have_its_own_table(name):
    roles = {"train": S, "valid": Q, "test": Q}
    manifest = read(in_splits(*roles) | {f"{folder}/{name}": TABLES[name] for folder in roles})
    meant = {f"{d}/{file}": (role, c) for d, role in roles.items() for file, c in LABELS.items()}
    assert (places(manifest), codes(manifest)) == (meant, [])


def test_a_competitions_test_list_and_sample_answers_label_nothing():
    tables = {
        "train.csv": lines("id,label", "{file},{label}"),
        "test.csv": lines("id", "{file}"),
        "sample_submission.csv": lines("id,label", "{file},cat"),
    }
    manifest = read(in_splits("train_images", "test_images") | tables)
    meant = {f"train_images/{file}": place for file, place in MEANT.items()}
    assert places(manifest) == meant | {f"test_images/{file}": (Q, None) for file in IMAGES}
    (warning,) = manifest.warnings
    assert (warning.code, warning.files) == ("unused_table", ["sample_submission.csv", "test.csv"])


def test_a_tables_name_or_its_sheets_give_its_images_their_role():
    rows = [["file", "label"], *map(list, LABELS.items())]
    parts = {"Train": [rows[0], *rows[2:4]], "Test": [rows[0], rows[1], rows[4]]}
    apart = {f"{k}.csv": "\n".join(map(",".join, part)).encode() for k, part in parts.items()}
    for tables in (apart, {"book.xlsx": workbook(**parts)}):
        found = places(read(IMAGES | tables))
        assert [found[file][0] for file in IMAGES] == [Q, S, S, Q]


def test_a_note_that_says_test_sets_no_role_unless_its_column_is_named():
    table = b"file,label,notes\n0001.png,cat,\n0002.png,cat,test\n0003.png,dog,\n0004.png,dog,"
    manifest = read(files := IMAGES | {"labels.csv": table})
    assert (places(manifest), codes(manifest)) == (MEANT, ["unused_column"])
    named = read(files, options={"role_column": "Notes"})
    assert places(named) == MEANT | {"0002.png": (Q, "cat")}


@pytest.mark.parametrize("word", ["NA", "#N/A", "nan", "NULL", "Unlabeled"])
def test_a_word_for_a_missing_value_is_no_class(word):
    table = lines("file,label", "{file},{label}").replace(b"2.png,cat", f"2.png,{word}".encode())
    manifest = read(IMAGES | {"labels.csv": table})
    assert (places(manifest), codes(manifest)) == (
        MEANT | {"0002.png": (Q, None)},
        ["missing_label"],
    )


def test_an_only_other_column_is_the_label_with_a_warning():
    manifest = read(IMAGES | {"x.csv": lines("code,variety", "{file},{label}")})
    assert (places(manifest), codes(manifest)) == (MEANT, ["guessed_column"])


@pytest.mark.parametrize(
    ("files", "offered"),
    [
        ({"x.csv": lines("file,kind,age", "{file},{label},{cat}")}, ["cat dog", "0 1"]),
        (
            {"a.csv": TABLES["pandas.csv"], "b.csv": lines("file,label", "{file},{cat}")},
            ["cat dog", "0 1"],
        ),
        ({"x.csv": lines("file,label", "{file},{label}") + b"\n9.png,owl"}, ["cat dog"]),
        (
            {"x.csv": lines("file,a,b", "{file},{label},{label}s") + b"\n9.png,x,y"},
            ["cat dog", "cats dogs"],
        ),
        ({"x.csv": lines("file,label,set", "{file},{label},fold {n}")}, ["cat dog"]),
    ],
)
def test_what_cannot_be_known_is_refused_with_choices_that_work(files, offered):
    problem = refused(IMAGES | files)
    assert (problem.code, [t.file for t in problem.tables]) == ("invalid_label_table", list(files))
    classes = [read(IMAGES | files, options=c.parameters).classes for c in problem.choices]
    assert list(map(" ".join, classes)) == offered


def test_folders_that_cut_across_a_tables_labels_are_ambiguous():
    files = {f"part {n % 2}/{file}": image for n, (file, image) in enumerate(IMAGES.items())}
    problem = refused(files := files | {"metadata.csv": TABLES["pandas.csv"]})
    classes = [read(files, options=choice.parameters).classes for choice in problem.choices]
    assert (problem.code, classes) == ("ambiguous_layout", [["cat", "dog"], ["part 0", "part 1"]])


def test_class_folders_win_over_a_table_of_their_numbers_until_it_is_named():
    files = {f"train/{LABELS[file]}/{file}": image for file, image in IMAGES.items()}
    manifest = read(files := files | {"ids.csv": lines("file,label", "{file},{dog}")})
    assert (manifest.classes, codes(manifest)) == (["cat", "dog"], ["unused_table"])
    assert read(files, options={"table": ["ids.csv"]}).classes == ["0", "1"]
    assert refused(files, options={"table": ["other.csv"]}).code == "unknown_table"


def test_a_table_beside_class_folders_may_label_the_queries():
    files = filled(["cat", "dog"]) | in_splits("test") | {"answers.csv": TABLES["studio.csv"]}
    meant = {f"test/{file}": (Q, label) for file, label in LABELS.items()}
    assert places(read(files)) == meant | {"cat/0.png": (S, "cat"), "dog/1.png": (S, "dog")}


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("sizes.csv", lines("file,width", "{file},{cat}"), "no column that is surely the label"),
        ("birds.csv", lines("file,label", "{file},owl"), "labels that are not classes"),
        ("other.csv", b"city,people\nBern,140000", "names none of the images"),
        ("labels.xls", b"\xd0\xcf", "Save it as CSV or xlsx"),
        ("coco.json", b'{"images": [], "annotations": [], "categories": []}', "COCO"),
        ("labels.jsonl", b'{"file": "0001.png"}\n{', "in line 2"),
    ],
)
def test_a_table_that_is_not_used_says_why_and_does_not_stop_added_images(name, content, why):
    parent = Inheritance(read(filled(["cat", "dog"])).images, append_queries=True)
    manifest = read(IMAGES | {name: content}, parent=parent)
    assert (set(places(manifest).values()), codes(manifest)) == ({(Q, None)}, ["unused_table"])
    assert why in manifest.warnings[0].message


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", TABLES["_classes.csv"].replace(b"1, 0", b"1, 1", 1)),
        ("x.jsonl", TABLES["metadata.jsonl"].replace(b'"cat"', b'["cat", "dog"]', 1)),
    ],
)
def test_an_image_with_several_labels_is_refused(name, content):
    assert "line 2 gives several labels" in refused(IMAGES | {name: content}).detail


def with_cells(cells):
    with zipfile.ZipFile(io.BytesIO(TABLES["book.xlsx"])) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    return zipped(
        {n: xml.replace(b"</sheetData>", cells + b"</sheetData>") for n, xml in parts.items()}
    )


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("x.csv", lambda: bytes(5 * 10**6)),
        ("x.json", lambda: b"[" + b"[]," * 400_000 + b"[]]"),
        ("x.xml", lambda: b"<annotations>" + b"<a/>" * 500_000),
        ("x.xlsx", lambda: with_cells(b"<row>" + b"<c/>" * 300_000 + b"</row>")),
        ("x.xlsx", lambda: with_cells(b'<row r="999999999"/>')),
        ("x.xlsx", lambda: with_cells(b" " * 20 * 10**6)),
    ],
)
def test_a_table_past_the_limits_is_refused(name, make):
    problem = refused(IMAGES | {name: make()})
    assert (problem.status, problem.files) == (413, [name])


def test_a_table_of_many_faults_gives_a_short_error():
    table = "\n".join(["file,label", *(f"{'x' * 500}{n}.png,cat" for n in range(3000))])
    problem = refused(IMAGES | {"labels.csv": table.encode()})
    assert "and 2980 more" in problem.detail
    assert len(problem.model_dump_json()) < 10_000
