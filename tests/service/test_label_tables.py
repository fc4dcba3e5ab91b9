import pytest

from hardshot.errors import ServiceError
from hardshot.intake.repeats import Inheritance
from harness.images import pattern
from tests.service.intake import read

IMAGES = {name: pattern(0, n) for n, name in enumerate(("a.png", "b.png", "c.png", "d.png"))}
TABLE = "file,label,split\na.png,Äpfel,support\nb.png,10,support\nc.png,10,query\nd.png,,query\n"
MEANT = [("support", "Äpfel"), ("support", "10"), ("query", "10"), ("query", None)]


def labelled(table, folder="", **options):
    content = table if isinstance(table, bytes) else table.encode()
    files = {folder + name: image for name, image in IMAGES.items()}
    manifest = read(files | {"labels.csv": content}, **options)
    new = sorted((i for i in manifest.images if i.key in manifest.uploaded), key=lambda i: i.file)
    return [(image.role, image.label) for image in new], [w.code for w in manifest.warnings]


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        *(TABLE.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(TABLE.replace("\n", ending) for ending in ("\r\n", "\r", ",,\n", "\n\n,,\n")),
        *(TABLE.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        "sep=;\n" + TABLE.replace(",", ";"),
        "Tiles, week 3\n\n" + TABLE,
        TABLE + TABLE,
        TABLE.replace("split", "data set"),
        TABLE.replace("file,label,split", "File Name,CLASS, Set "),
        TABLE.replace("Äpfel", '"A\u0308pfel"')
        .replace("support", "Train")
        .replace("query", "TEST"),
        TABLE.replace("a.png", "C:\\photos\\A.PNG").replace("b.png", "b"),
        TABLE.partition("\n")[2],
        "\n".join(f"x,{','.join(reversed(line.split(',')))}" for line in TABLE.splitlines()),
    ],
)
def test_a_table_means_the_same_however_it_was_saved(table):
    assert labelled(table) == labelled(table, folder="images/") == (MEANT, [])


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Äpfel", "cp1252"), ("niño", "cp1252"), ("Größe", "cp1252"), ("苹果", "gbk"), ("狗", "gbk")],
)
def test_a_code_page_is_read_with_a_warning_that_it_was_guessed(name, encoding):
    table = TABLE.replace("Äpfel", name).encode(encoding)
    assert labelled(table) == ([("support", name), *MEANT[1:]], ["guessed_encoding"])


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("gbk", ["不良", "良品"]),
        ("big5", ["合格", "裂紋"]),
        ("euc_kr", ["불량", "정상"]),
        ("cp932", ["りんご", "バナナ"]),
        ("cp1251", ["брак", "годен"]),
        ("cp866", ["брак", "годен"]),
        ("cp1252", ["fissuré", "rayé"]),
    ],
)
@pytest.mark.parametrize("rows", [2, 10, 200])
def test_short_labels_are_read_rightly_among_long_ascii_file_names(encoding, classes, rows):
    labels = {f"IMG_20260105_{n:04d}.png": classes[n % 2] for n in range(rows)}
    table = "".join(f"{file},{label}\r\n" for file, label in ({"file": "label"} | labels).items())
    manifest = read(dict.fromkeys(labels, IMAGES["a.png"]) | {"labels.csv": table.encode(encoding)})
    assert {image.file: image.label for image in manifest.images} == labels


def test_beside_class_folders_a_table_must_agree_unless_it_is_something_else():
    support = {f"train/{name}/{name}.png": pattern(9, n) for n, name in enumerate("xy")}
    with pytest.raises(ServiceError, match="unlike its folder"):
        read(support | {"labels.csv": b"file,label\nx.png,y"})
    assert read(support | {"labels.csv": b"file,label,split\nx.png,,support"}).classes == ["x", "y"]
    (warning,) = read(support | {"labels.csv": b"number,meaning\n0,x"}).warnings
    assert warning.code == "unused_table"
    assert labelled(TABLE, folder="train/images/") == (MEANT, [])


def test_without_a_split_labelled_images_are_support_and_the_rest_queries():
    assert labelled("file,label\na.png,x\nb.png,X\nc.png,\n") == (
        [("support", "x"), ("support", "X"), ("query", None), ("query", None)],
        ["unlisted_file", "similar_labels"],
    )


def test_in_a_revision_or_a_query_folder_a_table_labels_queries():
    support = {f"support/{name}/0.png": pattern(9, n) for n, name in enumerate("xy")}
    table = b"file,label\na.png,x\nb.png,y\nc.png,y\nd.png,\n"
    meant = [("query", "x"), ("query", "y"), ("query", "y"), ("query", None)]
    assert labelled(table, parent=Inheritance(read(support).images, False)) == (meant, [])
    queries = {f"query/{name}": image for name, image in IMAGES.items()}
    manifest = read(support | queries | {"labels.csv": table})
    assert [(image.role, image.label) for image in manifest.images][2:] == meant


@pytest.mark.parametrize(
    ("table", "named"),
    [
        (TABLE + "e.png,10,query\nf.png,10,query", "line 6 names e.png, which is not.*line 7"),
        (TABLE + "a.png,10,support", "line 6 says otherwise of a.png than line 2"),
        (TABLE.replace("10,query", "10,old"), "line 4 has the split 'old'"),
        (TABLE.replace("Äpfel", ""), "line 2 gives the support image a.png no label"),
        (TABLE + "d.png,big,red,query", "more cells than headers in line 6"),
        (TABLE + ",10,query", "line 6 names no file"),
        (TABLE.replace("10,query", '"10,query'), "line 4"),
        (TABLE.replace("label", "colour"), "the headers 'file', 'label'"),
        (TABLE + "a.png,x\n" * 30_000, "over 30,000 rows"),
        (b"", "the headers 'file', 'label'"),
        (pattern(1, 1), "labels.csv"),
    ],
    ids=lambda value: "" if len(value) > 45 else None,
)
def test_a_faulty_table_names_its_lines(table, named):
    with pytest.raises(ServiceError, match=named) as refusal:
        labelled(table)
    assert refusal.value.status == 422


def test_a_name_that_fits_two_images_needs_its_folder():
    files = {f"{day}/a.png": pattern(0, n) for n, day in enumerate(("mon", "tue"))}
    with pytest.raises(ServiceError, match=r"could be mon/a\.png or tue/a\.png"):
        read(files | {"labels.csv": b"file,label\na.png,x"})
    with pytest.raises(ServiceError, match=r"only has mon/a\.png"):
        read({"mon/a.png": files["mon/a.png"], "labels.csv": b"file,label\ntue/a.png,x"})
    manifest = read(files | {"labels.csv": b"file,label\nD:/2026/tue/a.png,x\nmon/a.png,y"})
    assert [image.label for image in manifest.images] == ["y", "x"]


def test_a_class_that_is_named_like_a_missing_value_labels_its_queries():
    folders = ("support/NA", "support/EU", "query", "query")
    files = {f"{folder}/{n}.png": pattern(9, n) for n, folder in enumerate(folders)}
    manifest = read(files | {"labels.csv": b"file,label\n2.png,NA\n3.png,NULL"})
    assert [image.label for image in manifest.images if image.role == "query"] == ["NA", None]
