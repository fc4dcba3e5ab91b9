"""What labelling tools export is read, or refused by its name. Its folders are no classes."""

import json
import lzma

import pytest

from hardshot.intake.repeats import Inheritance
from hardshot.schemas.uploads import UploadOptions
from harness.images import pattern
from tests.service.intake import codes, filled, places, read, refused, tarred, zipped_as

S, Q = "support", "query"
CLASSES = ["cat", "dog"]
# Each day's folder holds both classes. The last two images are for testing, if an export says so.
IMAGES = {f"day{n // 4}/i{n}.png": pattern(0, n, size=4) for n in range(8)}
ITEMS = [
    {
        "n": n,
        "path": path,
        "day": path[:4],
        "name": path[5:],
        "stem": path[5:-4],
        "label": CLASSES[n % 2],
        "index": n % 2,
        "split": "test" if n > 5 else "train",
    }
    for n, path in enumerate(IMAGES)
]
FLAT = {item["name"]: IMAGES[item["path"]] for item in ITEMS}
MEANT = {item["path"]: (S, item["label"]) for item in ITEMS}
SPLIT = MEANT | {item["path"]: (Q, item["label"]) for item in ITEMS[6:]}


def text(header, row, items=ITEMS):
    return "\n".join(filter(None, [header, *(row.format(**item) for item in items)])).encode()


def each(make):
    return [make(**item) for item in ITEMS]


def dumped(document):
    return json.dumps(document, indent=1).encode()


def json_lines(make):
    return "".join(json.dumps(record) + "\n" for record in each(make)).encode()


def sidecars(name, make):
    return {name.format(**item): make(**item) for item in ITEMS}


def vertex(path, label, split, **_):
    names = {"aiplatform.googleapis.com/annotation_set_name": "7423"}
    return {
        "imageGcsUri": f"gs://bucket/{path}",
        "classificationAnnotation": {"displayName": label, "annotationResourceLabels": names},
        "dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": split},
    }


def sagemaker(job):
    def record(path, label, index, n, **_):
        said = {
            "class-name": label,
            "job-name": f"labeling-job/{job}",
            "confidence": 0.9 + n // 3 / 100,
            "type": "groundtruth/image-classification",
            "human-annotated": "yes" if n % 3 else "no",
        }
        return {"source-ref": f"s3://bucket/{path}", job: index, f"{job}-metadata": said}

    return json_lines(record)


def sagemaker_multi_label(path, label, index, **_):
    said = {"class-map": {index: label}, "confidence-map": {index: 0.9}, "human-annotated": "yes"}
    return {"source-ref": f"s3://bucket/{path}", "pets": [index], "pets-metadata": said}


def rekognition(path, *labels):
    record = {"source-ref": f"s3://bucket/{path}"}
    for label in labels:
        said = {"confidence": 1, "class-name": label, "human-annotated": "yes"}
        record |= {f"pets_{label}": 1, f"pets_{label}-metadata": said}
    return record


def datumaro(items):
    labels = [{"name": name, "parent": ""} for name in ("ant", *CLASSES, "owl")]
    listed = [
        {"id": i["stem"], "annotations": [{"id": 0, "type": "label", "label_id": i["index"] + 1}]}
        for i in items
    ]
    return dumped({"info": {}, "categories": {"label": {"labels": labels}}, "items": listed})


def labelme(name, label, **_):
    return dumped({"flags": {c: c == label for c in CLASSES}, "imagePath": name, "imageData": None})


def edge_impulse(path, label, split, stem, **_):
    label = {"type": "label", "label": label}
    return {"path": path, "name": stem, "category": f"{split}ing", "label": label, "metadata": {}}


