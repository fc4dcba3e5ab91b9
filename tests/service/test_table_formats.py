"""Label tables as tools export them: their names, formats and columns."""

import io
import json
import zipfile

import openpyxl
import pytest

from hardshot.intake.repeats import Inheritance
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


def as_json(**content):
    return json.dumps(content).encode()


def task(file, label, kind="choices"):
    result = [{"value": {kind: [label]}, "type": kind}]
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
    "write.table.txt": lines('"file" "label"', '"{n}" "{file}" "{label}"'),
    "write.csv": lines('"","photo_no","label"', '"{n}",{n},"{label}"'),
    "lists.csv": lines("image,labels", "{file},['{label}']"),
    "crosses.csv": lines("file,cat,dog", "{file},{cat},{dog}").replace(b",1", b",x"),
    "columns.json": as_json(file=dict(enumerate(LABELS)), label=dict(enumerate(LABELS.values()))),
    "index.json": as_json(**{f[3]: {"file": f, "label": c} for f, c in LABELS.items()}),
    "frame.json": as_json(columns=["label", "file"], data=[[c, f] for f, c in LABELS.items()]),
    "vectors.json": as_json(file=list(LABELS), label=list(LABELS.values())),
    "fiftyone.json": as_json(classes=["cat", "dog"], labels={"1": 0, "2": 0, "3": 1, "4": 1}),
    "taxonomy.json": json.dumps(
        [task(file, ["pet", label], "taxonomy") for file, label in LABELS.items()]
    ).encode(),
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


@pytest.mark.parametrize("answers", ["sample_submission.csv", "sample_sub.csv", "sample.csv"])
def test_a_competitions_test_list_and_sample_answers_label_nothing(answers):
    tables = {
        "train.csv": lines("id,label", "{file},{label}"),
        "test.csv": lines("id", "{file}"),
        answers: lines("id,label", "{file},cat"),
    }
    manifest = read(in_splits("train_images", "test_images") | tables)
    meant = {f"train_images/{file}": place for file, place in MEANT.items()}
    assert places(manifest) == meant | {f"test_images/{file}": (Q, None) for file in IMAGES}
    (warning,) = manifest.warnings
    assert (warning.code, warning.files) == ("unused_table", [answers, "test.csv"])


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


@pytest.mark.parametrize("word", ["NA", "#N/A", "#REF!", "#DIV/0!", "nan", "NULL", "Unlabeled"])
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
        ({"x.csv": b"id,photo_no,label\n1,4,a\n2,3,a\n3,2,b\n4,1,b"}, ["a b", "a b"]),
    ],
)
def test_what_cannot_be_known_is_refused_with_choices_that_work(files, offered):
    problem = refused(IMAGES | files)
    assert (problem.code, [t.file for t in problem.tables]) == ("invalid_label_table", list(files))
    classes = [read(IMAGES | files, options=c.parameters).classes for c in problem.choices]
    assert list(map(" ".join, classes)) == offered


@pytest.mark.parametrize("header", ['""', "Unnamed: 0", "X"])
def test_row_numbers_are_not_taken_for_the_numbers_of_images(header):
    table = f"{header},photo_no,label\n1,4,dog\n2,3,dog\n3,2,cat\n4,1,cat"
    assert places(read(IMAGES | {"x.csv": table.encode()})) == MEANT


def test_a_label_that_is_merged_over_several_rows_labels_them_all():
    book = openpyxl.Workbook()
    for row in (["file", "label", "size"], ["", "", "in mm"], *LABELS.items()):
        book.active.append(row)
    for cells in ("A1:A2", "B1:B2", "B3:B4"):
        book.active.merge_cells(cells)
    book.active["B6"] = None
    book.save(output := io.BytesIO())
    assert places(read(IMAGES | {"x.xlsx": output.getvalue()})) == MEANT | {"0004.png": (Q, None)}


@pytest.mark.parametrize(("cat", "dog", "cell"), [("0", "1", "{dog}.0"), ("00", "01", "{dog}")])
def test_a_class_that_is_a_number_is_known_however_a_table_writes_it(cat, dog, cell):
    table = {"test.csv": lines("file,label", "{file}," + cell)}
    manifest = read(filled([f"train/{cat}", f"train/{dog}"]) | in_splits("test") | table)
    assert [i.label for i in manifest.images if i.role == Q] == [cat, cat, dog, dog]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,label,class", "{file},{label},{n}"),
        ("file,cat,dog,breed", "{file},{cat},{dog},{n}"),
    ],
)
def test_a_second_column_that_could_be_the_label_gets_a_warning_and_a_choice(header, row):
    manifest = read(files := IMAGES | {"x.csv": lines(header, row)})
    assert (places(manifest), codes(manifest)) == (MEANT, ["guessed_column"])
    (choice,) = manifest.layout.choices
    chosen = read(files, options=choice.parameters)
    assert (chosen.classes, codes(chosen)) == (list("1234"), [])
    assert not codes(read(IMAGES | {"x.csv": lines("file,label,class", "{file},{label},{dog}")}))