def fifty_one(path, label, split, n, **_):
    return {
        "_id": {"$oid": f"5f{n}"},
        "filepath": path,
        "tags": [split],
        "predictions": {"_cls": "Classification", "label": CLASSES[n // 7]},
        "ground_truth": {"_id": {"$oid": f"6a{n}"}, "_cls": "Classification", "label": label},
    }


def label_studio(name, label, n, **_):
    def results(choice):
        return [{"value": {"choices": [choice]}, "from_name": "choice", "type": "choices"}]

    return {
        "id": n,
        "annotations": [{"result": results(label), "was_cancelled": False, "ground_truth": n > 6}],
        "predictions": [{"result": results("owl")}],
        "file_upload": f"0a1b2c3d-{name}",
        "data": {"image": f"/data/upload/1/0a1b2c3d-{name}", "label": f"old {n % 3}"},
        "total_annotations": 1,
        "cancelled_annotations": 0,
    }


def labelbox(name, label, n, **_):
    question = {"name": "Animal", "radio_answer": {"name": label, "classifications": []}}
    made = {"label_kind": "Default", "annotations": {"objects": [], "classifications": [question]}}
    row = {"id": f"ck{n}", "external_id": name}
    return {"data_row": row, "projects": {"p1": {"name": "Pets", "labels": [made]}}}


ECOTAXA = (
    "img_file_name\timg_rank\tobject_id\tobject_annotation_status\tobject_annotation_category\t"
    "object_annotation_parent_category\tobject_annotation_hierarchy\tsample_id\n"
    + "\t".join(["[t]"] * 8),
    "{name}\t0\t{stem}\tvalidated\t{label}\tliving\tliving>{label}\t{day}",
)
MEDIA = text(
    "mediaID,deploymentID,captureMethod,timestamp,filePath,filePublic,fileName",
    "m{n},{day},activityDetection,2024-05-01T0{n}:00:00Z,{path},true,{name}",
)
OBSERVATIONS = (
    "observationID,deploymentID,mediaID,eventID,observationLevel,observationType,scientificName,"
    "count,lifeStage,bboxX,classificationMethod,observationTags"
)
EVENTS = text(OBSERVATIONS, "e{n},{day},,v{n},event,animal,{label},1,adult,,human,")
CAMTRAP = {"media.csv": MEDIA, "deployments.csv": b"deploymentID,locationName\nday0,a\nday1,b"}
BY_STEM = {item["stem"]: item for item in ITEMS}
CUB = {
    "images.txt": text("", "1{n} {path}"),
    "image_class_labels.txt": text("", "1{n} 1{index}"),
    "classes.txt": b"10 cat\n11 dog",
}
WITHOUT_SPLITS = {
    "ecotaxa": {
        f"day{n}/ecotaxa_{n}.tsv": text(*ECOTAXA, ITEMS[n * 4 : n * 4 + 4]) for n in range(2)
    },
    "camtrap dp": CAMTRAP
    | {"observations.csv": EVENTS + text("\n", "o{n},{day},m{n},v{n},media,animal,{label},1,,.1")},
    "coco camera traps": {
        "all.json": dumped(
            {
                "info": {"version": "1"},
                "images": each(
                    lambda n, path, day, **_: {"id": n, "file_name": path, "location": day}
                ),
                "annotations": each(
                    lambda n, index, **_: {"id": 7 - n, "image_id": n, "category_id": index + 1}
                ),
                "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
            }
        )
    },
    "sagemaker": {"manifests/output/output.manifest": sagemaker("validate-sizes")},
    "sagemaker job named label": {"output.manifest": sagemaker("label")},
    "sagemaker multi-label": {"output.manifest": json_lines(sagemaker_multi_label)},
    "rekognition": {"out.manifest": json_lines(lambda path, label, **_: rekognition(path, label))},
    "makesense": {"labels_pets.csv": text("", '{name},"[{label}]"')},
    "mmpretrain": {
        "all.json": dumped(
            {
                "metainfo": {"classes": CLASSES},
                "data_list": each(lambda path, index, **_: {"img_path": path, "gt_label": index}),
            }
        )
    },
    "darwin": sidecars(
        "{stem}.json", lambda label, **_: dumped({"annotations": [{"name": label, "tag": {}}]})
    ),
    "custom vision": {
        "images.json": dumped(
            each(
                lambda stem, name, label, **_: {
                    "id": stem,
                    "originalImageUri": f"https://blobs.example/{name}?sv=1",
                    "tags": [{"tagId": f"t-{label}", "tagName": label}],
                }
            )
        )
    },
    "labelme flags": sidecars("{day}/{stem}.json", labelme),
    "prodigy": {
        "pets.jsonl": json_lines(
            lambda path, label, **_: {"image": path, "accept": [label], "answer": "accept"}
        )
    },
    "ground truth by its initials": {"x.csv": text("img_path,gt_label", "{path},{label}")},
    "automl without sets": {"all_data.csv": text("", "gs://b/{path},{label}")},
    "automl all unassigned": {"export.csv": text("", "UNASSIGNED,gs://b/{path},{label}")},
    "webdataset cls": sidecars("{day}/{stem}.cls", lambda label, **_: f"{label}\n".encode()),
    "webdataset cls and json": sidecars("{day}/{stem}.cls", lambda index, **_: b"%d" % index)
    | sidecars("{day}/{stem}.json", lambda label, **_: dumped({"label": label, "width": 4})),
    "supervisely": sidecars(
        "ann/{name}.json", lambda label, **_: dumped({"tags": [{"name": label}], "objects": []})
    ),
    "fiftyone without classes": {
        "labels.json": dumped(
            {"classes": None, "labels": {k: i["label"] for k, i in BY_STEM.items()}}
        )
    },
    "fiftyone with confidences": {
        "labels.json": dumped(
            {
                "classes": CLASSES,
                "labels": {k: {"label": i["index"], "confidence": 1} for k, i in BY_STEM.items()},
            }
        )
    },
    "label studio": {"project-1.json": dumped(each(label_studio))},
    "create ml": {
        "list": dumped(each(lambda path, label, **_: {"image": path, "label": [label]})),
    },
    "via": {
        "via.json": dumped(
            {
                f"{i['name']}123": {"filename": i["name"], "file_attributes": {"class": i["label"]}}
                for i in ITEMS
            }
        )
    },
    "labelbox": {"export.ndjson": json_lines(labelbox)},
    "ranks of a taxon": {"x.csv": text("filename,class,species", "{name},Mammalia,{label}")},
    "names by class": {
        "x.json": dumped({c: [i["stem"] for i in ITEMS[n::2]] for n, c in enumerate(CLASSES)})
    },
    "cub-200": CUB,
    "nabirds": {
        "images.txt": text("", "a-{n}f {path}"),
        "image_class_labels.txt": text("", "a-{n}f {label}", ITEMS[::-1]),
        "photographers.txt": text("", "a-{n}f {day}"),
    },
    "lists without headers": {
        "files.csv": text("", "1{n},{path}"),
        "y_labels.csv": text("", "1{n},{index}"),
        "classes.txt": b"cat\ndog",
    },
    "yaml map": {"labels.yml": text("", "{path}: {label}")},
    "mxnet": {"pets.lst": text("", "{n}\t{label}\t{path}")},
}
WITH_SPLITS = {
    "vertex ai": {"data-00001-of-00001.jsonl": json_lines(vertex)},
    "vertex ai with some sets": {
        "import.csv": text("", "gs://b/{path},{label}", ITEMS[:3])
        + text("\n", "{split},gs://b/{path},{label}", ITEMS[3:])
    },
    "automl with a header": {
        "data.csv": text("set,image,label", "{split},{path},{label}").replace(
            b"train", b"UNASSIGNED", 1
        )
    },
    "vertex ai in shards": {
        f"data-{n}.jsonl": line for n, line in enumerate(json_lines(vertex).splitlines())
    },
    "automl with only a test set": {
        "x.csv": text("", "{split},gs://b/{path},{label}").replace(b"train", b"")
    },
    "automl in two files": {
        "train.csv": text("", "gs://b/{path},{label}", ITEMS[:6]),
        "test.csv": text("", "gs://b/{path},{label}", ITEMS[6:]),
    },
    "datumaro": {"train.json": datumaro(ITEMS[:6]), "test.json": datumaro(ITEMS[6:])},
    "tables that share an id": {
        "files.csv": text("id,path", "{n},{path}"),
        "about.csv": text("id,label,split", "{n},{label},{split}"),
    },
    "edge impulse": {"info.labels": dumped({"version": 1, "files": each(edge_impulse)})},
    "fiftyone samples": {"samples.json": dumped({"samples": each(fifty_one)})},
    "cvat": {
        "annotations.xml": text(
            "<annotations><meta><task><name>pets</name></task></meta>",
            '<image id="{n}" name="{path}" subset="{split}"><tag label="{label}" source="manual"/>'
            '<box label="nose" xtl="1"/></image>',
        )
        + b"</annotations>"
    },
}
UNCLEAR = {
    "observations.csv": CAMTRAP | {"observations.csv": EVENTS},
    "notes.csv": {"notes.csv": text("Datei;Art;Ort", "{path};{label};{day}")},
    "by class.json": {
        "by class.json": dumped(
            {c: [{"file": f} for f, (_, x) in MEANT.items() if x == c] for c in CLASSES}
        )
    },
    "one each.csv": {"one each.csv": text("file,kind", "{path},kind {n}")},
    "faults.csv": {"faults.csv": text("file,sensor_fault", "{path},{label} like")},
    "cameras.csv": {"cameras.csv": text("file,camera", "{path},at {day}")},
    "list.txt": {"list.txt": text("", "{path} {index}")},
    "labels.yaml": {"labels.yaml": text("", "- file: {path}\n  label: {label}")},
    "labels.xls": {"labels.xls": b"\xd0\xcf\x11\xe0"},
    "labels.db": {"labels.db": b"SQLite format 3\0" + text("", "\x01{path}\x02{label}")},
    "results.csv": {"results.csv": text("file,label", "{path},{label}")},
    "out.manifest": {"out.manifest": sagemaker("pets")[:-9]},
    "*.txt": sidecars("{day}/{stem}.txt", lambda n, **_: b"0 0.5 0.%d 0.1 0.1\n" % n),
    "*.xml": sidecars(
        "{day}/{stem}.xml",
        lambda label, **_: (
            f"<annotation><object><name>{label}</name></object></annotation>".encode()
        ),
    ),
}


@pytest.mark.parametrize("wrapper", ["", "export/"])
@pytest.mark.parametrize("tool", [*WITHOUT_SPLITS, *WITH_SPLITS])
def test_an_exports_labels_overrule_its_folders(tool, wrapper):
    files = IMAGES | (WITHOUT_SPLITS | WITH_SPLITS)[tool]
    manifest = read({wrapper + name: content for name, content in files.items()})
    meant = SPLIT if tool in WITH_SPLITS else MEANT
    assert places(manifest) == {wrapper + file: place for file, place in meant.items()}
    assert set(codes(manifest)) - {"unused_table"} == {"overruled_folders"}


def test_an_export_of_images_that_nobody_labelled_makes_no_classes_of_its_folders():
    problem = refused(IMAGES | {"x.csv": text("file,label", "{path},")})
    assert (problem.files, problem.choices[0].parameters) == (["x.csv"], {"table": ["none"]})


@pytest.mark.parametrize(
    "table",
    [
        json_lines(sagemaker_multi_label).replace(b'"cat"', b'"cat", "1": "dog"', 1),
        json_lines(lambda path, label, n, **_: rekognition(path, *CLASSES if n == 0 else [label])),
        text("", '{name},"[{label}]"').replace(b"[cat]", b"[cat,dog]", 1),
    ],
)
def test_several_labels_are_refused_as_such_however_they_are_written(table):
    assert "line 1 gives several labels" in refused(IMAGES | {"output.txt": table}).detail


def test_labels_of_events_are_refused_for_naming_no_image():
    detail = refused(IMAGES | UNCLEAR["observations.csv"]).detail
    assert "observations.csv names none of the images. Give each row" in detail
    assert "'scientificName'" in detail


def split_in_words(header, train="lernen", test="prüfen", more=""):
    table = text(f"file,label,{header}", "{name},{label},{split}" + more)
    return table.replace(b",train", f",{train}".encode()).replace(b",test", f",{test}".encode())


@pytest.mark.parametrize(
    "table",
    [
        split_in_words("Zweck"),
        split_in_words("Zweck,Notiz,width", more=",note {n},64{index}"),
        split_in_words("Topf,a,b,c,d", more=",{n}" * 4),
        split_in_words("split"),
        split_in_words("set", "0", "1"),
        split_in_words("Usage,a,b,c,d", "Training", "PublicTest", more=",{n}" * 4),
        split_in_words("holdout,a,b,c,d", "no", "yes", more=",{n}" * 4),
    ],
    ids=lambda table: table.partition(b"\n")[0].decode(),
)
def test_a_split_in_unknown_words_is_refused_with_its_values_as_choices(table):
    problem = refused(files := FLAT | {"x.csv": table})
    assert problem.files == ["x.csv"]
    first, _, ignored = (read(files, options=choice.parameters) for choice in problem.choices)
    assert sorted(i.file for i in first.images if i.role == Q and i.test) == ["i6.png", "i7.png"]
    assert [image.role for image in ignored.images] == [S] * 8
    assert not first.warnings + ignored.warnings


def with_column(header, first, second, rows="00000011"):
    cells = [item | {"more": (first, second)[int(rows[item["n"]])]} for item in ITEMS]
    return text(f"file,label,{header}", "{name},{label},{more}", cells)


@pytest.mark.parametrize(
    ("name", "table", "warned"),
    [
        ("x.csv", with_column("camera", "left", "right"), []),
        ("x.csv", with_column("shift", "early", "late"), []),
        ("x.csv", with_column("day/night", "day", "night"), []),
        ("x.csv", with_column("Schicht", "früh", "spät"), ["unused_column"]),
        ("x.csv", with_column("phase", "solid", "liquid", "00001111"), ["unused_column"]),
        ("x.csv", with_column("Zweck", "A", "B", "00001111"), ["unused_column"]),
        ("x.csv", with_column("test_result", "pass", "fail", "01100011"), []),
        ("x.csv", with_column("fold", "0", "1", "00110011"), []),
        ("x.csv", with_column("Wetter", "Sonne", "Regen", "00000101"), ["unused_column"]),
        ("x.csv", with_column("valid", "1", "0"), ["unused_column"]),
        ("x.csv", text("file,label,Familie", "{name},{label},{label}s"), []),
        ("train/x.csv", split_in_words("Zweck"), ["unused_column"]),
    ],
    ids=lambda value: value.partition(b"\n")[0].decode() if isinstance(value, bytes) else "",
)
def test_a_column_that_is_unlikely_to_be_the_split_stops_nothing(name, table, warned):
    folder = name.removesuffix("x.csv")
    manifest = read({folder + file: image for file, image in FLAT.items()} | {name: table})
    assert ({image.role for image in manifest.images}, codes(manifest)) == ({S}, warned)


@pytest.mark.parametrize("rows", ["00001111", "00000011"])
def test_a_split_that_no_known_word_gives_away_is_told_of_with_its_choices(rows):
    table = with_column("käyttö", "opetus", "koe", rows)
    table = b"\n".join(b"," + line for line in table.splitlines())  # A column without a header.
    manifest = read(files := FLAT | {"x.csv": table})
    assert (codes(manifest), "'käyttö'" in manifest.warnings[0].message) == (
        ["unused_column"],
        True,
    )
    chosen = read(files, options=manifest.layout.choices[0].parameters)
    assert "".join(str(int(places(chosen)[file][0] == Q)) for file in FLAT) == rows
    assert not codes(read(files, options={"role_column": "none"}))


def test_a_further_column_is_not_doubted_where_folders_give_the_roles():
    files = {"{split}/{name}".format(**item): IMAGES[item["path"]] for item in ITEMS}
    assert not codes(read(files | {"x.csv": with_column("Schicht", "früh", "spät", "00110011")}))


@pytest.mark.parametrize(
    ("numbers", "listed", "classes"),
    [
        ("01", {"classes.txt": b"cat\nsea lion \nowl"}, ["cat", "sea lion"]),
        ("23", {"meta/synsets.txt": b"owl\ncat\ndog"}, CLASSES),
        ("12", {"labels.txt": b"2 dog\n1 cat\n7 owl"}, CLASSES),
        ("35", {"classes.csv": b"id,name\n5,dog\n3,cat"}, CLASSES),
        ("01", {"label_map.json": dumped({"1": "dog", "0": "cat"})}, CLASSES),
        ("01", {"info.json": dumped({"features": {"label": {"names": CLASSES}}})}, CLASSES),
        ("12", {"classes.txt": b"ant\nbee\ncat\ndog"}, ["1", "2"]),  # From 0, or from 1?
        ("01", {"classes.txt": b"cat"}, ["0", "1"]),
        ("01", {"users.csv": b"id,name\n0,Ada\n1,Bo"}, ["0", "1"]),
    ],
)
def test_a_list_of_classes_names_the_labels_that_are_numbers(numbers, listed, classes):
    items = [item | {"index": numbers[item["index"]]} for item in ITEMS]
    manifest = read(FLAT | {"x.csv": text("file,label", "{name},{index}", items)} | listed)
    assert [places(manifest)[file][1] for file in FLAT] == classes * 4


@pytest.mark.parametrize("names_classes", [True, False])
@pytest.mark.parametrize("folder", ["day", "label"])
def test_a_list_of_splits_by_id_is_asked_about(folder, names_classes):
    items = [i | {"path": f"{i[folder]}/{i['name']}", "bit": int(i["n"] < 6)} for i in ITEMS]
    files = {item["path"]: FLAT[item["name"]] for item in items} | CUB
    files["images.txt"] = text("", "1{n} {path}", items)
    files["train_test_split.txt"] = text("", "1{n} {bit}", items)
    if not names_classes:
        del files["classes.txt"]
    found = places(read(files, options=refused(files).choices[0].parameters))
    classes = CLASSES if names_classes or folder == "label" else ["10", "11"]
    meant = list(zip([S] * 6 + [Q] * 2, classes * 4, strict=True))
    assert [found[item["path"]] for item in items] == meant


@pytest.mark.parametrize("name", ["x.csv", "test.csv"])
def test_a_table_with_missing_images_is_not_passed_over_if_it_has_test_images(name):
    images = {"{label}/{name}".format(**item): IMAGES[item["path"]] for item in ITEMS}
    split = "{split}" if name == "x.csv" else ""
    table = text("file,label,split", "{name},{label}," + split, ITEMS[6:]) + b"\ngone.png,cat"
    assert "gone.png" in refused(images | {name: table}).detail


def test_a_row_names_the_folder_of_an_image_that_has_namesakes():
    items = [item | {"name": f"IMG_{item['n'] % 4}.png"} for item in ITEMS]
    files = {"{day}/{name}".format(**item): IMAGES[item["path"]] for item in items}
    table = text("File,RelativePath,Species", "{name},{day},{label}{day}", items)
    found = places(read(files | {"TimelapseData.csv": table}))
    assert [found[file][1] for file in files] == [item["label"] + item["day"] for item in items]


def test_a_label_that_is_named_like_a_split_chooses_no_namesake():
    files = {
        f"{split}/{n}.png": IMAGES["day0/i0.png"] for split in ("train", "valid") for n in "12"
    }
    found = places(read(files | {"train.csv": b"file,label\n1.png,valid\n2.png,invalid"}))
    assert (found["train/1.png"], found["valid/1.png"]) == ((S, "valid"), (Q, None))


def test_a_wider_taxon_is_not_taken_for_the_label():
    table = text("filename,class,species", "{name},class of {day},{label} of {day}")
    problem = refused(files := FLAT | {"images.csv": table})
    assert [len(read(files, options=c.parameters).classes) for c in problem.choices] == [2, 4]


def test_a_sidecar_and_its_image_may_each_have_several_suffixes():
    images = {path.replace(".", ".input."): image for path, image in IMAGES.items()}
    labels = sidecars("{day}/{stem}.output.cls", lambda label, **_: label.encode())
    assert list(places(read(images | labels)).values()) == list(MEANT.values())


@pytest.mark.parametrize(
    ("named", "roles"),
    [
        ({"support": ["a", "b"], "query": ["c"]}, "SSSSQQQQ"),
        ({"support": ["a", "c"], "query": ["b"]}, "SSQQSSQQ"),
        ({"query": ["c"]}, "SSQQQQQQ"),
    ],
)
def test_a_named_folder_has_its_role_unless_the_table_divides_its_examples(named, roles):
    folders, splits = "aabbcccc", ["train"] * 2 + ["val"] * 2 + ["train"] * 2 + ["test"] * 2
    files = {f"{folders[n]}/{name}": image for n, (name, image) in enumerate(FLAT.items())}
    items = [item | {"split": split} for item, split in zip(ITEMS, splits, strict=True)]
    table = text("file,label,split", "{name},{label},{split}", items)
    found = places(read(files | {"labels.csv": table}, options=named))
    assert "".join(found[file][0][0].upper() for file in files) == roles


def test_overruled_folders_are_a_choice():
    files = IMAGES | WITH_SPLITS["vertex ai"]
    (choice,) = read(files).layout.choices
    assert read(files, options=choice.parameters).classes == ["day0", "day1"]


@pytest.mark.parametrize("wrapper", ["", "train/"])
@pytest.mark.parametrize("name", UNCLEAR)
def test_folders_are_no_classes_while_a_file_that_names_their_images_is_unused(name, wrapper):
    files = {wrapper + file: content for file, content in (IMAGES | UNCLEAR[name]).items()}
    problem = refused(files)
    assert name in problem.detail
    offered = [read(files, options=choice.parameters).classes for choice in problem.choices]
    assert ["day0", "day1"] in offered
    assert (CLASSES in offered) == (name in ("notes.csv", "results.csv"))


@pytest.mark.parametrize(
    "others",
    [
        {"md5sums": text("", "{n:032x}f  {label}/{name}")},
        {"sizes.csv": text("file,width,height", "{name},64{index},48{n}")},
        {"meta.csv": text("Datei,Klasse", "{name},{label}")},
        {"stale.csv": text("file,label", "{name},{label}") + b"\ngone.png,cat"},
        {"alt.csv": text("Datei,Klasse", "{name},{label}") + b"\ngone.png,cat"},
        {"about.csv": text("file,camera_id,photographer", "{name},{day},{split} man")},
        {"credits.txt": text("", "{label}/{name} by {day} CC-BY")},
        {"train.txt": text("", "{label}/{name} {index}")},
        {"README.md": b"# Pets\n\ni0.png is a cat.\n\n1 2\n", "LICENSE": b"1. Do no harm."},
        sidecars("{label}/{stem}.txt", lambda n, **_: b"A photograph of pet number %d" % n),
        sidecars("{label}/{stem}.xmp", lambda day, **_: f'<x label="{day}"/>'.encode()),
    ],
    ids=lambda others: next(iter(others)),
)
def test_a_file_that_says_no_more_than_the_folders_leaves_them_the_classes(others):
    images = {"{label}/{name}".format(**item): IMAGES[item["path"]] for item in ITEMS}
    assert places(read(images | others)) == {file: (S, file[:3]) for file in images}


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("{label}.{n}.png", CLASSES),
        ("Class {index}-!-{n}.png", ["Class 0", "Class 1"]),
        ("Photo {index}00-!-{n}.png", ["Photo 000", "Photo 100"]),
        ("images/big_{label}_1{n}.png", ["big_cat", "big_dog"]),
        ("{label} ({n}).png", CLASSES),
        ("train/{label}.a{n}f.ingestion-{n}b.png", CLASSES),
    ],
)
def test_labels_in_names_are_read_where_nothing_else_gives_classes(name, classes):
    files = {name.format(**item): IMAGES[item["path"]] for item in ITEMS}
    manifest = read(files)
    assert places(manifest) == {file: (S, classes[n % 2]) for n, file in enumerate(files)}
    assert (codes(manifest), "names" in manifest.layout.description) == (["labels_in_names"], True)
    assert refused(files, options={"table": ["none"]}).status == 422


def test_a_competition_with_labels_in_its_names_has_unlabelled_queries():
    files = {"train/{label}.{n}.png".format(**item): IMAGES[item["path"]] for item in ITEMS}
    more = {"test1/1.png": pattern(1, 1, size=4), "sampleSubmission.csv": b"id,label\n1,0"}
    found = places(read(files | more))
    assert found == {file: (S, file[6:9]) for file in files} | {"test1/1.png": (Q, None)}


@pytest.mark.parametrize("name", ["IMG_2026010{index}_{n}", "{split}_{n}", "2026010{index}_{n}"])
def test_what_cameras_and_scripts_call_their_files_is_no_class(name):
    files = {f"{name.format(**item)}.png": IMAGES[item["path"]] for item in ITEMS}
    assert "Nothing gives these images a class" in refused(files).detail


@pytest.mark.parametrize("folder", ["{day}/", ""])
def test_beside_folders_or_in_a_revision_labels_in_names_are_a_choice(folder):
    files = {(folder + "{label}.{n}.png").format(**item): IMAGES[item["path"]] for item in ITEMS}
    parent = None if folder else Inheritance(read(filled(CLASSES)).images, append_queries=True)
    manifest = read(files, parent=parent)
    assert {label for _, label in places(manifest).values()}.isdisjoint(CLASSES)
    (choice,) = manifest.layout.choices
    found = places(read(files, parent=parent, options=choice.parameters))
    assert [found[file][1] for file in files] == CLASSES * 4