@pytest.mark.parametrize(
    ("header", "held_out", "kept"), [("is_valid", "True", "False"), ("is_training_image", 0, 1)]
)
def test_a_column_of_true_and_false_sets_roles_once_it_is_named(header, held_out, kept):
    rows = (f"{f},{c},{held_out if f == '0002.png' else kept}" for f, c in LABELS.items())
    files = IMAGES | {"x.csv": "\n".join([f"file,label,{header}", *rows]).encode()}
    named, ignored = (read(files, options=c.parameters) for c in refused(files).choices)
    assert (places(named), places(ignored)) == (MEANT | {"0002.png": (Q, "cat")}, MEANT)


IN_CLASSES = {f"{LABELS[file]}/{file}": image for file, image in IMAGES.items()}
SPLIT = {"train": list(IMAGES)[1:], "test": list(IMAGES)[:1]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("splits.json", as_json(**SPLIT)),
        ("labels.csv", b"file,split\n1,test\n2,train\n3,train\n4,train"),
    ],
)
def test_a_table_of_splits_gives_roles_and_never_classes(name, content):
    manifest = read(IN_CLASSES | {name: content})
    assert list(places(manifest).values()) == [(S, "cat"), (S, "dog"), (S, "dog"), (Q, "cat")]
    assert not codes(manifest)
    assert "no column of labels" in refused(IMAGES | {name: content}).detail


def test_lists_of_images_are_told_of_and_give_roles_once_they_are_named():
    lists = {"meta/train.txt": b"cat/0002\ndog/0003\ndog/0004", "meta/test.txt": b"cat/0001"}
    assert codes(read(IN_CLASSES | lists)) == ["unused_table"]
    named = read(IN_CLASSES | lists, options={"table": list(lists)})
    assert [image.file for image in named.images if image.role == Q] == ["cat/0001.png"]


def test_records_may_be_grouped_by_their_split():
    parts = {k: [{"file": f, "label": LABELS[f]} for f in files] for k, files in SPLIT.items()}
    assert places(read(IMAGES | {"x.json": as_json(**parts)})) == MEANT | {"0001.png": (Q, "cat")}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", lines("image,label", '{file},"[{{""x"": 1, ""labels"": [""{label}""]}}]"')),
        ("x.jsonl", lines("", '{{"file_name": "{file}", "objects": {{"categories": [{cat}]}}}}')),
        ("x.json", json.dumps([task(f, c, "rectanglelabels") for f, c in LABELS.items()]).encode()),
    ],
)
def test_boxes_are_no_labels(name, content):
    assert "boxes" in refused(IMAGES | {name: content}).detail.lower()


def test_a_table_that_could_label_the_images_is_offered():
    problem = refused(files := IMAGES | {"inspection results.csv": TABLES["pandas.csv"]})
    assert places(read(files, options=problem.choices[0].parameters)) == MEANT
    parent = Inheritance(read(filled(["cat", "dog"])).images, append_queries=True)
    files = IMAGES | {"x.csv": lines("Datei;Klasse", "{file};{label}")}
    (choice,) = read(files, parent=parent).layout.choices
    found = places(read(files, parent=parent, options=choice.parameters))
    assert found == {file: (Q, label) for file, label in LABELS.items()}


def test_folders_that_cut_across_a_tables_labels_are_no_classes():
    files = {f"part {n % 2}/{file}": image for n, (file, image) in enumerate(IMAGES.items())}
    manifest = read(files | {"metadata.csv": TABLES["pandas.csv"]})
    assert (manifest.classes, codes(manifest)) == (["cat", "dog"], ["overruled_folders"])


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
        ("x.csv", TABLES["lists.csv"].replace(b"['cat']", b"\"['cat', 'dog']\"", 1)),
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
        ("x.xlsx", lambda: with_cells(b'<row><c r="XFD9"/></row>' * 2000)),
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