TABLE = text("file,label", "{name},{label}")


def with_first_label(label, table=TABLE):
    return FLAT | {"x.csv": table.replace(b"cat", label.encode(), 1)}


@pytest.mark.parametrize(
    "label", ['"cat\t"', "\x1b[1;31mcat\x1b[0m", "\u200ecat\u202c", "\ufeffcat"]
)
def test_what_cannot_be_seen_in_a_label_makes_no_class(label):
    assert read(with_first_label(label)).classes == CLASSES


@pytest.mark.parametrize("twin", ["cat\t", "c\u200dat", "cat\x07", "\u202ecat", "ｃａｔ"])
def test_a_folder_that_looks_like_another_gets_a_warning(twin):
    assert codes(read(filled(["cat", twin]))) == ["similar_labels"]


@pytest.mark.parametrize("sign", ["-", "-1"])
def test_a_sign_that_may_mean_no_label_is_told_of(sign):
    manifest = read(with_first_label(sign))
    assert (places(manifest)["i0.png"], codes(manifest)) == ((Q, None), ["missing_label"])
    two = TABLE.replace(b"cat", sign.encode()).replace(b"dog", b"+" if sign == "-" else b"1")
    for table in (two, text("file,label,split", "{name},{label},train")):
        manifest = read(with_first_label(sign, table))
        assert (places(manifest)["i0.png"], codes(manifest)) == ((S, sign), ["doubtful_class"])


@pytest.mark.parametrize(("word", "encoding"), [("piña", "cp1252"), ("γάτα", "cp1253")])
def test_a_guessed_encoding_shows_its_reading_and_can_be_named(word, encoding):
    table = FLAT | {"x.csv": TABLE.replace(b"cat", word.encode(encoding))}
    archive = zipped_as(filled(["dog", word]), encoding)
    for upload in (table, archive):
        guessed, named = read(upload), read(upload, options={"encoding": encoding})
        (warning,) = guessed.warnings
        (reading,) = set(guessed.classes) - {"dog"}
        assert (warning.code, f"'{reading}'" in warning.message) == ("guessed_encoding", True)
        assert (named.classes, named.warnings) == (["dog", word], [])


@pytest.mark.parametrize("name", ["klingon", "zlib", "unicode_escape", "a\0"])
def test_an_encoding_must_be_a_character_set(name):
    with pytest.raises(ValueError, match="such as cp1252"):
        UploadOptions(encoding=name)


def test_no_two_choices_have_the_same_description():
    problem = refused(filled([f"{a}/{b}" for a in CLASSES for b in CLASSES]))
    assert len({choice.description for choice in problem.choices}) == len(problem.choices) > 1


@pytest.mark.parametrize("padding", [b"", bytes(8)])
def test_a_tar_may_be_packed_as_several_xz_streams(padding):
    tar = tarred(FLAT | {"x.csv": TABLE})
    packed = b"".join(lzma.compress(part) + padding for part in (tar[:700], b"", tar[700:]))
    assert places(read(packed)) == {item["name"]: (S, item["label"]) for item in ITEMS}
    assert refused(packed[:-40]).code == "bad_archive"
